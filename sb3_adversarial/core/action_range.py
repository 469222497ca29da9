"""The range of continuous actions that a task really uses, which sets their units."""

from collections.abc import Sequence

import numpy as np
from gymnasium import spaces

#: Bounds of which the expert uses less than this share are placeholders, as Isaac Lab's ±100 are.
_LEAST_SHARE = 0.1
_MARGIN = 0.1
_MOST_ROWS = 100_000

#: Flat lower and upper ends, as a policy's arguments hold them.
Ends = tuple[Sequence[float], Sequence[float]]


def action_range(space: spaces.Box, actions: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Flat lower and upper ends: the space's bounds, or else a little more than the expert's ``actions`` span."""
    low, high = space.low.ravel().astype(float), space.high.ravel().astype(float)
    if actions is None:
        return low, high
    used = actions[:: len(actions) // _MOST_ROWS + 1].reshape(-1, len(low)).clip(low, high)
    shares = np.ptp(used, axis=0) / np.where(high > low, high - low, 1)
    if not shares.any():
        return low, high
    # An action that the expert never varies takes its scale from the others.
    shares = np.where(shares > 0, shares, shares[shares > 0].min())
    middle = (used.min(axis=0) + used.max(axis=0)) / 2
    reach = np.where(shares < _LEAST_SHARE, (0.5 + _MARGIN) * shares * (high - low), np.inf)
    return np.maximum(low, middle - reach), np.minimum(high, middle + reach)


class RangedActions:
    """For an SB3 policy whose −1 and 1 stand for the ends of a range, which may be narrower than its space."""

    def _use_range(self, space: spaces.Box, ends: Ends | None) -> None:
        shaped = (np.reshape(end, space.shape).astype(space.dtype) for end in ends or (space.low, space.high))
        self._low, self._high = shaped

    def scale_action(self, action: np.ndarray) -> np.ndarray:
        return 2 * (action - self._low) / np.where(self._high > self._low, self._high - self._low, 1) - 1

    def unscale_action(self, scaled_action: np.ndarray) -> np.ndarray:
        return self._low + (scaled_action + 1) / 2 * (self._high - self._low)
