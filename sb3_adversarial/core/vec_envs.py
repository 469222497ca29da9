"""Making a VecEnv of any environment, and asking one about the environments inside it."""

from typing import Any

import gymnasium as gym
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv


def as_vec_env(env: VecEnv | gym.Env | str) -> VecEnv:
    if isinstance(env, VecEnv):
        return env
    if not isinstance(env, str | gym.Env):
        raise ValueError(f"env must be a Gymnasium environment, its id, or a VecEnv, not {env!r}.")
    return DummyVecEnv([lambda: gym.make(env) if isinstance(env, str) else env])


def env_attribute(env: VecEnv, name: str) -> Any:
    """An attribute of the first environment or of a wrapper round it; ``None`` if it has none."""
    try:
        return env.get_attr(name, [0])[0] if env.has_attr(name) else None
    except (AttributeError, NotImplementedError):  # Some third-party VecEnvs cannot be asked.
        return None


def time_limit(env: VecEnv) -> int | None:
    return env_attribute(env, "_max_episode_steps") or getattr(env_attribute(env, "spec"), "max_episode_steps", None)
