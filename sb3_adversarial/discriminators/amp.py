"""Adversarial motion priors (Peng et al., 2021)."""

from collections.abc import Sequence
from typing import Any

import torch as th

from sb3_adversarial.discriminators.base import Discriminator


class AMP(Discriminator):
    """A least-squares discriminator of (s, s′), with targets +1 for the expert and −1 for the policy."""

    penalizes_expert_only = True

    def __init__(
        self, *args: Any, inputs: Sequence[str] = ("obs", "next_obs"), gradient_penalty: float = 0.1, **kwargs: Any
    ):
        super().__init__(*args, inputs=inputs, gradient_penalty=gradient_penalty, **kwargs)

    def loss(self, expert_output: th.Tensor, policy_output: th.Tensor) -> th.Tensor:
        return ((expert_output - 1).square().mean() + (policy_output + 1).square().mean()) / 2

    def reward(self, output: th.Tensor) -> th.Tensor:
        """max(0, 1 − (D − 1)² / 4)"""
        return (1 - 0.25 * (output - 1).square()).clamp(min=0)

    def logit_to_output(self, logit: th.Tensor) -> th.Tensor:
        # Least squares is minimised by (p − q) / (p + q), which is tanh of half the log ratio.
        return th.tanh(logit / 2)

    def output_to_logit(self, output: th.Tensor) -> th.Tensor:
        return 2 * output.clamp(-0.99, 0.99).atanh()
