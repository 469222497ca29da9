"""What a task is for, read from how its demonstrations end. docs/manipulation.md has the equations."""

import numpy as np
from gymnasium import spaces

from sb3_adversarial.core.goals import typical_size
from sb3_adversarial.core.observations import Obs, leaves, n_rows
from sb3_adversarial.core.spaces import is_pixels
from sb3_adversarial.core.state_features import flat_columns

#: Fewer endings agree on too much by chance.
_LEAST_EPISODES = 5
#: A condition counts if the starts miss it by this many times what the endings do.
_LEAST_CONTRAST = 5.0
#: No condition is taken to be more exact than this share of the starts' miss, or it would drown the others.
_FINEST = 1 / 30
_MOST_PAIRED_COLUMNS = 256


def _spread(values: np.ndarray) -> np.ndarray:
    return typical_size(values - np.median(values, axis=0))


class GoalReward:
    """From 0 to 1, for meeting the conditions that the expert's ``endings`` meet and its ``starts`` do not.

    A condition is a value of one column, or of the difference of two, such as an object's place and its goal's.
    """

    def __init__(self, starts: Obs, endings: Obs, space: spaces.Space):
        self._spaces = dict(sorted(leaves(space).items(), key=lambda item: is_pixels(item[1])))
        at_start = self._columns(starts)
        at_end = self._columns(endings)
        n_numbers = sum(flat_columns(leaves(endings)[key], part).shape[1] for key, part in self._numbers.items())
        self._first = np.arange(at_end.shape[1] - 1)
        self._second = _partners(at_end, min(n_numbers, _MOST_PAIRED_COLUMNS))
        ended = self._values(at_end)
        middle = np.median(ended, axis=0)
        start_miss = typical_size(self._values(at_start) - middle)
        is_mutual = (self._second < self._first) & (self._second[self._second] == self._first) & (self._second >= 0)
        kept = (start_miss > _LEAST_CONTRAST * _spread(ended) + 1e-6) & ~is_mutual
        kept &= n_rows(endings) >= _LEAST_EPISODES
        self._first = self._first[kept]
        self._second = self._second[kept]
        self._middle = middle[kept]
        self._unit = np.maximum(_spread(ended), _FINEST * start_miss)[kept]
        self.n_conditions = int(kept.sum())
        self._farthest = 2 * self._distances(at_start).max() if self.n_conditions else 1.0

    def __call__(self, obs: Obs) -> np.ndarray:
        """On a log scale, so that halving the distance gains as much near the goal as far from it."""
        if not self.n_conditions:
            return np.zeros(n_rows(obs))
        return np.maximum(1 - np.log1p(self._distances(self._columns(obs))) / np.log1p(self._farthest), 0)

    @property
    def _numbers(self) -> dict[str, spaces.Space]:
        return {key: part for key, part in self._spaces.items() if not is_pixels(part)}

    def _columns(self, obs: Obs) -> np.ndarray:
        """The last is 0: the partner of a column that stands alone."""
        parts = [flat_columns(leaves(obs)[key], part) for key, part in self._spaces.items()]
        return np.concatenate([*parts, np.zeros((n_rows(obs), 1))], axis=1)

    def _values(self, columns: np.ndarray) -> np.ndarray:
        return columns[:, self._first] - columns[:, self._second]

    def _distances(self, columns: np.ndarray) -> np.ndarray:
        return np.sqrt(np.square((self._values(columns) - self._middle) / self._unit).mean(axis=1))


def _partners(endings: np.ndarray, n_paired: int) -> np.ndarray:
    """For each column, the one that it follows most closely over the endings, or −1."""
    partners = np.full(endings.shape[1] - 1, -1)
    paired = endings[:, :n_paired]
    alone = _spread(paired)
    for column in range(n_paired):
        spreads = _spread(paired - paired[:, [column]])
        spreads[column] = np.inf
        if _LEAST_CONTRAST * spreads.min() < alone[column]:
            partners[column] = spreads.argmin()
    return partners
