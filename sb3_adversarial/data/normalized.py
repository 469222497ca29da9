"""Recognises observations that were recorded after VecNormalize, where raw ones are needed."""

import numpy as np
from gymnasium import spaces

#: Fewer rows say nothing about a column's spread.
ENOUGH_ROWS = 50
_SAMPLE = 10_000
_DEFAULT_CLIP = 10


def columns_outside(values: np.ndarray, space: spaces.Box) -> np.ndarray:
    """The columns in which a batch leaves ``space`` by more than rounding."""
    least = values.min(axis=0).astype(float)
    most = values.max(axis=0).astype(float)
    slack = 1e-4 * np.maximum(1, np.maximum(-least, most))
    return np.flatnonzero((least < space.low.astype(float) - slack) | (most > space.high.astype(float) + slack))


def start_apart(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two sets of first observations are too far apart, in some column, to be of one environment."""
    widths = np.ptp(first, axis=0) + np.ptp(second, axis=0)
    gaps = np.maximum(first.min(axis=0) - second.max(axis=0), second.min(axis=0) - first.max(axis=0))
    # The fewer the starts, the wider a gap that chance can leave.
    return bool(((widths > 0) & (gaps > max(40 / (len(first) + len(second)), 2) * widths)).any())


def looks_normalized(
    values: np.ndarray, *, has_normalizer: bool = False, leave_space: bool = False, start_elsewhere: bool = False
) -> bool:
    """Raw values can have a mean near 0 and a spread near 1 too, so some other evidence is needed.

    :param has_normalizer: The user's environment has a VecNormalize, behind which they could have been recorded.
    :param leave_space: They are not all in the observation space.
    :param start_elsewhere: Their episodes start far from the environment's.
    """
    sample = values[:: max(len(values) // _SAMPLE, values.size // 2**24, 1)]
    if has_normalizer and leave_space and np.abs(sample).max() <= _DEFAULT_CLIP:
        return True
    sample = sample[:, sample.min(axis=0) != sample.max(axis=0)]
    offsets = np.abs(sample.mean(axis=0))
    spreads = sample.std(axis=0)
    if start_elsewhere:
        # Another run's statistics fit only roughly.
        return bool(((offsets < 3) & (spreads > 0.25) & (spreads < 3)).sum() > 0.8 * len(spreads))
    is_standard = len(values) >= ENOUGH_ROWS and len(spreads) > 0 and max(*offsets, *np.abs(spreads - 1)) < 0.2
    return bool(is_standard and (has_normalizer or leave_space))
