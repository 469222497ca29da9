"""Observation statistics that come from the demonstrations."""

from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecEnv, VecNormalize, unwrap_vec_normalize

from sb3_adversarial.core.coordinates import UNCLIPPED, Coordinates
from sb3_adversarial.core.observations import leaves, passes
from sb3_adversarial.core.spaces import is_pixels
from sb3_adversarial.core.state_features import rounding_noise
from sb3_adversarial.data.expert import ExpertData

# As if from this many steps. Otherwise the first rollouts would move the statistics, and the cloned policy with them.
_STATISTICS_WEIGHT = 1e7


def with_fixed_statistics(env: VecEnv, expert: ExpertData) -> VecEnv:
    """``env`` under a frozen VecNormalize, if it has vectors to standardise. That one can be folded into a policy."""
    if not (vectors := _vectors(env.observation_space))["norm_obs"]:
        return env
    env = VecNormalize(env, training=False, norm_reward=False, clip_obs=UNCLIPPED, epsilon=1e-30, **vectors)
    adopt_statistics(Coordinates(env), expert)
    return env


def with_running_statistics(env: VecEnv, gamma: float) -> VecNormalize:
    """For a learner with no demonstrations. A reward for terminating is large, and must not be clipped."""
    vectors = {"norm_obs": False} if unwrap_vec_normalize(env) else _vectors(env.observation_space)
    normalizer = VecNormalize(env, clip_obs=UNCLIPPED, clip_reward=UNCLIPPED, gamma=gamma, epsilon=1e-6, **vectors)
    # SB3 starts from a fraction of an observation at 0, which inflates the variance of values that are far from 0.
    for running in leaves(normalizer.obs_rms).values() if normalizer.norm_obs else ():
        running.count = 1e-30
    return normalizer


def _vectors(space: spaces.Space) -> dict[str, Any]:
    """The arguments with which VecNormalize standardises just those parts."""
    keys = [key for key, part in leaves(space).items() if isinstance(part, spaces.Box) and not is_pixels(part)]
    return {"norm_obs": bool(keys), "norm_obs_keys": keys if keys and isinstance(space, spaces.Dict) else None}


def adopt_statistics(coordinates: Coordinates, expert: ExpertData) -> None:
    normalizer = coordinates.normalizer
    statistics = {key: RunningMeanStd(1e-30, old.mean.shape) for key, old in leaves(normalizer.obs_rms).items()}
    rows = np.arange(expert.episodes.n_steps)
    for part in passes(len(rows), coordinates.observation_space):
        frames = leaves(coordinates.normalizer_input(expert.take(rows[part]).obs))
        for key, running in statistics.items():
            running.update(frames[key].astype(float))
    for key, running in statistics.items():
        running.count = max(running.count, _STATISTICS_WEIGHT)
        running.var = usable_variance(running.mean, running.var, frames[key].dtype)
    normalizer.obs_rms = statistics.get("", statistics)


def adopt_statistics_for(model: BaseAlgorithm, coordinates: Coordinates, expert: ExpertData) -> None:
    adopt_statistics(coordinates, expert)
    # It was normalised by the old statistics; SB3 resets the environment when there is none.
    model._last_obs = None


def usable_variance(mean: np.ndarray, variance: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Each column's own, so that its unit does not matter; and 1 for a constant column."""
    return np.where(np.sqrt(variance) > rounding_noise(mean, dtype), variance, 1)
