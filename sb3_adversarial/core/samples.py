"""What is kept of a policy in order to fit a reward."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sb3_adversarial.core.observations import Obs, at_most, leaves, n_rows, spread_rows, take
from sb3_adversarial.core.transitions import TransitionSource

_MOST_BYTES = 2**26
_MOST_ROWS = 20_000
_EXAMPLES = 16


@dataclass
class Sample:
    """Observations spread over one policy's steps, in no order.

    :param endings: Those from which a step terminated.
    :param termination_rate: The share of its steps that terminated.
    :param actions: For each row of ``obs``, the action that the expert or the trained policy takes there.
    """

    obs: Obs
    endings: Obs
    termination_rate: float
    actions: np.ndarray | None = None


def affordable_rows(like: Obs) -> int:
    """How many such observations one source of samples may hold."""
    row_bytes = sum(part[:1].nbytes for part in leaves(like).values())
    return int(np.clip(_MOST_BYTES // row_bytes, 256, _MOST_ROWS))


def affordable(rows: np.ndarray, source: TransitionSource) -> np.ndarray:
    """``rows``, thinned to as many as ``affordable_rows`` allows."""
    return at_most(rows, affordable_rows(source.take(rows[:1]).obs))


def example_observations(samples: Sequence[Sample]) -> Obs | None:
    """A few of the last sample's, for a ``LearnedReward`` to keep."""
    return take(samples[-1].obs, spread_rows(n_rows(samples[-1].obs), _EXAMPLES)) if samples else None
