"""What only a training environment can show about whether the demonstrations belong to it."""

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from sb3_adversarial.core.episode_ends import never_repeats
from sb3_adversarial.core.observations import Obs, leaves
from sb3_adversarial.core.vec_envs import env_attribute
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
    """``None`` while too few episodes have begun. The expert's must start as the policy's do, however poor that is."""
    episodes = expert.episodes
    if expert.is_partial or not episodes.marked:
        return False
    if len(env_starts) < max(_ENOUGH_STARTS - len(episodes.lengths), 2):
        return None
    theirs = _columns(expert.take(episodes.first_steps[:_MOST_STARTS]).obs)
    ours = np.vstack([_columns(start) for start in env_starts])
    widths = np.ptp(ours, axis=0) + np.ptp(theirs, axis=0)
    gaps = np.maximum(ours.min(axis=0) - theirs.max(axis=0), theirs.min(axis=0) - ours.max(axis=0))
    # The fewer the starts, the wider a gap that chance can leave.
    if not ((widths > 0) & (gaps > max(40 / (len(ours) + len(theirs)), 2) * widths)).any():
        return False if len(ours) >= KEPT_STARTS else None
    sample = _columns(expert.take(np.arange(0, episodes.n_steps, episodes.n_steps // _SAMPLE + 1)).obs)
    sample = sample[:, np.ptp(sample, axis=0) > 0]
    is_standard = (np.abs(sample.mean(axis=0)) < 3) & (sample.std(axis=0) > 0.25) & (sample.std(axis=0) < 3)
    return bool(is_standard.sum() > 0.8 * len(is_standard))


def _columns(obs: Obs) -> np.ndarray:
    parts = [part.reshape(len(part), -1) for _, part in sorted(leaves(obs).items())]
    # Images are never normalised, and would be slow to compare.
    return np.hstack([part[:, :0] if part.dtype == np.uint8 else part.astype(float) for part in parts])
