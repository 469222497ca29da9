"""How demonstrations are held: whole episodes, end to end in flat arrays."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from sb3_adversarial.core.observations import Obs, Rows, leaves, n_rows, row_shapes, take
from sb3_adversarial.data import storage
from sb3_adversarial.data.names import Names, column_order

STEP_COLUMNS = ("actions", "rewards", "action_masks", "used")
EPISODE_COLUMNS = ("lengths", "has_final", "terminated", "inferred", "contexts", "successes")
NAMED_COLUMNS = {"observations": "observation_names", "actions": "action_names"}


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """``arange(start, start + length)`` for each pair, joined."""
    return np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())


def require_finite(name: str, values: Obs) -> None:
    for key, part in leaves(values).items():
        label = f"{name}[{key!r}]" if key else name
        if part.dtype.kind not in "biuf":
            raise ValueError(f"The {label} must be numbers, in rows of one shape, but have dtype {part.dtype}.")
        for piece in storage.pieces(part, len(part)) if part.dtype.kind == "f" else ():
            if not np.isfinite(part[piece]).all():
                row = piece.start + np.argwhere(~np.isfinite(part[piece]))[0][0]
                raise ValueError(
                    f"The {label} hold NaN or infinity, first in row {row}. Repair or remove that episode."
                )


def as_contexts(contexts: object) -> np.ndarray:
    array = np.asarray(contexts)
    are_labels = array.ndim == 1 and array.dtype.kind in "biufU"
    are_vectors = array.ndim == 2 and array.dtype.kind in "biuf"
    if not (are_labels or are_vectors) or not array.size or (array.dtype.kind == "f" and not np.isfinite(array).all()):
        raise ValueError(f"contexts must be labels, or finite vectors of one length, not {contexts!r:.200}.")
    return array


@dataclass(frozen=True, eq=False)
class Episodes:
    """An episode of T steps has T + 1 observations, or T where the last was not recorded.

    :param lengths: The steps of each episode.
    :param has_final: Whether the observation after its last step is there.
    :param terminated: Whether it ended the task, and was not timed out or cut off.
    :param inferred: Whether ``terminated`` is a guess from its length, which a time limit may yet correct.
    :param settled: Whether that guess has been made. It must not be made again on a subset of the episodes.
    :param used: The steps to train on, after subsampling and without those before a gap; ``None`` for all.
    :param successes: Whether it achieved the task; ``None`` if that was not recorded.
    :param marked: False where the source does not say where episodes end, so that no row has a known successor.
    :param notes: What was inferred, for the user to read.
    :param observation_names: A name for each number in a flat observation, where the source's columns had names.
    :param action_names: The same for an action.
    """

    observations: Obs
    lengths: np.ndarray
    has_final: np.ndarray
    terminated: np.ndarray
    inferred: np.ndarray
    actions: Any = None
    rewards: Any = None
    action_masks: Any = None
    used: Any = None
    contexts: Any = None
    marked: bool = True
    settled: bool = False
    notes: tuple[str, ...] = ()
    observation_names: Names = None
    action_names: Names = None
    successes: Any = None

    def __post_init__(self) -> None:
        if len(self.lengths) == 0 or (self.lengths <= 0).any():
            raise ValueError("The demonstrations are empty, or hold an empty episode. Each needs at least one step.")
        expected = {"observations": self.n_steps + int(self.has_final.sum())}
        expected |= dict.fromkeys(STEP_COLUMNS, self.n_steps) | dict.fromkeys(EPISODE_COLUMNS, len(self.lengths))
        for name, rows in expected.items():
            for part in leaves(getattr(self, name)).values():
                if part is not None and len(part) != rows:
                    raise ValueError(
                        f"{len(self.lengths)} episodes with {self.n_steps} steps in all need {rows} rows of {name}, "
                        f"but there are {len(part)}."
                    )

    @property
    def n_steps(self) -> int:
        return int(self.lengths.sum())

    @property
    def first_steps(self) -> np.ndarray:
        return np.cumsum(self.lengths) - self.lengths

    @property
    def last_steps(self) -> np.ndarray:
        return np.cumsum(self.lengths) - 1

    @property
    def obs_lengths(self) -> np.ndarray:
        return self.lengths + self.has_final

    @property
    def first_obs_rows(self) -> np.ndarray:
        return np.cumsum(self.obs_lengths) - self.obs_lengths

    def obs_rows(self) -> np.ndarray:
        """For each step, the row of its observation. Its successor, if known, is the next row."""
        return ranges(self.first_obs_rows, self.lengths)

    def at_last_steps(self, flags: np.ndarray) -> np.ndarray:
        """Spread one flag an episode over the steps: set at its last step only."""
        spread = np.zeros(self.n_steps, bool)
        spread[self.last_steps] = flags
        return spread

    def used_steps(self) -> np.ndarray:
        return np.ones(self.n_steps, bool) if self.used is None else self.used

    def has_next(self) -> np.ndarray:
        return ~self.at_last_steps(~self.has_final) & self.marked

    def checked(self) -> "Episodes":
        for name in ("observations", "actions", "rewards"):
            if getattr(self, name) is not None:
                require_finite(name, getattr(self, name))
        return self

    def noting(self, *notes: str) -> "Episodes":
        return replace(self, notes=(*self.notes, *notes))

    def require_marked(self, purpose: str) -> None:
        if not self.marked:
            raise ValueError(
                f"{purpose} needs to know where episodes end, and these demonstrations do not say. Give "
                "Demonstrations.load a hint such as episode_length=200 or episode_ids='episode', or give "
                "from_arrays episode_starts, terminals, timeouts or next_observations."
            )

    def select(self, episodes: Rows) -> "Episodes":
        return self.excerpt(episodes, self.lengths[episodes], self.has_final[episodes])

    def excerpt(self, episodes: Rows, lengths: np.ndarray, has_final: np.ndarray, shift: int = 0) -> "Episodes":
        """The first ``lengths`` steps of some episodes, where each step stands ``shift`` rows after its observation."""
        obs_rows = ranges(self.first_obs_rows[episodes] + max(-shift, 0), lengths + has_final)
        steps = ranges(self.first_steps[episodes] + max(shift, 0), lengths)
        columns = {name: take(getattr(self, name), steps) for name in STEP_COLUMNS}
        columns |= {name: take(getattr(self, name), episodes) for name in EPISODE_COLUMNS}
        columns |= {"lengths": lengths, "has_final": has_final}
        return replace(self, observations=storage.gather(self.observations, obs_rows), **columns)

    def up_to(self, most_steps: np.ndarray | int) -> "Episodes":
        lengths = np.minimum(self.lengths, most_steps)
        return self.excerpt(slice(None), lengths, self.obs_lengths > lengths)

    def without_finals(self, episodes: np.ndarray) -> "Episodes":
        """:param episodes: A mask of those whose final observation is to go."""
        return self.excerpt(slice(None), self.lengths, self.has_final & ~episodes)

    def coinciding_ends(self) -> np.ndarray:
        """The episodes whose final observation is the next one's first, as when it was taken after the reset."""
        # Discrete observations repeat by chance, and so do those of a system at rest.
        can_tell = any(part.dtype.kind == "f" or part.ndim > 3 for part in leaves(self.observations).values())
        finals = self.first_obs_rows[1:] - 1
        meets, rests = (storage.equal_rows(self.observations, finals, self.observations, finals + k) for k in (1, -1))
        return np.append(meets & ~rests, False) & self.has_final & can_tell


def _in_column_order(part: Episodes, first: Episodes) -> Episodes:
    for role, attribute in NAMED_COLUMNS.items():
        names = getattr(part, attribute)
        wanted = getattr(first, attribute)
        if names and wanted and (order := column_order(names, wanted)):
            reordered = storage.converted(getattr(part, role), partial(np.take, indices=order, axis=1))
            part = replace(part, **{role: reordered, attribute: wanted})
    return part


def _require_joinable(part: Episodes, first: Episodes, number: int) -> None:
    for name in ("actions", "contexts"):
        expected = row_shapes(getattr(first, name))
        found = row_shapes(getattr(part, name))
        if expected != found:
            raise ValueError(f"Cannot join: {name} have shape {expected} in part 0 but {found} in part {number}.")
    if part.marked != first.marked:
        part.require_marked(f"Joining part {number} with marked episodes")
        first.require_marked("Joining part 0 with marked episodes")


def join_episodes(parts: Iterable[Episodes]) -> Episodes:
    """Columns with names are matched by name. Given an iterator, it holds one part's observations at a time."""
    rests: list[Episodes] = []

    def observations() -> Iterator[Obs]:
        for number, part in enumerate(parts):
            if rests:
                _require_joinable(part, rests[0], number)
                part = _in_column_order(part, rests[0])
            rests.append(replace(part, observations={}))
            yield part.observations

    columns = {"observations": storage.collect(observations())}
    if not rests:
        raise ValueError("The demonstrations are empty: there are no episodes.")
    if len(rests) == 1:
        return replace(rests[0], **columns)
    notes = [note for part in rests for note in part.notes]
    for name in (*STEP_COLUMNS, *EPISODE_COLUMNS):
        values = [getattr(part, name) for part in rests]
        present = sum(value is not None for value in values)
        if name == "used" and present:
            columns[name] = np.concatenate([part.used_steps() for part in rests])
        elif present == len(rests):
            columns[name] = np.concatenate(values)
        else:
            columns[name] = None
            notes += [f"Only some parts have {name}, so they were left out."] if present else []
    settled = all(part.settled or not part.inferred.any() for part in rests)
    return replace(rests[0], **columns, settled=settled, notes=tuple(dict.fromkeys(notes)))


def one_episode(observations: Obs, terminated: bool | None, **columns: Any) -> Episodes:
    """An episode from its own arrays, with or without the final observation.

    :param terminated: ``None`` if the source cannot tell a termination from a time-out.
    :param columns: Any of ``actions``, ``rewards`` and ``action_masks``.
    """
    rows = n_rows(observations)
    steps = next((len(column) for column in columns.values() if column is not None), max(rows - 1, 1))
    if rows not in (steps, steps + 1):
        raise ValueError(f"An episode of {steps} steps needs {steps + 1} (or {steps}) observations, not {rows}.")
    flags = [np.array([flag]) for flag in (rows > steps, bool(terminated), terminated is None)]
    return Episodes(observations, np.array([steps]), flags[0], flags[1], flags[2], **columns)
