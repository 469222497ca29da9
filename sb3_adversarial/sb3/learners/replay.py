"""Reads an SB3 replay buffer in raw coordinates, without copying it."""

from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_adversarial.core.coordinates import Coordinates
from sb3_adversarial.core.observations import Obs, as_batch, spread_rows, take
from sb3_adversarial.core.transitions import Transitions

# Enough rows to estimate a termination rate, however large the buffer.
_RATE_SAMPLE = 2**15


class ReplayReader:
    def __init__(self, model: Any, coordinates: Coordinates):
        self.model = model
        self.coordinates = coordinates

    def raw(self, obs: Obs, actions: np.ndarray, next_obs: Obs | None, terminated: np.ndarray) -> Transitions:
        """From the buffer's own layout, in which Box actions are scaled to [−1, 1]."""
        space = self.coordinates.observation_space
        action_space = self.model.action_space
        obs = as_batch(self.coordinates.untranspose(obs), space)
        next_obs = as_batch(self.coordinates.untranspose(next_obs), space)
        actions = as_batch(actions, action_space)
        if isinstance(action_space, spaces.Box):
            actions = self.model.policy.unscale_action(actions)
        return Transitions(obs, actions, next_obs, terminated.reshape(-1) != 0)

    def at(self, times: np.ndarray, envs: np.ndarray, with_next_obs: bool) -> Transitions:
        buffer = self.model.replay_buffer
        cells = (times, envs)
        next_obs = take(buffer.next_observations, cells) if with_next_obs else None
        terminated = buffer.dones[cells] * (1 - buffer.timeouts[cells])
        return self.raw(take(buffer.observations, cells), buffer.actions[cells], next_obs, terminated)


class ReplayWindow:
    """The last ``window`` steps of the buffer, or all of them, oldest first."""

    def __init__(self, reader: ReplayReader, n_newest: int, window: int | None, with_next_obs: bool):
        self._reader = reader
        self._buffer = reader.model.replay_buffer
        self._with_next_obs = with_next_obs
        buffer = self._buffer
        # With optimize_memory_usage, the row at pos already holds the newest observation.
        stored = (buffer.size() - (buffer.full and buffer.optimize_memory_usage)) * buffer.n_envs
        self._size = min(stored, window or stored)
        self.n_newest = min(n_newest, self._size)

    def __len__(self) -> int:
        return self._size

    def take(self, rows: np.ndarray) -> Transitions:
        return self._reader.at(*self._cells(rows), self._with_next_obs)

    def segment_rows(self, rows: np.ndarray, length: int) -> np.ndarray:
        """The ``length`` steps of its own environment that lead up to each row, across resets and in a ring."""
        n_envs = self._buffer.n_envs
        times, lanes = np.divmod(rows[:, None], n_envs)
        n_times = -((lanes - self._size) // n_envs)
        return ((times + np.arange(1 - length, 1)) % n_times * n_envs + lanes).ravel()

    def termination_rate(self, n_last: int) -> float:
        ages = np.arange(n_last) if n_last <= _RATE_SAMPLE else spread_rows(n_last, _RATE_SAMPLE)
        cells = self._cells(self._size - 1 - ages)
        return float(np.mean(self._buffer.dones[cells] * (1 - self._buffer.timeouts[cells])))

    def _cells(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        buffer = self._buffer
        flat = (buffer.pos * buffer.n_envs - self._size + rows) % (buffer.buffer_size * buffer.n_envs)
        return np.divmod(flat, buffer.n_envs)
