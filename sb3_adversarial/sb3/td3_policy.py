"""The policy class of the ``off-policy`` preset, for a stock TD3. Saved models name it, so it must not move."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.distributions import DiagGaussianDistribution
from stable_baselines3.common.policies import BaseModel
from stable_baselines3.common.preprocessing import get_action_dim
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from stable_baselines3.td3.policies import Actor, TD3Policy
from torch import nn
from torch.nn import functional as F

from sb3_adversarial.core.observations import leaves
from sb3_adversarial.core.state_features import FARTHEST

#: The mean and the deviation of each column, by the observation's key; a plain observation has the key "".
Statistics = Mapping[str, tuple[Sequence[float], Sequence[float]]]


class Standardizer(nn.Module):
    """Works before SB3 casts to float32, which would lose the detail of large float64 values.

    :param statistics: A deviation of 0 blanks its column.
    """

    def __init__(self, space: spaces.Space, statistics: Statistics):
        super().__init__()
        self.keys = list(statistics)
        for index, (key, (mean, deviation)) in enumerate(statistics.items()):
            part = leaves(space)[key]
            dtype = th.float64 if part.dtype == np.float64 else th.float32
            factor = [1 / value if value else 0.0 for value in deviation]
            self.register_buffer(f"mean_{index}", th.tensor(mean, dtype=dtype).view(part.shape), persistent=False)
            self.register_buffer(f"factor_{index}", th.tensor(factor).view(part.shape), persistent=False)

    def standardize(self, obs: PyTorchObs, noise: float = 0.0) -> PyTorchObs:
        parts = leaves(obs)
        for index, key in enumerate(self.keys):
            mean, factor = getattr(self, f"mean_{index}"), getattr(self, f"factor_{index}")
            values = ((parts[key] - mean).float() * factor).clamp(-FARTHEST, FARTHEST)
            parts[key] = values.add(th.randn_like(values), alpha=noise) if noise else values
        return parts.get("", parts)


class StandardizingActor(Actor):
    """While it trains, noise on its inputs makes it act alike near the few states that it has seen."""

    def __init__(self, standardizer: Standardizer, input_noise: float, **kwargs: Any):
        super().__init__(**kwargs)
        self.standardizer = standardizer
        self.input_noise = input_noise

    def extract_features(self, obs: PyTorchObs, features_extractor: BaseFeaturesExtractor) -> th.Tensor:
        obs = self.standardizer.standardize(obs, self.input_noise if self.training else 0.0)
        return super().extract_features(obs, features_extractor)


class StackedCritic(BaseModel):
    """All Q-networks in one batched product a layer. Layer norm keeps their values tame for untried actions.

    :param max_value: The largest possible return, where rewards lie in [0, 1]. Target values are clamped to it.
    """

    features_extractor: BaseFeaturesExtractor

    def __init__(
        self,
        standardizer: Standardizer,
        max_value: float | None,
        *,
        action_space: spaces.Box,
        net_arch: list[int],
        features_dim: int,
        activation_fn: type[nn.Module],
        n_critics: int,
        share_features_extractor: bool,
        **kwargs: Any,
    ):
        super().__init__(action_space=action_space, **kwargs)
        self.standardizer = standardizer
        self.max_value = max_value
        self.n_critics = n_critics
        self.share_features_extractor = share_features_extractor
        self.activation = activation_fn()
        self._layers: list[tuple[str, str]] = []
        sizes = [features_dim + get_action_dim(action_space), *net_arch, 1]
        for index, (n_in, n_out) in enumerate(itertools.pairwise(sizes)):
            self._layers.append((f"weight_{index}", f"bias_{index}"))
            for name, n_rows in zip(self._layers[-1], (n_in, 1), strict=True):
                values = th.empty(n_critics, n_rows, n_out).uniform_(-1, 1) / math.sqrt(n_in)  # As nn.Linear.
                self.register_parameter(name, nn.Parameter(values))
        if max_value is not None:  # From 0, the warm-up would be spent on reaching the right level.
            getattr(self, self._layers[-1][1]).data += max_value / 3

    def forward(self, obs: PyTorchObs, actions: th.Tensor) -> tuple[th.Tensor, ...]:
        with th.set_grad_enabled(th.is_grad_enabled() and not self.share_features_extractor):
            features = self._features(obs)
        layers = [(getattr(self, weight), getattr(self, bias)) for weight, bias in self._layers]
        values = self._values(th.cat([features, actions], dim=1).expand(self.n_critics, -1, -1), layers)
        return (values if self.training or self.max_value is None else values.clamp(0, self.max_value)).unbind()

    def q1_forward(self, obs: PyTorchObs, actions: th.Tensor) -> th.Tensor:
        """For the actor's loss, which needs no gradient in the critic's weights."""
        with th.no_grad():
            features = self._features(obs)
        layers = [(getattr(self, weight).data[:1], getattr(self, bias).data[:1]) for weight, bias in self._layers]
        return self._values(th.cat([features, actions], dim=1)[None], layers)[0]

    def _features(self, obs: PyTorchObs) -> th.Tensor:
        return self.extract_features(self.standardizer.standardize(obs), self.features_extractor)

    def _values(self, inputs: th.Tensor, layers: list[tuple[th.Tensor, th.Tensor]]) -> th.Tensor:
        for weight, bias in layers[:-1]:
            inputs = self.activation(F.layer_norm(th.baddbmm(bias, inputs, weight), weight.shape[-1:]))
        weight, bias = layers[-1]
        return th.baddbmm(bias, inputs, weight)


class ImitationTD3Policy(TD3Policy):
    """Acts on raw observations. Its deterministic actions come from a running average of the actor's weights.

    :param statistics: Those of the observations' vector parts.
    :param action_range: The flat lower and upper ends of the actions that it takes. By default the space's.
    :param action_noise: The deviation of the model's action noise, from which AIRL gets log π.
    :param input_noise: On the actor's standardised inputs, while it trains.
    :param averaged_steps: About how many of the actor's gradient steps the average spans.
    """

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Box,
        lr_schedule: Schedule,
        *,
        statistics: Statistics | None = None,
        action_range: tuple[Sequence[float], Sequence[float]] | None = None,
        action_noise: float = 0.15,
        input_noise: float = 0.1,
        averaged_steps: int = 500,
        max_value: float | None = None,
        **kwargs: Any,
    ):
        self._options: dict[str, Any] = {
            "statistics": statistics or {},
            "action_range": action_range,
            "action_noise": action_noise,
            "input_noise": input_noise,
            "averaged_steps": averaged_steps,
            "max_value": max_value,
        }
        ends = action_range or (action_space.low, action_space.high)
        self._low, self._high = (np.reshape(end, action_space.shape).astype(action_space.dtype) for end in ends)
        super().__init__(observation_space, action_space, lr_schedule, **kwargs)

    def _build(self, lr_schedule: Schedule) -> None:
        super()._build(lr_schedule)
        self.actor_average = self.make_actor().requires_grad_(False).eval()
        self.actor_average.load_state_dict(self.actor.state_dict())
        self._averaged = list(self.actor_average.parameters()), list(self.actor.parameters())
        self.actor.optimizer.register_step_post_hook(self._update_average)

    @th.no_grad()
    def _update_average(self, *_: object) -> None:
        for average, parameter in zip(*self._averaged, strict=True):
            average.lerp_(parameter, 1 / self._options["averaged_steps"])

    def make_actor(self, features_extractor: BaseFeaturesExtractor | None = None) -> Actor:
        kwargs = self._update_features_extractor(self.actor_kwargs, features_extractor)
        return StandardizingActor(self._standardizer(), self._options["input_noise"], **kwargs).to(self.device)

    def make_critic(self, features_extractor: BaseFeaturesExtractor | None = None) -> Any:
        kwargs = self._update_features_extractor(self.critic_kwargs, features_extractor)
        return StackedCritic(self._standardizer(), self._options["max_value"], **kwargs).to(self.device)

    def _standardizer(self) -> Standardizer:
        return Standardizer(self.observation_space, self._options["statistics"])

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | self._options

    def set_training_mode(self, mode: bool) -> None:
        # SB3 calls this at every environment step, and a walk over the modules takes longer than the action does.
        if not self.training == self.actor.training == self.critic.training == mode:
            super().set_training_mode(mode)

    def _predict(self, observation: PyTorchObs, deterministic: bool = False) -> th.Tensor:
        return (self.actor_average if deterministic else self.actor)(observation)

    def get_distribution(self, obs: PyTorchObs) -> DiagGaussianDistribution:
        """Of the actions in training, scaled to [−1, 1]."""
        mean = self.actor(obs)
        log_std = th.full_like(mean[0], math.log(self._options["action_noise"]))
        return DiagGaussianDistribution(mean.shape[1]).proba_distribution(mean, log_std)

    def scale_action(self, action: np.ndarray) -> np.ndarray:
        return 2 * (action - self._low) / np.where(self._high > self._low, self._high - self._low, 1) - 1

    def unscale_action(self, scaled_action: np.ndarray) -> np.ndarray:
        return self._low + (scaled_action + 1) / 2 * (self._high - self._low)
