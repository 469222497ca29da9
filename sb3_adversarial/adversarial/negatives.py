"""The policy's half of the discriminator's batches."""

from dataclasses import replace
from typing import TypedDict

import numpy as np

from sb3_adversarial.adversarial.segments import segment_rows
from sb3_adversarial.core.observations import Nested, Obs, leaves, map_obs, put, take
from sb3_adversarial.core.transitions import Transitions
from sb3_adversarial.sb3.learners.base import Rollout
from sb3_adversarial.sb3.learners.replay import ReplayReader, ReplayWindow

#: Past rollouts are forgotten early if they would take more than this. The newest one is always kept.
MAX_HISTORY_BYTES = 2**29
_COLUMNS = ("obs", "actions", "next_obs", "terminated", "action_masks", "episode_steps")


class HistoryData(TypedDict):
    columns: dict[str, Obs]  # Those of _COLUMNS that there are, and "episode_ids"; oldest row first.
    running_ids: np.ndarray
    next_id: int


class RolloutHistory:
    """The newest rollout and those before it, in a ring.

    :param n_past: How many rollouts to keep besides the newest.
    """

    def __init__(self, n_past: int):
        self.n_past = n_past
        self.n_newest = 0
        self._columns: dict[str, Nested] = {}
        self._capacity = self._size = self._end = 0
        self._running_ids = np.zeros(0, np.int64)
        self._next_id = 0

    def __len__(self) -> int:
        return self._size

    def add(self, rollout: Transitions, episode_starts: np.ndarray) -> None:
        columns = {name: column for name in _COLUMNS if (column := getattr(rollout, name)) is not None}
        columns["episode_ids"] = self._number_episodes(episode_starts)
        if self._columns and "episode_steps" in columns:  # Older files lack it, and 0 reads them as before.
            self._columns.setdefault("episode_steps", np.zeros(self._capacity, np.int64))
        n_bytes = sum(part.nbytes for column in columns.values() for part in leaves(column).values())
        capacity = len(rollout) * max(min(self.n_past + 1, MAX_HISTORY_BYTES // n_bytes), 1)
        if capacity != self._capacity or columns.keys() != self._columns.keys():
            kept = self._chronological() if columns.keys() == self._columns.keys() else None
            self._allocate(columns, capacity)
            if kept:
                self._append({name: take(column, slice(-capacity, None)) for name, column in kept.items()})
        self._append(columns)
        self.n_newest = len(rollout)

    def take(self, rows: np.ndarray) -> Transitions:
        positions = self._positions(rows)
        columns: dict[str, Nested] = dict.fromkeys(_COLUMNS) | self._columns
        return Transitions(**{name: take(columns[name], positions) for name in _COLUMNS})

    def segment_rows(self, rows: np.ndarray, length: int) -> np.ndarray:
        return segment_rows(self.episode_ids, rows, length)

    def termination_rate(self, n_last: int) -> float:
        flags = self._columns["terminated"]
        start = self._end - n_last
        wrapped = np.count_nonzero(flags[start:]) if start < 0 else 0
        return (np.count_nonzero(flags[max(start, 0) : self._end]) + wrapped) / n_last

    @property
    def episode_ids(self) -> np.ndarray:
        return self._columns["episode_ids"][self._positions(np.arange(self._size))]

    def to_data(self) -> HistoryData:
        return {"columns": self._chronological(), "running_ids": self._running_ids, "next_id": self._next_id}

    def restore(self, state: HistoryData) -> None:
        self._running_ids = state["running_ids"]
        self._next_id = state["next_id"]
        if state["columns"]:
            self._allocate(state["columns"], len(state["columns"]["terminated"]))
            self._append(state["columns"])

    def _positions(self, rows: np.ndarray) -> np.ndarray:
        return (rows + self._end - self._size) % max(self._capacity, 1)

    def _chronological(self) -> dict[str, Obs]:
        positions = self._positions(np.arange(self._size))
        return {name: take(column, positions) for name, column in self._columns.items()}

    def _allocate(self, like: dict[str, Obs], capacity: int) -> None:
        def empty(part: np.ndarray) -> np.ndarray:
            return np.empty((capacity, *part.shape[1:]), part.dtype)

        self._columns = {name: map_obs(empty, column) for name, column in like.items()}
        self._capacity = capacity
        self._size = 0
        self._end = 0

    def _append(self, columns: dict[str, Obs]) -> None:
        count = len(columns["terminated"])
        positions = (self._end + np.arange(count)) % self._capacity
        for name, column in columns.items():
            put(self._columns[name], positions, column)
        self._end = (self._end + count) % self._capacity
        self._size = min(self._size + count, self._capacity)

    def _number_episodes(self, episode_starts: np.ndarray) -> np.ndarray:
        starts = episode_starts.astype(bool)
        if len(self._running_ids) != starts.shape[1]:
            starts[0] = True
            self._running_ids = np.zeros(starts.shape[1], np.int64)
        new_ids = np.where(starts, self._next_id + np.cumsum(starts).reshape(starts.shape), self._running_ids)
        ids = np.maximum.accumulate(new_ids, axis=0)
        self._running_ids = ids[-1]
        self._next_id = self._next_id + int(starts.sum())
        return ids.ravel()


class Negatives:
    """The policy's recent steps: on-policy from ``history``, off-policy from the last ``window`` of the buffer.

    :param n_newest: Off-policy: how many steps a round adds.
    """

    def __init__(self, history: RolloutHistory, with_next_obs: bool, n_newest: int, window: int | None):
        self._history = history
        self._with_next_obs = with_next_obs
        self._n_newest = n_newest
        self._window = window
        self.steps: RolloutHistory | ReplayWindow = history

    def add(self, new: Rollout | ReplayReader) -> None:
        if isinstance(new, ReplayReader):
            self.steps = ReplayWindow(new, self._n_newest, self._window, self._with_next_obs)
        else:
            self._history.add(
                new.steps if self._with_next_obs else replace(new.steps, next_obs=None), new.episode_starts
            )

    def newest_rows(self) -> np.ndarray:
        return np.arange(len(self.steps) - self.steps.n_newest, len(self.steps))

    def draw_rows(self, rng: np.random.Generator, n_batches: int, batch_size: int, length: int = 1) -> np.ndarray:
        """Batches of ``batch_size`` segments of ``length`` steps. Half come from the newest, and half from all."""
        # A batch may hold a single segment, so segments take turns across batches.
        turns = np.arange(n_batches * batch_size) if length > 1 else np.tile(np.arange(batch_size), n_batches)
        rows = rng.integers(np.where(turns % 2 == 0, len(self.steps) - self.steps.n_newest, 0), len(self.steps))
        return self.steps.segment_rows(rows, length) if length > 1 else rows

    @property
    def termination_rate(self) -> float:
        """The share of terminations that ``draw_rows`` gives on average."""
        return sum(map(self.steps.termination_rate, (self.steps.n_newest, len(self.steps)))) / 2
