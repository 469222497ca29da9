"""Making a VecEnv of any environment, and asking one about the environments inside it."""

from typing import Any

import gymnasium as gym
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper


def as_vec_env(env: VecEnv | gym.Env | str) -> VecEnv:
    if isinstance(env, VecEnv):
        return env
    if not isinstance(env, str | gym.Env):
        raise ValueError(f"env must be a Gymnasium environment, its id, or a VecEnv, not {env!r}.")
    return DummyVecEnv([lambda: gym.make(env) if isinstance(env, str) else env])


def layers_of(env: VecEnv) -> list[Any]:
    """Its wrappers, outermost first, and last what they wrap, which in third-party code need not be a VecEnv."""
    layers = [env]
    while isinstance(layers[-1], VecEnvWrapper):
        layers.append(layers[-1].venv)
    return layers


def has_env_attribute(env: VecEnv, name: str) -> bool:
    try:
        return env.has_attr(name)
    except (AttributeError, NotImplementedError):  # Some third-party VecEnvs cannot be asked.
        return False


def env_attribute(env: VecEnv, name: str) -> Any:
    """An attribute of the first environment or of a wrapper round it; ``None`` if it has none."""
    try:
        return env.get_attr(name, [0])[0] if has_env_attribute(env, name) else None
    except (AttributeError, NotImplementedError):
        return None


def time_limit(env: VecEnv) -> int | None:
    return env_attribute(env, "_max_episode_steps") or getattr(env_attribute(env, "spec"), "max_episode_steps", None)
