"""What a preset is. Its settings follow from the spaces and the demonstrations, never from an environment's name."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_adversarial.cloning.behavior_cloning import behavior_clone
from sb3_adversarial.core.observations import leaves
from sb3_adversarial.core.spaces import is_channels_last, is_frame_stack, is_image
from sb3_adversarial.core.whole_images import StackedImages, WholeImages, missing_pixels
from sb3_adversarial.data.demonstrations import Demonstrations
from sb3_adversarial.data.expert import ExpertData
from sb3_adversarial.discriminators.base import Discriminator
from sb3_adversarial.rewards.learned import LearnedReward

Kwargs: TypeAlias = dict[str, Any]
_MOST_NARROW_COLUMNS = 64


@dataclass(frozen=True)
class Task:
    """What a preset may base its settings on.

    :param observation_space: The raw one, without VecNormalize or VecTransposeImage.
    :param has_env_reward: Whether the environment's reward is added to the learned one.
    :param wants_inference: Whether the user's settings allow missing actions to be inferred.
    :param model_kwargs: The user's arguments for the model.
    """

    env: VecEnv
    observation_space: spaces.Space
    demonstrations: Demonstrations
    expert: ExpertData
    discriminator: type[Discriminator]
    has_env_reward: bool
    wants_inference: bool
    seed: int | None
    model_kwargs: Kwargs

    @property
    def is_wide(self) -> bool:
        return spaces.flatdim(self.observation_space) > _MOST_NARROW_COLUMNS

    @property
    def can_clone(self) -> bool:
        return self.demonstrations.has_actions and not self.expert.is_partial

    @property
    def can_infer_actions(self) -> bool:
        """Whether the callback can clone during ``learn()``, for demonstrations that have no actions."""
        is_possible = self.expert.episodes.marked and not self.expert.is_partial
        return is_possible and not self.demonstrations.has_actions and self.wants_inference


class Preset(ABC):
    """Builds a model, and chooses its callback's settings. A new one is listed in ``catalog.PRESETS``."""

    #: The name in ``sb3.models.ALGORITHMS`` by which a run folder loads the model.
    algorithm: str
    #: How many environments to make, when given an id or a function.
    n_envs: int
    n_retraining_envs = 1

    @abstractmethod
    def make_model(self, task: Task) -> BaseAlgorithm:
        """An untrained model. ``task.model_kwargs`` replace the preset's."""

    def callback_kwargs(self, task: Task) -> Kwargs:
        """They may include ``discriminator_kwargs``."""
        return {}

    def clone(self, model: BaseAlgorithm, task: Task, progress_bar: bool) -> None:
        """Called only if ``task.can_clone``."""
        behavior_clone(model, task.demonstrations, progress_bar=progress_bar)

    def make_retraining_model(
        self, env: VecEnv, reward: LearnedReward, seed: int | None, given: Kwargs
    ) -> BaseAlgorithm:
        """An untrained model on ``env``, with ``reward`` in place of the environment's."""
        raise ValueError("This preset needs demonstrations, so it cannot retrain from a reward. Use preset='fast'.")


def merged(defaults: Mapping[str, Any], given: Mapping[str, Any], nested: str = "policy_kwargs") -> Kwargs:
    """``given`` replaces ``defaults``, and does so key by key inside ``nested``."""
    return {**defaults, **given, nested: {**defaults.get(nested, {}), **(given.get(nested) or {})}}


def extractor_kwargs(space: spaces.Space) -> Kwargs:
    """For a policy or a discriminator, where SB3's CNN would crop an image, or SB3 would not use one."""
    if any(map(is_frame_stack, leaves(space).values())):
        return {"features_extractor_class": StackedImages}
    images = [part for part in leaves(space).values() if is_image(part)]
    sides = [side for part in images for side in (part.shape[:2] if is_channels_last(part) else part.shape[1:])]
    return {"features_extractor_class": WholeImages} if any(map(missing_pixels, sides)) else {}
