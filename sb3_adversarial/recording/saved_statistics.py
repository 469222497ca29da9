"""The VecNormalize statistics of a loaded model, which SB3 saves apart from it."""

import pickle
import warnings
from pathlib import Path

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from sb3_adversarial.core.archive import PathLike, naming_damage
from sb3_adversarial.core.observations import leaves
from sb3_adversarial.data.normalized import columns_outside


def load_statistics(source: VecNormalize | PathLike, env: VecEnv) -> VecNormalize:
    if isinstance(source, VecNormalize):
        return source
    with naming_damage(source, pickle.UnpicklingError):
        try:
            return VecNormalize.load(str(Path(source).expanduser()), env)
        except (AssertionError, AttributeError) as error:
            raise ValueError(f"{source} does not hold the VecNormalize of this environment: {error}") from error


def warn_if_missing(policy: object) -> None:
    """For a policy that is about to act with no VecNormalize."""
    # A saved model keeps no other trace of its VecNormalize than these two observations.
    original, seen = (getattr(policy, name, None) for name in ("_last_original_obs", "_last_obs"))
    if original is None:
        return
    if isinstance(policy, OffPolicyAlgorithm):  # It keeps both even without VecNormalize.
        if seen is None:
            return
        parts = zip(*(leaves(x).values() for x in (policy.observation_space, original, seen)), strict=True)
        if not any(_was_converted(*part) for part in parts):
            return
    warnings.warn(
        "This model was trained under VecNormalize, but has no statistics here. If those normalised its observations, "
        "it will act poorly: give them as vecnormalize='vecnormalize.pkl', or --vecnormalize on the command line.",
        stacklevel=2,
    )


def _was_converted(space: spaces.Space, original: np.ndarray, seen: np.ndarray) -> bool:
    if not isinstance(space, spaces.Box) or seen.shape != original.shape:
        return False
    left_the_space = len(columns_outside(seen, space)) > 0 and len(columns_outside(original, space)) == 0
    return seen.dtype != original.dtype or left_the_space
