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
    """

    obs: Obs
    endings: Obs
    termination_rate: float


@dataclass
class ExpertSample:
    """Steps of the demonstrations, with the first and the last of many episodes.

    :param progress: From 0 at an episode's first step to 1 at its last. Where ends are not marked, 0.5.
    :param means_to_end: Whether terminating is the expert's aim.
    """

    obs: Obs
    actions: np.ndarray | None
    progress: np.ndarray
    terminated: np.ndarray
    episode_ids: np.ndarray
    means_to_end: bool
    termination_rate: float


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
