"""How far the policy's states are from the demonstrations', with no reward and in units that never change."""

import math

import numpy as np
from gymnasium import spaces

from sb3_adversarial.core.observations import Obs, leaves, spread_rows
from sb3_adversarial.core.spaces import is_pixels

#: How many observations of the expert, and of the policy, are compared.
SAMPLE_SIZE = 1024
_DIRECTIONS = 16
_MOST_PIXELS = 512
_FARTHEST = 5.0
_TERMINATION_WEIGHT = 2.0


class StateDistance:
    """The sliced Wasserstein distance in the expert's standard deviations, plus the gap in time spent terminated.

    :param expert: ``SAMPLE_SIZE`` observations from ``space``.
    :param horizon: The steps over which the time spent terminated is counted.
    """

    def __init__(self, expert: Obs, space: spaces.Space, termination_rate: float, horizon: int):
        self._space = space
        self._horizon = horizon
        columns = self._columns(expert)
        self._mean = columns.mean(axis=0)
        self._spread = np.where(np.ptp(columns, axis=0) > 0, columns.std(axis=0), 1.0)
        directions = np.random.default_rng(0).normal(size=(_DIRECTIONS, columns.shape[1]))
        self._directions = (directions / np.linalg.norm(directions, axis=1, keepdims=True)).astype(np.float32)
        self._expert = self._quantiles(columns)
        self._expert_alive = self._alive(termination_rate)

    def __call__(self, policy: Obs, termination_rate: float) -> float:
        between_states = np.abs(self._quantiles(self._columns(policy)) - self._expert).mean()
        return float(between_states + _TERMINATION_WEIGHT * abs(self._alive(termination_rate) - self._expert_alive))

    def _alive(self, rate: float) -> float:
        """The share of the horizon before a termination, if each step has the same chance of one."""
        return -math.expm1(-rate * self._horizon) / (rate * self._horizon) if rate else 1.0

    def _quantiles(self, columns: np.ndarray) -> np.ndarray:
        # Clipped, so that one column in which the expert barely moves cannot outweigh all the others.
        standard = ((columns - self._mean) / self._spread).clip(-_FARTHEST, _FARTHEST).astype(np.float32)
        return np.sort(self._directions @ standard.T, axis=1)

    def _columns(self, obs: Obs) -> np.ndarray:
        parts = []
        for key, space in leaves(self._space).items():
            values = leaves(obs)[key].reshape(SAMPLE_SIZE, -1)
            if is_pixels(space):
                values = values[:, spread_rows(values.shape[1], min(values.shape[1], _MOST_PIXELS))]
            elif isinstance(space, spaces.Discrete) and space.n <= _MOST_PIXELS:
                values = values == space.start + np.arange(space.n)
            parts.append(values)
        return np.hstack(parts, dtype=float)
