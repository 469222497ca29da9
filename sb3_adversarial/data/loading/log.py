"""Steps by role, as they were logged, before they are cut into episodes."""

from dataclasses import dataclass, replace

import numpy as np

from sb3_adversarial.core.observations import Nested, Obs, leaves, n_rows, row_shapes
from sb3_adversarial.data.episodes import ranges
from sb3_adversarial.data.loading.roles import OPTIONAL_ROLES
from sb3_adversarial.data.names import brief

END_FLAGS = ("terminals", "timeouts", "dones")
FLAGS = (*END_FLAGS, "episode_starts")


def _checked(role: str, values: Nested) -> Nested:
    if isinstance(values, dict) and not role.endswith("observations"):
        raise ValueError(f"{role} is a dict with keys {brief(list(values))}. Give one array, or {role}=[...].")
    if len(set(map(len, leaves(values).values()))) > 1:
        raise ValueError(f"The parts {brief(list(values))} of {role} differ in length. Give one row a step.")
    if role not in ("rewards", *FLAGS, "episode_ids", *OPTIONAL_ROLES):
        return values
    if values.size != len(values):
        raise ValueError(f"{role} must have one value a step, but has shape {values.shape}.")
    return values.reshape(-1)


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

    @classmethod
    def of(
        cls, columns: dict[str, Nested], lengths: dict[str, np.ndarray] | None = None, is_batch: bool = False
    ) -> "Log":
        """:param lengths: Each role's rows in each run. Only with them may there be more observations than steps."""
        columns = {role: _checked(role, values) for role, values in columns.items()}
        observations = columns.pop("observations", ())
        following = columns.pop("next_observations", None)
        if not n_rows(observations):
            raise ValueError("The demonstrations are empty: observations has no rows.")
        if following is not None and row_shapes(following) != row_shapes(observations):
            raise ValueError(
                f"observations have shape {row_shapes(observations)} but next_observations have "
                f"{row_shapes(following)}. They must match."
            )
        obs_lengths = lengths["observations"] if lengths else np.array([n_rows(observations)])
        steps = next((lengths[role] for role in ("actions", *columns) if lengths and role in columns), obs_lengths)
        surplus = obs_lengths - steps
        following = None if surplus.any() else following
        for role, values in (columns | {"next_observations": following}).items():
            found = steps if values is None else lengths[role] if lengths else np.array([n_rows(values)])
            if (wrong := (found != steps) | (found > obs_lengths)).any():
                run = wrong.argmax()
                raise ValueError(
                    f"{f'In episode {run}, ' * is_batch}observations has {obs_lengths[run]} rows but {role} has "
                    f"{found[run]}, for {steps[run]} steps. Give one row a step."
                )
        runs = np.repeat(np.arange(len(steps), dtype=np.int32), steps)
        rows = ranges(np.cumsum(obs_lengths) - obs_lengths, steps)
        finals = np.where(surplus[runs], rows + 1, -1)
        return cls(observations, following, columns, rows, finals, runs, surplus, is_batch)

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

    def with_boolean_flags(self) -> "Log":
        flags = {role: self.columns[role] for role in FLAGS if role in self.columns}
        for role, values in flags.items():
            if values.dtype.kind not in "biuf" or ((values != 0) & (values != 1)).any():
                found = brief(np.unique(values)[:5].tolist())
                raise ValueError(f"{role} must be true/false or 1/0 at each step, but holds {found}.")
        return self.changing(**{role: values.astype(bool) for role, values in flags.items()})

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


def counts_by_one(numbers: np.ndarray) -> bool:
    """Whether step numbers mostly rise by 1, unlike a clock's. Only then does a repeat or a gap mean something."""
    rises = np.diff(numbers.astype(float))[numbers[1:] > numbers.min()]
    return bool((rises == 1).sum() > len(rises) / 2)


def before(starts: np.ndarray) -> np.ndarray:
    """From a mask of first rows, the mask of last rows."""
    return np.append(starts[1:], True)


def first_where(mask: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """For each row, the first row of its stretch at which ``mask`` is set; beyond all rows if there is none."""
    hits = np.where(mask, np.arange(len(mask)), len(mask))
    return np.minimum.reduceat(hits, np.flatnonzero(starts))[np.cumsum(starts) - 1]
