"""Checks of the demonstrations that need a running training environment."""

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from sb3_adversarial.core.episode_ends import never_repeats
from sb3_adversarial.core.observations import Obs, leaves
from sb3_adversarial.core.vec_envs import env_attribute
from sb3_adversarial.data import normalized
from sb3_adversarial.data.expert import ExpertData
from sb3_adversarial.sb3.checks.step_audit import KEPT_STARTS, ExpertEnds

_ENOUGH_STARTS = 6
_MOST_STARTS = 256
_SAMPLE = 10_000
MOVING_NORMALIZATION = (
    "The environment is wrapped in Gymnasium's NormalizeObservation, whose statistics keep moving, so its observations "
    "are in other units than the demonstrations'. Remove it, and use VecNormalize with raw demonstrations."
)
NORMALIZED_DEMONSTRATIONS = (
    "The demonstrations look normalised already: their columns have a spread near 1, and their episodes start far from "
    "where the environment's do. Give raw observations; Demonstrations.record does."
)


def expert_ends(expert: ExpertData) -> ExpertEnds:
    episodes = expert.episodes
    is_continuous = never_repeats(expert.episodes.observations)
    if not episodes.marked:
        return ExpertEnds(set(), 0, is_continuous)
    longest = int(episodes.lengths.max())
    if episodes.terminated[episodes.lengths == longest].all():
        return ExpertEnds(set(), longest, is_continuous)
    # Without actions, a final observation may have been counted as a step.
    limits = {longest} if episodes.actions is not None else {longest, longest - 1}
    return ExpertEnds(limits, longest - 1, is_continuous)


def has_moving_normalization(env: VecEnv) -> bool:
    return env_attribute(env, "obs_rms") is not None and env_attribute(env, "update_running_mean") is not False


def looks_normalized(expert: ExpertData, env_starts: list[Obs]) -> bool | None:
    """Judged by the first observations, which no policy affects. ``None`` while too few episodes have begun."""
    episodes = expert.episodes
    if expert.is_partial or not episodes.marked:
        return False
    if len(env_starts) < max(_ENOUGH_STARTS - len(episodes.lengths), 2):
        return None
    expert_starts = _columns(expert.take(episodes.first_steps[:_MOST_STARTS]).obs)
    policy_starts = np.vstack([_columns(start) for start in env_starts])
    if not normalized.start_apart(policy_starts, expert_starts):
        return False if len(policy_starts) >= KEPT_STARTS else None
    sample = _columns(expert.take(np.arange(0, episodes.n_steps, episodes.n_steps // _SAMPLE + 1)).obs)
    return normalized.looks_normalized(sample, start_elsewhere=True)


def _columns(obs: Obs) -> np.ndarray:
    parts = [part.reshape(len(part), -1) for _, part in sorted(leaves(obs).items())]
    # Images are never normalised, and would be slow to compare.
    return np.hstack([part[:, :0] if part.dtype == np.uint8 else part.astype(float) for part in parts])
