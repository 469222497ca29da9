"""True returns and normalised scores."""

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from sb3_adversarial.data.demonstrations import Demonstrations


def random_return(env: VecEnv, episodes: int, seed: int = 0) -> float:
    env.action_space.seed(seed)
    return mean_return(Demonstrations.record(lambda _: env.action_space.sample(), env, episodes, seed))


def mean_return(demonstrations: Demonstrations) -> float:
    returns = demonstrations.returns
    return np.nan if returns is None else float(returns.mean())


def normalized_score(achieved: float, random: float, expert: float) -> float:
    """NaN where it is unknown."""
    return (achieved - random) / (expert - random) if expert > random else np.nan
