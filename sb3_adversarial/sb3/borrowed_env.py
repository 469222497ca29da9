"""Plays a model's training environment between calls of ``learn()``."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_adversarial.recording.rollout import frozen_statistics
from sb3_adversarial.sb3.actor import evaluation_mode


@contextmanager
def borrowed_env(model: BaseAlgorithm, env: VecEnv) -> Iterator[None]:
    """No statistics move inside it, and afterwards the model goes on from new episodes of ``env``, its own."""
    model._last_obs = None  # Should the play be interrupted, the next learn() starts with a reset.
    was_in_training_mode = model.policy.training
    with frozen_statistics(env):
        with evaluation_mode(model.policy):
            yield
        model.policy.set_training_mode(was_in_training_mode)
        model._last_obs = env.reset()  # type: ignore[assignment]
        model._last_episode_starts = np.ones(env.num_envs, bool)
        if (normalizer := model.get_vec_normalize_env()) is not None:
            model._last_original_obs = normalizer.get_original_obs()
