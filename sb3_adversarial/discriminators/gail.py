"""Generative adversarial imitation learning (Ho and Ermon, 2016)."""

from typing import Any

import torch as th
from torch.nn import functional as F

from sb3_adversarial.core import options
from sb3_adversarial.discriminators.base import Discriminator

_REWARDS = {"logit": th.clone, "-log(1-D)": F.softplus, "log(D)": F.logsigmoid, "D": th.sigmoid}


class GAIL(Discriminator):
    """A classifier D of the inputs, with D = 1 for the expert.

    :param reward: "logit" is log D − log(1 − D); "-log(1-D)" is always positive; "log(D)" always negative;
        "D" lies between 0 and 1.
    """

    def __init__(self, *args: Any, reward: str = "logit", gradient_penalty: float = 0.1, **kwargs: Any):
        super().__init__(*args, gradient_penalty=gradient_penalty, **kwargs)
        options.require_known("GAIL reward", [reward], _REWARDS)
        self.reward_form = reward

    def reward(self, output: th.Tensor) -> th.Tensor:
        return _REWARDS[self.reward_form](output)  # type: ignore[operator]
