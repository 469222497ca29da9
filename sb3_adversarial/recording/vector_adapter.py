"""The few VecEnv calls that recording makes, on a vector environment with Gymnasium's interface."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_adversarial.core.episode_ends import TERMINAL, TRUNCATED
from sb3_adversarial.core.observations import Obs, map_obs, take
from sb3_adversarial.recording.text_keys import TextKeys

#: In the info of a step that only reset its environment, and is no transition.
ONLY_RESET = "only_reset"
_FINAL_KEYS = ("final_obs", "final_observation", TERMINAL)


def _is_envpool(env: object) -> bool:
    return hasattr(env, "all_env_ids")


def is_vector_env(env: object) -> bool:
    """Before Gymnasium 1.0, and in EnvPool, a vector environment is a ``gymnasium.Env`` too."""
    inner = getattr(env, "unwrapped", None)
    return any(isinstance(layer, gym.vector.VectorEnv) for layer in (env, inner)) or _is_envpool(inner)


def _autoreset_mode(env: Any) -> str | None:
    inner = env.unwrapped
    mode = getattr(inner, "autoreset_mode", None) or (getattr(inner, "metadata", {}) | env.metadata).get(
        "autoreset_mode"
    )
    if gym.__version__.startswith("0.") and isinstance(inner, gym.vector.SyncVectorEnv | gym.vector.AsyncVectorEnv):
        return "SameStep"
    return getattr(mode, "value", mode)


def _look_up(info: Any, index: int, *path: str) -> Any:
    """One environment's entry. The axis of environments may come before, between or after the keys."""
    is_own = False
    for key in path:
        if isinstance(info, list | tuple | np.ndarray) and not is_own:
            info = info[index]
            is_own = True
        if not isinstance(info, Mapping) or key not in info:
            return None
        info = info[key]
    return info if is_own else take(info, index)


class GymnasiumVector:
    render_mode = None

    def __init__(self, env: Any):
        inner = env.unwrapped
        if _is_envpool(inner) and inner.is_async:
            raise ValueError("Recording needs a synchronous EnvPool. Make it without batch_size.")
        self.env = env
        self.num_envs = len(inner.all_env_ids) if _is_envpool(inner) else env.num_envs
        # SuperSuit's have only the spaces of a single environment, under the plain names.
        self.text_keys = TextKeys(getattr(env, "single_observation_space", env.observation_space))
        self.observation_space = self.text_keys.space
        self.action_space = getattr(env, "single_action_space", env.action_space)
        self._mode = _autoreset_mode(env)
        self._seeding: dict[str, int] = {}
        self._will_reset = np.zeros(self.num_envs, bool)

    def seed(self, seed: int) -> None:
        if _is_envpool(self.env.unwrapped):
            raise NotImplementedError("EnvPool is seeded when it is made.")
        self._seeding = {"seed": seed}

    def reset(self) -> Obs:
        return self.text_keys.set_aside(self.env.reset(**self._seeding)[0])

    def step(self, actions: np.ndarray) -> tuple[Obs, np.ndarray, np.ndarray, list[dict[str, object]]]:
        obs, rewards, terminated, truncated, info = self.env.step(actions)
        ended = np.logical_or(terminated, truncated)
        were_reset = self._will_reset
        infos = [{TRUNCATED: not flag, ONLY_RESET: reset} for flag, reset in zip(terminated, were_reset, strict=True)]
        self._will_reset = np.zeros(self.num_envs, bool)
        for index in np.flatnonzero(ended).tolist():
            success = _look_up(info, index, "final_info", "is_success")
            infos[index]["is_success"] = _look_up(info, index, "is_success") if success is None else success
            final = next((found for key in _FINAL_KEYS if (found := _look_up(info, index, key)) is not None), None)
            # Under a same-step reset, obs is already of the next episode, even if a wrapper has hidden the final one.
            if final is None and self._mode != "SameStep":
                self._will_reset[index] = True
                final = take(self.text_keys.without(obs), index)
            infos[index][TERMINAL] = None if final is None else map_obs(np.array, self.text_keys.without(final))
        # Only if autoreset is declared off: hand-written vector environments ignore the mask and reset every copy.
        if self._will_reset.any() and self._mode == "Disabled":
            obs = self.env.reset(options={"reset_mask": self._will_reset.copy()})[0]
            self._will_reset[:] = False
        return self.text_keys.set_aside(obs), rewards, ended | were_reset, infos
