"""The few VecEnv calls that recording makes, on a ``gymnasium.vector.VectorEnv``."""

from typing import Any

import numpy as np

from sb3_adversarial.core.episode_ends import TERMINAL, TRUNCATED
from sb3_adversarial.core.observations import Obs, map_obs, take

#: In the info of a step that only reset its environment, and is no transition.
ONLY_RESET = "only_reset"


class GymnasiumVector:
    render_mode = None

    def __init__(self, env: Any):
        self.env = env
        self.num_envs = env.num_envs
        # SuperSuit's have only the spaces of a single environment, under the plain names.
        self.observation_space = getattr(env, "single_observation_space", env.observation_space)
        self.action_space = getattr(env, "single_action_space", env.action_space)
        mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        self._resets_itself = getattr(mode, "value", mode) != "Disabled"
        self._seed: int | None = None
        self._will_reset = np.zeros(self.num_envs, bool)

    def seed(self, seed: int) -> None:
        self._seed = seed

    def reset(self) -> Obs:
        return self.env.reset(seed=self._seed)[0]

    def step(self, actions: np.ndarray) -> tuple[Obs, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        obs, rewards, terminated, truncated, info = self.env.step(actions)
        ended = np.logical_or(terminated, truncated)
        were_reset = self._will_reset
        infos = [{TRUNCATED: not flag, ONLY_RESET: reset} for flag, reset in zip(terminated, were_reset, strict=True)]
        self._will_reset = np.zeros(self.num_envs, bool)
        for index in np.flatnonzero(ended):
            infos[index]["is_success"] = _success(info, index)
            final = _final_observation(info, index)
            self._will_reset[index] = final is None
            infos[index][TERMINAL] = map_obs(np.array, take(obs, index) if final is None else final)
        # Only then, because environments that are vectorised by hand ignore the mask and reset every copy.
        if self._will_reset.any() and not self._resets_itself:
            obs = self.env.reset(options={"reset_mask": self._will_reset.copy()})[0]
            self._will_reset[:] = False
        return obs, rewards, ended | were_reset, infos


def _success(info: Any, index: np.integer) -> object:
    if isinstance(info, list):
        return info[index].get("is_success")
    last = info["final_info"] if isinstance(info.get("final_info"), dict) else info
    return last["is_success"][index] if "is_success" in last else None


def _final_observation(info: Any, index: np.integer) -> Obs | None:
    """There is one if the environment was reset within the same step."""
    if isinstance(info, list):
        return info[index].get(TERMINAL)
    return next((info[key][index] for key in ("final_obs", "final_observation") if key in info), None)
