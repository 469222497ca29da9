"""The actor and the critic of the ``off-policy`` preset, and how they standardise observations."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import ContinuousCritic
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.td3.policies import Actor
from torch import nn

from sb3_adversarial.core.goals import GoalFrame, from_goal
from sb3_adversarial.core.observations import leaves
from sb3_adversarial.core.state_features import FARTHEST
from sb3_adversarial.sb3.dynamics import call_frozen

#: The mean and the deviation of each column, by the observation's key; a plain observation has the key "".
Statistics = Mapping[str, tuple[Sequence[float], Sequence[float]]]
StateActionFunction = Callable[[th.Tensor, th.Tensor], th.Tensor]
_GOAL_BUFFERS = ("goal_columns", "goal_slopes", "goal_factors")


class Standardizer(nn.Module):
    """Works before SB3 casts to float32, which would lose the detail of large float64 values.

    :param statistics: A deviation of 0 blanks its column.
    :param goal_frame: Of the standardised parts, flat and side by side.
    """

    def __init__(self, space: spaces.Space, statistics: Statistics, goal_frame: GoalFrame | None = None):
        super().__init__()
        self.keys = list(statistics)
        for index, (key, (mean, deviation)) in enumerate(statistics.items()):
            part = leaves(space)[key]
            dtype = th.float64 if part.dtype == np.float64 else th.float32
            factor = [1 / value if value else 0.0 for value in deviation]
            self.register_buffer(f"mean_{index}", th.tensor(mean, dtype=dtype).view(part.shape), persistent=False)
            self.register_buffer(f"factor_{index}", th.tensor(factor).view(part.shape), persistent=False)
        self._widths = [len(mean) for mean, _ in statistics.values()]
        self.size = sum(self._widths)
        self._has_goal = goal_frame is not None
        for name, values in zip(_GOAL_BUFFERS, goal_frame or (), strict=False):
            self.register_buffer(name, th.tensor(values), persistent=False)

    def standardize(self, obs: PyTorchObs, noise: float = 0.0) -> PyTorchObs:
        parts = leaves(obs)
        vectors = [
            (parts[key] - getattr(self, f"mean_{index}")).float() * getattr(self, f"factor_{index}")
            for index, key in enumerate(self.keys)
        ]
        for key, values in zip(self.keys, self._from_goal(vectors) if self._has_goal else vectors, strict=True):
            values = values.clamp(-FARTHEST, FARTHEST)
            parts[key] = values.add(th.randn_like(values), alpha=noise) if noise else values
        return parts.get("", parts)

    def vector(self, obs: PyTorchObs) -> th.Tensor:
        """The parts that have statistics, flat and side by side."""
        parts = leaves(obs)
        return th.cat([parts[key].reshape(-1, width) for key, width in zip(self.keys, self._widths, strict=True)], 1)

    def _from_goal(self, vectors: list[th.Tensor]) -> list[th.Tensor]:
        states = self.vector(dict(zip(self.keys, vectors, strict=True)))
        parts = from_goal(states, *(getattr(self, name) for name in _GOAL_BUFFERS)).split(self._widths, dim=1)
        return [part.reshape_as(values) for part, values in zip(parts, vectors, strict=True)]


def _add_layer_norm(network: nn.Module) -> None:
    """After each hidden layer."""
    assert isinstance(network, nn.Sequential)
    linear = [(index, layer) for index, layer in enumerate(network) if isinstance(layer, nn.Linear)]
    for index, layer in reversed(linear[:-1]):
        network.insert(index + 1, nn.LayerNorm(layer.out_features, elementwise_affine=False))


class _Clip(th.autograd.Function):
    """Beyond a bound, it passes only the gradients that lead back. With a plain clamp, an action would stick there."""

    @staticmethod
    def forward(ctx: Any, values: th.Tensor) -> th.Tensor:
        ctx.save_for_backward(values)
        return values.clamp(-1, 1)

    @staticmethod
    def backward(ctx: Any, gradient: th.Tensor) -> th.Tensor:
        (values,) = ctx.saved_tensors
        return gradient * ((values.abs() < 1) | (gradient * values > 0))


class ClippedOutput(nn.Module):
    """Unlike tanh, it reaches −1 and 1, so it can fit an expert whose actions are often at their bounds."""

    def forward(self, values: th.Tensor) -> th.Tensor:
        return _Clip.apply(values)


class StandardizingActor(Actor):
    """While it trains, noise on its inputs makes it act alike near the few states that it has seen."""

    def __init__(self, standardizer: Standardizer, input_noise: float, layer_norm: bool, clips: bool, **kwargs: Any):
        super().__init__(**kwargs)
        self.standardizer = standardizer
        self.input_noise = input_noise
        if layer_norm:
            _add_layer_norm(self.mu)
        if clips:
            self.mu[-1] = ClippedOutput()

    def extract_features(self, obs: PyTorchObs, features_extractor: BaseFeaturesExtractor) -> th.Tensor:
        obs = self.standardizer.standardize(obs, self.input_noise if self.training else 0.0)
        return super().extract_features(obs, features_extractor)


class LayerNormCritic(ContinuousCritic):
    """Layer norm keeps the values of untried actions in bounds (Ball et al., 2023).

    :param predict_change: Of standardised states and actions. The critic reads its result beside them.
    """

    def __init__(
        self,
        standardizer: Standardizer,
        initial_value: float,
        predict_change: StateActionFunction | None,
        features_dim: int,
        **kwargs: Any,
    ):
        super().__init__(features_dim=features_dim + (standardizer.size if predict_change else 0), **kwargs)
        self.standardizer = standardizer
        self._predict_change = predict_change
        #: Of observations and actions. The actor's loss adds it.
        self.actor_penalty: StateActionFunction | None = None
        for network in self.q_networks:
            *_, output_bias = network.parameters()
            output_bias.data += initial_value
            _add_layer_norm(network)

    def forward(self, obs: th.Tensor, actions: th.Tensor) -> tuple[th.Tensor, ...]:
        inputs = self._inputs(obs, actions, trains_extractor=not self.share_features_extractor)
        return tuple(network(inputs) for network in self.q_networks)

    def q1_forward(self, obs: th.Tensor, actions: th.Tensor) -> th.Tensor:
        """For the actor's loss, which needs no gradient in the critic's weights."""
        values = call_frozen(self.q_networks[0], self._inputs(obs, actions, trains_extractor=False))
        return values if self.actor_penalty is None else values - self.actor_penalty(obs, actions)

    def _inputs(self, obs: PyTorchObs, actions: th.Tensor, trains_extractor: bool) -> th.Tensor:
        obs = self.standardizer.standardize(obs)
        with th.set_grad_enabled(trains_extractor and th.is_grad_enabled()):
            inputs = [self.extract_features(obs, self.features_extractor), actions]
        if self._predict_change is not None:
            inputs.append(self._predict_change(self.standardizer.vector(obs), actions))
        return th.cat(inputs, dim=1)
