"""Stands in for the environment of demonstrations that have none."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_adversarial.core.observations import Obs, map_obs, map_space, take
from sb3_adversarial.data.episodes import Episodes

_MOST_CHOICES = 64


def _observation_space(values: np.ndarray) -> spaces.Space:
    if values.dtype == np.uint8 and values.ndim > 3:
        return spaces.Box(0, 255, values.shape[1:], np.uint8)
    return spaces.Box(-np.inf, np.inf, values.shape[1:] or (1,), np.float64 if values.dtype == float else np.float32)


def _action_space(actions: np.ndarray) -> spaces.Space:
    """Continuous actions are bounded by the expert's, so that a clone commands nothing beyond those."""
    if actions.dtype.kind != "f" and actions[0].size == 1 and 0 <= actions.min() <= actions.max() < _MOST_CHOICES:
        return spaces.Discrete(int(actions.max()) + 1)
    actions = actions.reshape(len(actions), *actions.shape[1:] or (1,)).astype(np.float32)
    return spaces.Box(actions.min(axis=0), actions.max(axis=0))


class Playback(gym.Env):
    """Has spaces that fit ``episodes``, and shows their observations in turn, whatever the actions."""

    def __init__(self, episodes: Episodes):
        if episodes.actions is None:
            raise ValueError("Cloning needs actions, and these demonstrations have none. With a simulator, use train.")
        self.observation_space = map_space(_observation_space, episodes.observations)  # type: ignore[arg-type]
        self.action_space = _action_space(episodes.actions)
        self._episodes = episodes
        self._episode = -1
        self._step = 0

    def reset(self, **_: Any) -> tuple[Obs, dict[str, Any]]:
        self._episode = (self._episode + 1) % len(self._episodes.lengths)
        self._step = 0
        return self._observation(), {}

    def step(self, action: object) -> tuple[Obs, float, bool, bool, dict[str, Any]]:
        last = int(self._episodes.obs_lengths[self._episode]) - 1
        self._step = min(self._step + 1, last)
        return self._observation(), 0.0, False, self._step == last, {}

    def _observation(self) -> Obs:
        obs = take(self._episodes.observations, self._episodes.first_obs_rows[self._episode] + self._step)
        return map_obs(
            lambda part, space: np.array(part, space.dtype).reshape(space.shape), obs, self.observation_space
        )
