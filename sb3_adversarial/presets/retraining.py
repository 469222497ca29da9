"""A new policy from a learned reward alone."""

from collections.abc import Mapping
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_adversarial.core.archive import PathLike
from sb3_adversarial.presets.catalog import find_preset
from sb3_adversarial.presets.prepare import EnvSource, vec_env_of
from sb3_adversarial.rewards.learned import LearnedReward


def prepare_retraining(
    env: EnvSource,
    reward: LearnedReward | PathLike,
    *,
    preset: str = "fast",
    seed: int | None = None,
    model_kwargs: Mapping[str, Any] | None = None,
) -> BaseAlgorithm:
    """A fresh model whose environment gives ``reward``: call ``model.learn(n)``.

    Under PPO, vector observations and the reward are standardised by ``model.get_vec_normalize_env()``.

    :param env: As for ``prepare``. Its dynamics may differ from those in which the reward was learned.
    :param preset: "fast" is a PPO, and "off-policy" a TD3 that takes fewer steps.
    :param model_kwargs: Arguments for the model that replace ours; ``policy_kwargs`` key by key.
    """
    chosen = find_preset(preset)
    reward = reward if isinstance(reward, LearnedReward) else LearnedReward.load(reward)
    vec_env = vec_env_of(env, chosen.n_retraining_envs, seed)
    return chosen.make_retraining_model(vec_env, reward, seed, dict(model_kwargs or {}))
