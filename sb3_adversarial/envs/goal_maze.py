"""A maze whose goal the policy cannot see, so that it needs a context to know where to go."""

import math
from collections.abc import Sequence

import gymnasium as gym
import numpy as np
from gymnasium import spaces

SPEED = 0.1
WALL_END = 0.3
_CLEARANCE = 0.15


class GoalMazeEnv(gym.Env):
    """Observes (x, y) in [−1, 1]², takes a velocity, and rewards ``-distance to the goal``.

    A wall along y = 0 covers 65% of the width. Episodes start anywhere below it.

    :param barrier: The side that the wall touches, "left" or "right".
    :param goal: By default a new one at each reset, anywhere.
    """

    def __init__(self, barrier: str = "left", goal: Sequence[float] | None = None):
        if barrier not in ("left", "right"):
            raise ValueError(f"barrier must be 'left' or 'right', not {barrier!r}.")
        if goal is not None and (np.shape(goal) != (2,) or not (np.abs(goal) <= 1).all()):
            raise ValueError(f"goal must be (x, y), both from -1 to 1, not {goal!r}.")
        self.observation_space = spaces.Box(-1, 1, (2,))
        self.action_space = spaces.Box(-1, 1, (2,))
        self._open_side = 1 if barrier == "left" else -1
        self._fixed_goal = goal

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._x, self._y, *anywhere = self.np_random.uniform([-0.9, -0.9, -0.9, -0.9], [0.9, -0.1, 0.9, 0.9]).tolist()
        self.goal = tuple(anywhere if self._fixed_goal is None else self._fixed_goal)
        return np.array([self._x, self._y], np.float32), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        dx, dy = (SPEED * _clipped(float(part)) for part in action)
        x, y = _clipped(self._x + dx), _clipped(self._y + dy)
        self._x = x
        self._y = self._y if self._is_blocked(x, y) else y
        return np.array([self._x, self._y], np.float32), -math.dist((self._x, self._y), self.goal), False, False, {}

    def expert_action(self) -> np.ndarray:
        """Straight for the goal, or first round the end of the wall."""
        target = self.goal
        if self._is_blocked(self.goal[0], self.goal[1], margin=_CLEARANCE / 2):
            target = (self._open_side * (WALL_END + _CLEARANCE), math.copysign(0.02, self.goal[1]))
            way = np.subtract(target, (self._x, self._y))
            return (way / max(np.abs(way).max(), 1e-6)).astype(np.float32)
        way = np.subtract(target, (self._x, self._y)) / (2 * SPEED)
        return (way / max(np.abs(way).max(), 1)).astype(np.float32)

    def _is_blocked(self, x: float, y: float, margin: float = 0.0) -> bool:
        """Whether the straight line from here to (x, y) meets the wall."""
        if (y < 0) == (self._y < 0):
            return False
        return self._open_side * (self._x + (x - self._x) * self._y / (self._y - y)) < WALL_END + margin


def _clipped(value: float) -> float:
    return -1.0 if value < -1 else 1.0 if value > 1 else value
