"""The policy class of the ``off-policy`` preset, for a stock TD3. Saved models name it, so it must not move."""

import math
from functools import partial
from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.distributions import DiagGaussianDistribution
from stable_baselines3.common.policies import ContinuousCritic
from stable_baselines3.common.preprocessing import get_action_dim
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from stable_baselines3.td3.policies import Actor, TD3Policy
from torch import nn

from sb3_adversarial.core.action_range import Ends, RangedActions
from sb3_adversarial.core.goals import GoalFrame
from sb3_adversarial.core.options import schedule_value
from sb3_adversarial.sb3.dynamics import DynamicsModel
from sb3_adversarial.sb3.td3_networks import LayerNormCritic, Standardizer, StandardizingActor, Statistics

LEARNING_RATE = 6e-4
#: The preset's critic learns this many times as fast as its actor.
CRITIC_SPEED = 2.0
ACTION_NOISE = 0.15
_DYNAMICS_RATE = 2e-3
#: In the actor's gradient steps. A proximal term that lasts would also slow the late gains.
_PROXIMAL_HALF_LIFE = 1500


def actor_learning_rate(progress_remaining: float) -> float:
    """The preset's: it holds at half the critic's for half of the run, and then falls to a twentieth of that."""
    return LEARNING_RATE / CRITIC_SPEED * schedule_value([1, 0.05, 1, 0.5], progress_remaining)


def _set_rate(rate: float, optimizer: th.optim.Optimizer, *_: object) -> None:
    """TD3 has just given every group the actor's."""
    for group in optimizer.param_groups:
        group["lr"] = group.get("own_lr", rate)


def _squared_distance(actions: th.Tensor, others: th.Tensor) -> th.Tensor:
    return (actions - others).square().sum(dim=1, keepdim=True)


class ImitationTD3Policy(RangedActions, TD3Policy):
    """Acts on raw observations. Its deterministic actions come from a running average of the actor's weights.

    A schedule for the learning rate is the actor's. The critic's rate stays, as its reward goes on changing.

    :param statistics: Those of the observations' vector parts.
    :param goal_frame: Measures those parts from the goal that they hold, if they hold one.
    :param action_range: The flat lower and upper ends of the actions that it takes. By default the space's.
    :param action_noise: The deviation of the model's action noise, from which AIRL gets log π.
    :param input_noise: On the actor's standardised inputs, while it trains.
    :param actor_layer_norm: Whether the actor has layer norm, as the critic always does.
    :param actor_activation_fn: By default ``activation_fn``, as in the critic.
    :param clips_actions: Whether the actor's output is clipped, and not squashed by tanh.
    :param critic_speed: The critic's learning rate, as a multiple of the actor's first.
    :param averaged_steps: About how many of the actor's gradient steps the average spans.
    :param proximal_weight: In the actor's loss, the first weight of the squared distance from the average's actions.
    :param anchor_weight: In the actor's loss, the lasting weight of the squared distance from the clone's actions.
    :param initial_value: Where the critic starts. From 0, the warm-up would be spent on reaching the right level.
    :param dynamics_arch: The hidden layers of a ``DynamicsModel`` for the critic, which predicts the parts that have
        ``statistics``. The callback fits it.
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
        actor_activation_fn: type[nn.Module] | None = None,
        clips_actions: bool = False,
        critic_speed: float = 1.0,
        averaged_steps: int = 500,
        proximal_weight: float = 0.0,
        anchor_weight: float = 0.0,
        initial_value: float = 0.0,
        dynamics_arch: list[int] | None = None,
        **kwargs: Any,
    ):
        self._options: dict[str, Any] = {
            "statistics": statistics or {},
            "goal_frame": goal_frame,
            "action_range": action_range,
            "action_noise": action_noise,
            "input_noise": input_noise,
            "actor_layer_norm": actor_layer_norm,
            "actor_activation_fn": actor_activation_fn,
            "clips_actions": clips_actions,
            "critic_speed": critic_speed,
            "averaged_steps": averaged_steps,
            "proximal_weight": proximal_weight,
            "anchor_weight": anchor_weight,
            "initial_value": initial_value,
            "dynamics_arch": dynamics_arch,
        }
        self._use_range(action_space, action_range)
        super().__init__(observation_space, action_space, lr_schedule, **kwargs)

    def _build(self, lr_schedule: Schedule) -> None:
        self.dynamics = self._make_dynamics()
        super()._build(lr_schedule)
        self.actor_average = self._copy_actor()
        if self._options["anchor_weight"]:
            #: Only cloning changes it.
            self.actor_anchor = self._copy_actor()
        self._averaged = list(self.actor_average.parameters()), list(self.actor.parameters())
        self.actor.optimizer.register_step_post_hook(self._update_average)
        critic_rate = self._options["critic_speed"] * lr_schedule(1)
        self.critic.optimizer.register_step_pre_hook(partial(_set_rate, critic_rate))
        if self.dynamics is not None:  # TD3 saves only the actor's and the critic's optimisers.
            self.critic.optimizer.add_param_group({"params": self.dynamics.parameters(), "own_lr": _DYNAMICS_RATE})
        if self._options["proximal_weight"] or self._options["anchor_weight"]:
            self.critic.actor_penalty = self._actor_penalty

    def _copy_actor(self) -> Actor:
        copy = self.make_actor().requires_grad_(False).eval()
        copy.load_state_dict(self.actor.state_dict())
        return copy

    def _make_dynamics(self) -> DynamicsModel | None:
        net_arch = self._options["dynamics_arch"]
        if net_arch is None or not (state_size := self._standardizer().size):
            return None
        return DynamicsModel(state_size, get_action_dim(self.action_space), net_arch).to(self.device)

    def fit_dynamics(self, obs: PyTorchObs, actions: th.Tensor, next_obs: PyTorchObs, steps: int) -> None:
        """On single steps from the replay buffer."""
        assert self.dynamics is not None
        standardizer = self.critic.standardizer
        states, next_states = (standardizer.vector(standardizer.standardize(batch)) for batch in (obs, next_obs))
        self.dynamics.fit(states, actions, next_states, steps, self.critic.optimizer)

    def _actor_penalty(self, obs: th.Tensor, actions: th.Tensor) -> th.Tensor:
        """Adam follows a critic's faint slope as fast as a steep one. These terms let only a steep one move it far."""
        steps = next((float(state.get("step", 0)) for state in self.actor.optimizer.state.values()), 0)
        proximal_weight = self._options["proximal_weight"] * 0.5 ** (steps / _PROXIMAL_HALF_LIFE)
        penalty = actions.new_zeros(())
        if proximal_weight >= 1e-3:
            penalty = penalty + proximal_weight * _squared_distance(actions, self.actor_average(obs))
        if anchor_weight := self._options["anchor_weight"]:
            penalty = penalty + anchor_weight * _squared_distance(actions, self.actor_anchor(obs))
        return penalty

    @th.no_grad()
    def _update_average(self, *_: object) -> None:
        for average, parameter in zip(*self._averaged, strict=True):
            average.lerp_(parameter, 1 / self._options["averaged_steps"])

    def make_actor(self, features_extractor: BaseFeaturesExtractor | None = None) -> Actor:
        kwargs = self._update_features_extractor(self.actor_kwargs, features_extractor)
        options = self._options
        kwargs["activation_fn"] = options["actor_activation_fn"] or self.activation_fn
        actor = StandardizingActor(
            self._standardizer(),
            input_noise=options["input_noise"],
            layer_norm=options["actor_layer_norm"],
            clips=options["clips_actions"],
            **kwargs,
        )
        return actor.to(self.device)

    def make_critic(self, features_extractor: BaseFeaturesExtractor | None = None) -> ContinuousCritic:
        kwargs = self._update_features_extractor(self.critic_kwargs, features_extractor)
        # The method, and not the module, so that the critic and its target share one model and own none of its weights.
        predict = None if self.dynamics is None else self.dynamics.forward
        return LayerNormCritic(self._standardizer(), self._options["initial_value"], predict, **kwargs).to(self.device)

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
