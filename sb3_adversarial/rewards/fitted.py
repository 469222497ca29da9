"""The form of a fitted reward. It has one peak, among the expert's states, and falls away in every direction."""

from typing import Any

import torch as th
from torch import nn

from sb3_adversarial.discriminators.base import Discriminator
from sb3_adversarial.discriminators.inputs import Batch

_RANK, _GUIDE_LAYERS, _ENDING_LAYERS = 4, (96, 96), (32,)


class Peak(nn.Module):
    """``−√(‖d ⊙ z‖² + ‖W z‖² + 1)``, with ``z = x − target``. W holds relations, such as a position less its goal."""

    def __init__(self, size: int):
        super().__init__()
        self.target = nn.Parameter(th.zeros(size))
        self.weights = nn.Parameter(th.full((size,), size**-0.5))
        self.relations = nn.Parameter(th.randn(size, _RANK) * 0.3 * size**-0.5)

    def forward(self, states: th.Tensor) -> th.Tensor:
        gaps = states - self.target
        return -(gaps.square() @ self.weights.square() + (gaps @ self.relations).square().sum(-1) + 1).sqrt()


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

    def __init__(self, *args: Any, **kwargs: Any):
        super().__init__(*args, **kwargs)
        size, action_size = self.obs_encoder.size, self.action_encoder.size
        del self.network
        self.peak = Peak(size)
        self.ending = self.make_network(size, _ENDING_LAYERS)
        self.guide = self.make_network(size, _GUIDE_LAYERS, action_size) if "action" in self.inputs else None
        for name, shape in {"state_mean": size, "state_spread": size, "action_bounds": (2, action_size)}.items():
            self.register_buffer(name, th.ones(shape))
        for name in ("value_scale", "value_offset", "action_scale", "failure_reward", "success_reward", "can_succeed"):
            self.register_buffer(name, th.zeros(()))

    def forward(self, batch: Batch) -> th.Tensor:
        states = self.states(batch.columns("obs")[0])
        if self.guide is None:
            return self.value(states)
        return self.value(states) - self.action_scale * self.action_gap(states, batch.columns("action")[0])

    def states(self, encoded: th.Tensor) -> th.Tensor:
        return (encoded - self.state_mean) / self.state_spread

    def value(self, states: th.Tensor) -> th.Tensor:
        return self.value_scale * self.peak(states) + self.value_offset

    def action_gap(self, states: th.Tensor, actions: th.Tensor) -> th.Tensor:
        assert self.guide is not None
        guided = self.guide(states).reshape(actions.shape).clamp(self.action_bounds[0], self.action_bounds[1])
        return (actions - guided).square().mean(dim=1).sqrt()

    def absorbing_rewards(self, encoded: th.Tensor) -> th.Tensor:
        """For each row, the reward of every later step if this one terminates."""
        states = self.states(encoded)
        success = self.can_succeed * self.ending(states).sigmoid()
        return self.failure_reward + success * (
            th.maximum(self.value(states), self.success_reward) - self.failure_reward
        )

    def exported_absorbing_reward(self) -> th.Tensor:
        """Where the state is not known."""
        return th.maximum(self.success_reward, self.failure_reward)
