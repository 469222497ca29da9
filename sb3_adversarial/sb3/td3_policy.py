"""The policy class of the ``off-policy`` preset, for a stock TD3. Saved models name it, so it must not move."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.distributions import DiagGaussianDistribution
from stable_baselines3.common.policies import ContinuousCritic
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from stable_baselines3.common.utils import update_learning_rate
from stable_baselines3.td3.policies import Actor, TD3Policy
from torch import nn
from torch.nn import functional as F

from sb3_adversarial.core.action_range import Ends, RangedActions
from sb3_adversarial.core.goals import GoalFrame, from_goal
from sb3_adversarial.core.observations import leaves
from sb3_adversarial.core.options import schedule_value
from sb3_adversarial.core.state_features import FARTHEST

#: The mean and the deviation of each column, by the observation's key; a plain observation has the key "".
Statistics = Mapping[str, tuple[Sequence[float], Sequence[float]]]
LEARNING_RATE = 6e-4
ACTION_NOISE = 0.15
#: In the actor's gradient steps. A proximal term that lasts would also slow the late gains.
_PROXIMAL_HALF_LIFE = 1500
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

    def _from_goal(self, vectors: list[th.Tensor]) -> list[th.Tensor]:
        states = th.cat([values.reshape(-1, width) for values, width in zip(vectors, self._widths, strict=True)], dim=1)
        parts = from_goal(states, *(getattr(self, name) for name in _GOAL_BUFFERS)).split(self._widths, dim=1)
        return [part.reshape_as(values) for part, values in zip(parts, vectors, strict=True)]


def _add_layer_norm(network: nn.Module) -> None:
    """After each hidden layer."""
    assert isinstance(network, nn.Sequential)
    linear = [(index, layer) for index, layer in enumerate(network) if isinstance(layer, nn.Linear)]
    for index, layer in reversed(linear[:-1]):
        network.insert(index + 1, nn.LayerNorm(layer.out_features, elementwise_affine=False))


class StandardizingActor(Actor):
    """While it trains, noise on its inputs makes it act alike near the few states that it has seen."""

    def __init__(self, standardizer: Standardizer, input_noise: float, layer_norm: bool, **kwargs: Any):
        super().__init__(**kwargs)
        self.standardizer = standardizer
        self.input_noise = input_noise
        if layer_norm:
            _add_layer_norm(self.mu)

    def extract_features(self, obs: PyTorchObs, features_extractor: BaseFeaturesExtractor) -> th.Tensor:
        obs = self.standardizer.standardize(obs, self.input_noise if self.training else 0.0)
        return super().extract_features(obs, features_extractor)


class LayerNormCritic(ContinuousCritic):
    """Layer norm keeps the values of untried actions in bounds (Ball et al., 2023), so one network is enough."""

    def __init__(self, standardizer: Standardizer, initial_value: float, **kwargs: Any):
        super().__init__(**kwargs)
        self.standardizer = standardizer
        #: Of observations and actions. The actor's loss adds it.
        self.actor_penalty: Callable[[th.Tensor, th.Tensor], th.Tensor] | None = None
        for network in self.q_networks:
            *_, output_bias = network.parameters()
            output_bias.data += initial_value
            _add_layer_norm(network)

    def extract_features(self, obs: PyTorchObs, features_extractor: BaseFeaturesExtractor) -> th.Tensor:
        return super().extract_features(self.standardizer.standardize(obs), features_extractor)

    def q1_forward(self, obs: th.Tensor, actions: th.Tensor) -> th.Tensor:
        """For the actor's loss, which needs no gradient in the critic's weights."""
        with th.no_grad():
            features = self.extract_features(obs, self.features_extractor)
        values = th.cat([features, actions], dim=1)
        for layer in self.q_networks[0].children():
            if isinstance(layer, nn.Linear):
                values = F.linear(values, layer.weight.detach(), layer.bias.detach())
            else:
                values = layer(values)
        return values if self.actor_penalty is None else values - self.actor_penalty(obs, actions)


def actor_learning_rate(progress_remaining: float) -> float:
    """The preset's: it holds at half the critic's for half of the run, and then falls to a twentieth of that."""
    return LEARNING_RATE / 2 * schedule_value([1, 0.05, 1, 0.5], progress_remaining)


def _set_rate(rate: float, optimizer: th.optim.Optimizer, *_: object) -> None:
    update_learning_rate(optimizer, rate)


class ImitationTD3Policy(RangedActions, TD3Policy):
    """Acts on raw observations. Its deterministic actions come from a running average of the actor's weights.

    A schedule for the learning rate is the actor's. The critic's rate stays, as its reward goes on changing.

    :param statistics: Those of the observations' vector parts.
    :param goal_frame: Measures those parts from the goal that they hold, if they hold one.
    :param action_range: The flat lower and upper ends of the actions that it takes. By default the space's.
    :param action_noise: The deviation of the model's action noise, from which AIRL gets log π.
    :param input_noise: On the actor's standardised inputs, while it trains.
    :param actor_layer_norm: Whether the actor has layer norm, as the critic always does.
    :param critic_speed: The critic's learning rate, as a multiple of the actor's first.
    :param averaged_steps: About how many of the actor's gradient steps the average spans.
    :param proximal_weight: In the actor's loss, the first weight of the squared distance from the average's actions.
    :param initial_value: Where the critic starts. From 0, the warm-up would be spent on reaching the right level.
    """

    critic: LayerNormCritic

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Box,
        lr_schedule: Schedule,
        *,
        statistics: Statistics | None = None,
        goal_frame: GoalFrame | None = None,
        action_range: Ends | None = None,
        action_noise: float = ACTION_NOISE,
        input_noise: float = 0.1,
        actor_layer_norm: bool = False,
        critic_speed: float = 1.0,
        averaged_steps: int = 500,
        proximal_weight: float = 0.0,
        initial_value: float = 0.0,
        **kwargs: Any,
    ):
        self._options: dict[str, Any] = {
            "statistics": statistics or {},
            "goal_frame": goal_frame,
            "action_range": action_range,
            "action_noise": action_noise,
            "input_noise": input_noise,
            "actor_layer_norm": actor_layer_norm,
            "critic_speed": critic_speed,
            "averaged_steps": averaged_steps,
            "proximal_weight": proximal_weight,
            "initial_value": initial_value,
        }
        self._use_range(action_space, action_range)
        super().__init__(observation_space, action_space, lr_schedule, **kwargs)

    def _build(self, lr_schedule: Schedule) -> None:
        super()._build(lr_schedule)
        self.actor_average = self.make_actor().requires_grad_(False).eval()
        self.actor_average.load_state_dict(self.actor.state_dict())
        self._averaged = list(self.actor_average.parameters()), list(self.actor.parameters())
        self.actor.optimizer.register_step_post_hook(self._update_average)
        critic_rate = self._options["critic_speed"] * lr_schedule(1)
        self.critic.optimizer.register_step_pre_hook(partial(_set_rate, critic_rate))
        if self._options["proximal_weight"]:
            self.critic.actor_penalty = self._proximal_term

    def _proximal_term(self, obs: th.Tensor, actions: th.Tensor) -> th.Tensor:
        """Adam follows an untrained critic's faint slope as fast as a steep one. With this, speed follows the slope."""
        state: dict[str, th.Tensor] = next(iter(self.actor.optimizer.state.values()), {})
        steps = float(state.get("step", 0))
        weight = self._options["proximal_weight"] * 0.5 ** (steps / _PROXIMAL_HALF_LIFE)
        if weight < 1e-3:
            return actions.new_zeros(())
        return weight * (actions - self.actor_average(obs)).square().sum(dim=1, keepdim=True)

    @th.no_grad()
    def _update_average(self, *_: object) -> None:
        for average, parameter in zip(*self._averaged, strict=True):
            average.lerp_(parameter, 1 / self._options["averaged_steps"])

    def make_actor(self, features_extractor: BaseFeaturesExtractor | None = None) -> Actor:
        kwargs = self._update_features_extractor(self.actor_kwargs, features_extractor)
        input_noise, layer_norm = self._options["input_noise"], self._options["actor_layer_norm"]
        return StandardizingActor(self._standardizer(), input_noise, layer_norm, **kwargs).to(self.device)

    def make_critic(self, features_extractor: BaseFeaturesExtractor | None = None) -> ContinuousCritic:
        kwargs = self._update_features_extractor(self.critic_kwargs, features_extractor)
        return LayerNormCritic(self._standardizer(), self._options["initial_value"], **kwargs).to(self.device)

    def _standardizer(self) -> Standardizer:
        return Standardizer(self.observation_space, self._options["statistics"], self._options["goal_frame"])

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | self._options

    def set_training_mode(self, mode: bool) -> None:
        # SB3 calls this at every environment step, and a walk over the modules takes longer than the action does.
        if not self.training == self.actor.training == self.critic.training == mode:
            super().set_training_mode(mode)

    def _predict(self, observation: PyTorchObs, deterministic: bool = False) -> th.Tensor:
        return (self.actor_average if deterministic else self.actor)(observation)

    def set_action_noise(self, deviation: float) -> None:
        self._options["action_noise"] = deviation

    def get_distribution(self, obs: PyTorchObs) -> DiagGaussianDistribution:
        """Of the actions in training, scaled to [−1, 1]."""
        mean = self.actor(obs)
        log_std = th.full_like(mean[0], math.log(self._options["action_noise"]))
        return DiagGaussianDistribution(mean.shape[1]).proba_distribution(mean, log_std)
