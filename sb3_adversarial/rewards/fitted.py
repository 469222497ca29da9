"""The form of a fitted reward. Its peak lies among the expert's states, and it falls away from there."""

import copy
from typing import Any

import torch as th
from torch import nn

from sb3_adversarial.discriminators.base import Discriminator
from sb3_adversarial.discriminators.inputs import Batch

#: The most that random actions cost on average.
ACTION_WEIGHT = 4.0
#: By this much a good ending beats staying, and a bad one falls below the worst step.
MARGIN = 0.25
#: An ending that is this likely to be a success counts as one, or a policy would wait just before it.
_SURE = 0.8
_RANK = 4
_RELIEF_HEIGHT = 3.0
_GUIDE_LAYERS = (96, 96)
_RELIEF_LAYERS = (32, 32)
_ENDING_LAYERS = (32,)


class Peak(nn.Module):
    """``−log(1 + ‖d ⊙ z‖² + ‖W z‖²)``, with ``z = x − target``. W holds relations, such as a position less its goal.

    The logarithm makes a detour far from the target cheap, and arriving worth it.
    """

    def __init__(self, size: int):
        super().__init__()
        self.target = nn.Parameter(th.zeros(size))
        self.weights = nn.Parameter(th.full((size,), size**-0.5))
        self.relations = nn.Parameter(th.randn(size, _RANK) * 0.3 * size**-0.5)

    def forward(self, states: th.Tensor) -> th.Tensor:
        gaps = states - self.target
        return -(gaps.square() @ self.weights.square() + (gaps @ self.relations).square().sum(-1)).log1p()

    def without_relations(self) -> "Peak":
        """A start for another fit, with the same inputs in the lead. A weight of 0 would have no gradient."""
        plain = copy.deepcopy(self)
        weights = (self.weights.square() + self.relations.square().sum(dim=1)).sqrt().detach()
        plain.weights.data = weights.clamp(min=1 / len(weights))
        plain.relations.requires_grad_(False).zero_()
        return plain


class FittedNetwork(Discriminator):
    """``r = v(s) − ‖a − guide(s)‖``, scaled so that v runs from about 0 for beginners to 1 for the expert.

    The second term is there if ``inputs`` holds "action". Of a discriminator it has only the way to read transitions.
    """

    state_mean: th.Tensor
    state_spread: th.Tensor
    value_scale: th.Tensor
    value_offset: th.Tensor
    action_bounds: th.Tensor
    action_scale: th.Tensor
    #: What each step after an ending earns, unless the ending is like the expert's.
    failure_reward: th.Tensor
    #: And the least that it earns if it is.
    success_reward: th.Tensor
    can_succeed: th.Tensor
    #: Set where one peak cannot tell the expert from beginners, as when a swing in either direction is good.
    has_relief: th.Tensor
    #: Whether worse policies terminate more often than the expert.
    can_fail: th.Tensor

    def __init__(self, *args: Any, **kwargs: Any):
        super().__init__(*args, **kwargs)
        size, action_size = self.obs_encoder.size, self.action_encoder.size
        del self.network
        self.peak = Peak(size)
        self.relief = self.make_network(size, _RELIEF_LAYERS)
        self.ending = self.make_network(size, _ENDING_LAYERS)
        self.guide = self.make_network(size, _GUIDE_LAYERS, action_size) if "action" in self.inputs else None
        self.register_buffer("state_mean", th.zeros(size))
        self.register_buffer("state_spread", th.ones(size))
        self.register_buffer("action_bounds", th.zeros(2, action_size))
        self.register_buffer("has_relief", th.tensor(False))
        for name in ("value_scale", "value_offset", "action_scale", "failure_reward", "success_reward", "can_succeed"):
            self.register_buffer(name, th.zeros(()))
        self.register_buffer("can_fail", th.tensor(False))

    def forward(self, batch: Batch) -> th.Tensor:
        states = self.states(batch.columns("obs")[0])
        if self.guide is None:
            return self.value(states)
        return self.value(states) - self.action_scale * self.action_gap(states, batch.columns("action")[0])

    def states(self, encoded: th.Tensor) -> th.Tensor:
        return (encoded - self.state_mean) / self.state_spread

    def value(self, states: th.Tensor) -> th.Tensor:
        return self.value_scale * self.height(states) + self.value_offset

    def height(self, states: th.Tensor) -> th.Tensor:
        """The relief is bounded, so the peak still decides far from the data."""
        peak = self.peak(states)
        return peak + _RELIEF_HEIGHT * self.relief(states).tanh() if self.has_relief else peak

    def action_gap(self, states: th.Tensor, actions: th.Tensor) -> th.Tensor:
        assert self.guide is not None
        guided = self.guide(states).reshape(actions.shape).clamp(self.action_bounds[0], self.action_bounds[1])
        return (actions - guided).square().mean(dim=1).sqrt()

    def absorbing_rewards(self, encoded: th.Tensor) -> th.Tensor:
        """For each row, the reward of every later step if this one terminates."""
        states = self.states(encoded)
        success = self.can_succeed * (self.ending(states).sigmoid() / _SURE).clamp(max=1)
        failure = self._failure()
        return failure + success * (th.maximum(self.value(states) + MARGIN, self.success_reward) - failure)

    def exported_absorbing_reward(self) -> th.Tensor:
        """Where the state is not known."""
        return th.where(self.success_reward > self.failure_reward, self.success_reward, self._failure())

    def _failure(self) -> th.Tensor:
        """Below a beginner's step, whose actions cost too."""
        return self.failure_reward - (0 if self.guide is None else ACTION_WEIGHT)
