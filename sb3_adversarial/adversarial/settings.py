"""The callback's options, checked once and kept as plain data."""

import os
import re
from dataclasses import dataclass
from typing import Any

from sb3_adversarial.core import options
from sb3_adversarial.core.options import Schedule
from sb3_adversarial.discriminators.base import Discriminator
from sb3_adversarial.discriminators.catalog import resolve_class, resolve_kwargs

_ON_POLICY_HISTORY = 20
OFF_POLICY_TRAIN_FREQ = 64
#: Actions without noise have no log π.
LEAST_ACTION_NOISE = 1e-6
_SB3_LOG_PREFIXES = ("train", "rollout", "time", "eval")


@dataclass
class Settings:
    """``TrainDiscriminatorCallback`` describes each field."""

    discriminator: type[Discriminator]
    discriminator_kwargs: dict[str, Any]
    learning_rate: Schedule | None
    batch_size: int
    gradient_steps: int | None
    train_freq: int | None
    history: int | None
    absorbing: bool
    normalize_reward: bool
    reward_weight: Schedule
    env_reward_weight: Schedule
    warmup_steps: int
    expert_share: Schedule
    cloning_weight: Schedule
    protect_clone: bool
    value_gradient_weight: float
    action_noise: Schedule | None
    neighbor_weight: float
    ending_weight: float
    goal_weight: float
    infer_actions: bool | None
    stop_distance: float | None
    best_model_path: str | None
    name: str
    save_path: str | None
    save_freq: int | None
    seed: int | None
    verbose: int

    def __post_init__(self) -> None:
        self.discriminator = resolve_class(self.discriminator)
        self.discriminator_kwargs = resolve_kwargs(self.discriminator, self.discriminator_kwargs)
        if self.learning_rate is not None:
            self.learning_rate = options.schedule("learning_rate", self.learning_rate, 0)
        self.reward_weight = options.schedule("reward_weight", self.reward_weight)
        self.env_reward_weight = options.schedule("env_reward_weight", self.env_reward_weight)
        self.expert_share = options.schedule("expert_share", self.expert_share, 0, 1)
        self.cloning_weight = options.schedule("cloning_weight", self.cloning_weight, 0)
        if self.action_noise is not None:
            self.action_noise = options.schedule("action_noise", self.action_noise, LEAST_ACTION_NOISE)
        self.value_gradient_weight = options.number("value_gradient_weight", self.value_gradient_weight, 0)
        if self.value_gradient_weight and self.env_reward_weight != 0:
            raise ValueError(
                "value_gradient_weight follows the learned reward alone, and would override the environment's. "
                "Remove it, or env_reward_weight."
            )
        self.neighbor_weight = options.number("neighbor_weight", self.neighbor_weight, 0)
        self.ending_weight = options.number("ending_weight", self.ending_weight, 0)
        self.goal_weight = options.number("goal_weight", self.goal_weight, 0)
        if self.infer_actions is not None:
            self.infer_actions = options.boolean("infer_actions", self.infer_actions)
        if self.stop_distance is not None:
            self.stop_distance = options.number("stop_distance", self.stop_distance, 0)
        if self.best_model_path is not None:
            self.best_model_path = os.fspath(self.best_model_path)
        for name, low in {"batch_size": 1, "warmup_steps": 0, "verbose": 0}.items():
            setattr(self, name, options.integer(name, getattr(self, name), low))
        for name, low in {"gradient_steps": 1, "train_freq": 1, "history": 0, "save_freq": 1, "seed": 0}.items():
            if getattr(self, name) is not None:
                setattr(self, name, options.integer(name, getattr(self, name), low))
        self.protect_clone = options.boolean("protect_clone", self.protect_clone)
        self.absorbing = options.boolean("absorbing", self.absorbing)
        self.normalize_reward = options.boolean("normalize_reward", self.normalize_reward)
        if not isinstance(self.name, str) or not re.fullmatch(r"\w[\w.\- ]*", self.name):
            raise ValueError(
                f"name goes into log keys and file names, so use letters, digits, _ and -, not {self.name!r}."
            )
        if self.name in _SB3_LOG_PREFIXES:
            raise ValueError(f"name={self.name!r} would overwrite SB3's own log keys. Choose another.")
        if self.save_path is not None:
            self.save_path = os.path.expanduser(self.save_path)
        elif self.save_freq is not None:
            raise ValueError("save_freq needs a save_path: the folder for the checkpoints.")

    def steps_and_rate(self, off_policy: bool, allows_large_steps: bool) -> tuple[int, Schedule]:
        """A round's gradient steps and their learning rate, with the defaults filled in."""
        if self.gradient_steps is None and self.learning_rate is None and not off_policy and allows_large_steps:
            return 10, 4e-3  # An MLP learns as much from these as from the 30 smaller ones below.
        steps = self.gradient_steps or (10 if off_policy else 30)
        return steps, 1e-3 if self.learning_rate is None else self.learning_rate

    @property
    def past_rollouts(self) -> int:
        return _ON_POLICY_HISTORY if self.history is None else self.history
