"""The fitted reward of format 2, which is loaded but no longer fitted. Its files name this module."""

from typing import Any

import torch as th
from stable_baselines3.common.torch_layers import create_mlp
from torch import nn

from sb3_adversarial.discriminators.inputs import Batch
from sb3_adversarial.rewards.fitted_base import FittedReward

#: The largest mean penalty of random actions.
ACTION_WEIGHT = 4.0
#: By this much a successful termination beats staying, and a failure falls below the worst step.
MARGIN = 0.25
#: A termination this likely to be a success counts fully as one. Otherwise a policy would wait just before it.
_CERTAIN_SUCCESS = 0.8
_CROSS_TERM_RANK = 4
_MAX_RESIDUAL = 3.0


class Peak(nn.Module):
    """``−log(1 + ‖d ⊙ z‖² + ‖W z‖²)``, with ``z = x − target``. W holds cross terms, such as a position less its goal.

    The logarithm is flat far from the target, so a detour costs little, and steep near it.
    """

    def __init__(self, size: int):
        super().__init__()
        self.target = nn.Parameter(th.zeros(size))
        self.weights = nn.Parameter(th.full((size,), size**-0.5))
        self.cross_terms = nn.Parameter(th.randn(size, _CROSS_TERM_RANK) * 0.3 * size**-0.5)

    def forward(self, states: th.Tensor) -> th.Tensor:
        gaps = states - self.target
        return -(gaps.square() @ self.weights.square() + (gaps @ self.cross_terms).square().sum(-1)).log1p()


class FittedNetwork(FittedReward):
    """``r = v(s) − c ‖a − μ(s)‖``, where v runs from about 0 for the worst policy to 1 for the expert.

    μ is ``action_model``.
    """

    value_scale: th.Tensor
    value_offset: th.Tensor
    action_scale: th.Tensor
    #: The reward of each step after a termination that is unlike the expert's.
    failure_reward: th.Tensor
    #: The least reward of each step after one that is like the expert's.
    success_reward: th.Tensor
    #: 1 if most of the expert's episodes terminate.
    can_succeed: th.Tensor
    #: Whether worse policies terminate more often than the expert.
    can_fail: th.Tensor
    #: Set where one peak cannot rank the policies, as when a swing in either direction is good.
    has_residual: th.Tensor

    def __init__(self, *args: Any, **kwargs: Any):
        super().__init__(*args, **kwargs)
        size = self.preprocessor.obs_encoder.size
        self.peak = Peak(size)
        self.residual = nn.Sequential(*create_mlp(size, 1, [32, 32]), nn.Flatten(0))
        self.success_logit = nn.Sequential(*create_mlp(size, 1, [32]), nn.Flatten(0))
        for name in ("value_scale", "value_offset", "action_scale", "failure_reward", "success_reward", "can_succeed"):
            self.register_buffer(name, th.zeros(()))
        for name in ("can_fail", "has_residual"):
            self.register_buffer(name, th.tensor(False))

    def rewards(self, batch: Batch) -> th.Tensor:
        states = self.standardized(batch.columns("obs")[0])
        if self.action_model is None:
            return self.value(states)
        return self.value(states) - self.action_scale * self.action_error(states, batch.columns("action")[0])

    def standardized(self, obs: th.Tensor) -> th.Tensor:
        return (obs - self.state_mean) / self.state_spread

    def value(self, states: th.Tensor) -> th.Tensor:
        return self.value_scale * self.score(states) + self.value_offset

    def score(self, states: th.Tensor) -> th.Tensor:
        """v before scaling. The residual is bounded, so the peak dominates far from the data."""
        peak = self.peak(states)
        return peak + _MAX_RESIDUAL * self.residual(states).tanh() if self.has_residual else peak

    def absorbing_reward(self) -> th.Tensor:
        return th.where(self.success_reward > self.failure_reward, self.success_reward, self._failure())

    def absorbing_rewards(self, obs: th.Tensor) -> th.Tensor:
        states = self.standardized(obs)
        success = self.can_succeed * (self.success_logit(states).sigmoid() / _CERTAIN_SUCCESS).clamp(max=1)
        failure = self._failure()
        return failure + success * (th.maximum(self.value(states) + MARGIN, self.success_reward) - failure)

    def ending_is_the_goal(self) -> bool:
        return bool(self.can_succeed)

    def _failure(self) -> th.Tensor:
        """Below a random policy's step, including its action penalty."""
        return self.failure_reward - (0 if self.action_model is None else ACTION_WEIGHT)
