"""Positive-unlabelled GAIL (Xu and Denil, 2019)."""

from typing import Any

import torch as th
from torch.nn import functional as F

from sb3_adversarial.core import options
from sb3_adversarial.discriminators.gail import GAIL


class PUGAIL(GAIL):
    """Takes the policy's steps as unlabelled, so that those which are as good as the expert's need not be told apart.

    :param expert_prior: η, the share of the policy's steps that are taken to be like the expert's.
    """

    def __init__(self, *args: Any, expert_prior: float = 0.5, **kwargs: Any):
        super().__init__(*args, **kwargs)
        self.expert_prior = options.number("expert_prior", expert_prior, 0.01, 0.99)

    def loss(self, expert_output: th.Tensor, policy_output: th.Tensor) -> th.Tensor:
        """``η E_expert[−log D] + max(0, E_policy[−log(1 − D)] − η E_expert[−log(1 − D)])``"""
        positive = self.expert_prior * F.softplus(-expert_output).mean()
        negative = F.softplus(policy_output).mean() - self.expert_prior * F.softplus(expert_output).mean()
        return positive + negative.clamp(min=0)
