"""Steps by role, as they were logged, before they are cut into episodes."""

from dataclasses import dataclass, replace

import numpy as np

from sb3_adversarial.core.observations import Obs
from sb3_adversarial.data.steps import END_FLAGS


@dataclass(frozen=True)
class Log:
    """Dropping and sorting steps moves only row numbers, so that large observations are copied at most once.

    :param columns: Every other role, with a row a step.
    :param rows: Each step's row in ``observations`` and ``next_observations``.
    :param finals: The row in ``observations`` that is final if the step ends its episode; -1 if there is none.
    :param runs: Which separately recorded stretch each step is from: an item of a batch, or an environment.
    :param surplus: For each item of a batch, or for all rows: how many more observations than steps it came with.
    :param is_batch: Whether runs are meant to be episodes.
    :param is_vector: Whether runs are the environments of a vector environment.
    """

    observations: Obs
    next_observations: Obs | None
    columns: dict[str, np.ndarray]
    rows: np.ndarray
    finals: np.ndarray
    runs: np.ndarray
    surplus: np.ndarray
    is_batch: bool = False
    is_vector: bool = False
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.rows)

    def keep(self, steps: np.ndarray, *notes: str) -> "Log":
        """The steps with these numbers, or under this mask."""
        columns = {role: values[steps] for role, values in self.columns.items()}
        indices = {"rows": self.rows[steps], "finals": self.finals[steps], "runs": self.runs[steps]}
        return replace(self, columns=columns, notes=(*self.notes, *notes), **indices)

    def changing(self, *notes: str, **columns: np.ndarray | None) -> "Log":
        """``None`` removes a column."""
        merged = {role: values for role, values in (self.columns | columns).items() if values is not None}
        return replace(self, columns=merged, notes=(*self.notes, *notes))

    def flags(self) -> dict[str, np.ndarray]:
        return {role: self.columns[role] for role in END_FLAGS if role in self.columns}

    def flagged(self) -> np.ndarray:
        """Whether any end flag is set at each step."""
        return np.any([np.zeros(len(self), bool), *(flags == 1 for flags in self.flags().values())], axis=0)

    def run_starts(self) -> np.ndarray:
        return changes(self.runs)

    def starts(self) -> np.ndarray:
        """Where anything other than an end flag says that an episode starts."""
        by_id = changes(self.columns.get("episode_ids", self.runs))
        return self.run_starts() | by_id | self.columns.get("episode_starts", False)


def changes(ids: np.ndarray) -> np.ndarray:
    """True at the first row, and wherever the id differs from the one before."""
    return np.append(True, ids[1:] != ids[:-1])


def before(starts: np.ndarray) -> np.ndarray:
    """From a mask of first rows, the mask of last rows."""
    return np.append(starts[1:], True)


def first_where(mask: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """For each row, the first row of its stretch at which ``mask`` is set; beyond all rows if there is none."""
    hits = np.where(mask, np.arange(len(mask)), len(mask))
    return np.minimum.reduceat(hits, np.flatnonzero(starts))[np.cumsum(starts) - 1]
