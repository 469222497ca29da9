"""The one path from raw transitions to the tensors that a discriminator reads, for expert and policy alike."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from torch import nn

from sb3_adversarial.core import options
from sb3_adversarial.core.observations import Obs, TensorObs, leaves, map_obs
from sb3_adversarial.core.tensors import as_tensor
from sb3_adversarial.core.transitions import Transitions
from sb3_adversarial.discriminators.encoders import (
    Features,
    ObservationEncoder,
    ObservationSelector,
    ValueEncoder,
    as_float,
)

INPUTS = ("obs", "action", "next_obs")


class Batch(NamedTuple):
    """Transitions as tensors. ``obs``, ``action`` and ``next_obs`` are ``(n, size)``, or ``None`` if unused."""

    obs: th.Tensor | None
    action: th.Tensor | None
    next_obs: th.Tensor | None
    terminated: th.Tensor
    log_prob: th.Tensor | None

    def columns(self, *names: str) -> list[th.Tensor]:
        """Fields that the discriminator has asked for, by ``inputs``, ``is_shaped`` or ``needs_log_prob``."""
        return [getattr(self, name) for name in names]


class Inputs(NamedTuple):
    """A ``Batch`` before the features extractor: observations are still images, or dicts of parts."""

    obs: TensorObs | None
    action: th.Tensor | None
    next_obs: TensorObs | None
    terminated: th.Tensor
    log_prob: th.Tensor | None

    def map(self, function: Callable[..., th.Tensor], *others: "Inputs") -> "Inputs":
        return Inputs(*(map_obs(function, *columns) for columns in zip(self, *others, strict=True)))

    def differentiable(self) -> "Inputs":
        obs, action, next_obs = (map_obs(lambda x: as_float(x).requires_grad_(), part) for part in self[:3])
        return Inputs(obs, action, next_obs, self.terminated, self.log_prob)

    def tensors(self) -> list[th.Tensor]:
        """Every part of the observations, and the action."""
        return [tensor for part in self[:3] if part is not None for tensor in leaves(part).values()]


@dataclass
class Preprocessor:
    """``select``, ``prepare`` and ``extract``, in that order. Only the last has trainable parameters.

    :param used: The names in ``INPUTS`` that are read at all.
    """

    selector: ObservationSelector
    obs_encoder: ObservationEncoder
    action_encoder: ValueEncoder
    used: tuple[str, ...]

    @classmethod
    def inside(
        cls,
        module: nn.Module,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        inputs: Sequence[str],
        *,
        normalize: bool = True,
        obs_keys: Sequence[str] | None = None,
        features: Features = None,
        extractor_class: type[nn.Module] | None = None,
        extractor_kwargs: Mapping[str, object] | None = None,
    ) -> "Preprocessor":
        """Its encoders become submodules of ``module``, so that they are trained, moved and saved with it."""
        options.require_known("input", inputs, INPUTS)
        # Copies, because extractors sample from a space, and that would move the model's random stream.
        selector = ObservationSelector(copy.deepcopy(observation_space), obs_keys, features)
        module.obs_encoder = obs = ObservationEncoder(selector.space, normalize, extractor_class, extractor_kwargs)
        module.action_encoder = action = ValueEncoder(action_space, normalize)
        return cls(selector, obs, action, tuple(name for name in INPUTS if name in inputs))

    @property
    def device(self) -> th.device:
        return self.action_encoder.device_marker.device

    def encode(self, raw: Transitions) -> Batch:
        return self.extract(self.prepare(self.select(raw)))

    def select(self, raw: Transitions) -> Transitions:
        return replace(raw, obs=self.selector(raw.obs), next_obs=self.selector(raw.next_obs))

    def update_statistics(self, *selected: Transitions) -> None:
        """Give the expert's and the policy's at once: a column's scale is judged from the two together."""
        self.obs_encoder.update_statistics(*(steps.obs for steps in selected))
        if "action" in self.used:
            self.action_encoder.update_statistics(*map(self._clipped_actions, selected))

    def prepare(self, selected: Transitions) -> Inputs:
        def observations(name: str, values: Obs | None) -> TensorObs | None:
            return self.obs_encoder.prepare(values) if name in self.used and values is not None else None

        def column(values: np.ndarray) -> th.Tensor:
            return as_tensor(values, "float32").to(self.device)

        return Inputs(
            observations("obs", selected.obs),
            self.action_encoder(self._clipped_actions(selected)).flatten(1) if "action" in self.used else None,
            observations("next_obs", selected.next_obs),
            column(selected.terminated),
            None if selected.log_probs is None else column(selected.log_probs),
        )

    def extract(self, inputs: Inputs) -> Batch:
        obs, next_obs = (None if x is None else self.obs_encoder(x) for x in (inputs.obs, inputs.next_obs))
        return Batch(obs, inputs.action, next_obs, inputs.terminated, inputs.log_prob)

    def _clipped_actions(self, steps: Transitions) -> np.ndarray:
        assert steps.actions is not None
        return self.action_encoder.clip(steps.actions)
