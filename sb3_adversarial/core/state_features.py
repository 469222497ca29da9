"""Observations of any kind as flat vectors in the expert's standard deviations, with nothing learned."""

from collections.abc import Sequence

import numpy as np
import torch as th
from gymnasium import spaces
from torch.nn import functional as F

from sb3_adversarial.core.goals import find_goal_frame, from_goal
from sb3_adversarial.core.observations import Obs, leaves
from sb3_adversarial.core.spaces import is_channels_last, is_frame_stack, is_pixels

#: A learner can stray any distance in a column where the expert barely moves, and that must not drown the others.
FARTHEST = 10.0
_THUMBNAIL_SIDE = 16
_MOST_CATEGORIES = 512
# Below these, a spread is a simulator's rounding noise: in absolute terms, and in steps of the value's own precision.
_NOISE = 1e-7
_NOISE_STEPS = 0.5


def rounding_noise(mean: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The standard deviation up to which a column counts as constant."""
    return _NOISE + _NOISE_STEPS * (np.finfo(dtype).eps if dtype.kind == "f" else 0) * np.abs(mean)


def deviations(values: np.ndarray) -> np.ndarray:
    """The standard deviation of each column, and 0 for those that are constant."""
    spread = values.std(axis=0, dtype=np.float64)
    return np.where(spread > rounding_noise(values.mean(axis=0), values.dtype), spread, 0)


class StateFeatures:
    """Images become thumbnails, and discrete values one-hot. Columns in which the expert is constant are left out.

    :param expert: A sample of its observations from ``space``.
    :param ends: The first and the last observations of its episodes. With them, states are measured from any goal.
    """

    def __init__(self, expert: Obs, space: spaces.Space, ends: Sequence[Obs] = ()):
        self._spaces = leaves(space)
        self._statistics = {}
        for key, columns in self._columns(expert).items():
            spread = deviations(columns)
            if is_pixels(self._spaces[key]):  # Pixels share a unit, and one that never changed for the expert counts.
                spread = np.full_like(spread, np.sqrt(np.mean(spread**2)))
            kept = np.flatnonzero(spread)
            self._statistics[key] = (kept, columns.mean(axis=0, dtype=np.float64)[kept], 1 / spread[kept])
        frame = find_goal_frame(*map(self._standardized, (*ends, expert))) if ends else None
        self._goal_frame = [np.array(part) for part in frame or ()]

    @property
    def size(self) -> int:
        return sum(len(kept) for kept, _, _ in self._statistics.values())

    def __call__(self, obs: Obs) -> np.ndarray:
        return self.unclipped(obs).clip(-FARTHEST, FARTHEST)

    def unclipped(self, obs: Obs) -> np.ndarray:
        states = self._standardized(obs)
        return from_goal(states, *self._goal_frame).astype(np.float32) if self._goal_frame else states

    def _standardized(self, obs: Obs) -> np.ndarray:
        parts = []
        for key, columns in self._columns(obs).items():
            kept, mean, factor = self._statistics[key]
            parts.append((columns.take(kept, axis=1) - mean) * factor)
        return np.concatenate(parts, axis=1, dtype=np.float32)

    def _columns(self, obs: Obs) -> dict[str, np.ndarray]:
        return {key: flat_columns(leaves(obs)[key], space) for key, space in self._spaces.items()}


def flat_columns(values: np.ndarray, space: spaces.Space) -> np.ndarray:
    """One part of an observation, in its own units. Of a stack of frames, the newest."""
    if is_pixels(space):
        values = values[:, -1] if is_frame_stack(space) else values
        is_last = is_frame_stack(space) or is_channels_last(space)
        images = th.tensor(values.transpose(0, 3, 1, 2) if is_last else values, dtype=th.float32)
        height, width = (min(side, _THUMBNAIL_SIDE) for side in images.shape[2:])
        return F.adaptive_avg_pool2d(images, (height, width)).flatten(1).numpy()
    values = values.reshape(len(values), -1)
    if isinstance(space, spaces.Discrete) and space.n <= _MOST_CATEGORIES:
        values = values == space.start + np.arange(space.n)
    return values if values.dtype.kind == "f" else values.astype(np.float64)
