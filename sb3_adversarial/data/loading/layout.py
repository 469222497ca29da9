"""From chosen columns to a log: flat arrays, a batch of episodes, or a vector environment's (time, env, …) arrays."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from sb3_adversarial.core.observations import Nested, Obs, leaves, n_rows, take
from sb3_adversarial.data import continuity, storage
from sb3_adversarial.data.episodes import ranges
from sb3_adversarial.data.loading import values
from sb3_adversarial.data.loading.hints import Hints
from sb3_adversarial.data.loading.log import Log, before
from sb3_adversarial.data.loading.roles import OPTIONAL_ROLES, names_in
from sb3_adversarial.data.loading.selection import Selection
from sb3_adversarial.data.names import brief
from sb3_adversarial.data.steps import END_FLAGS, FLAGS, as_arrays, flattened, one_a_row

_SCALARS = ("rewards", *FLAGS, "episode_ids", *OPTIONAL_ROLES)
_LONGER_THAN_A_VECTOR = 30
#: An ``order_score`` above the first may be more than chance, and above the second it is.
_SUGGESTIVE = 3
_DECISIVE = 5


def is_batched(selection: Selection) -> bool:
    """Whether the columns have two leading axes, episodes and steps in some order, and not just steps."""
    hints = selection.hints
    source = selection.source
    if hints.time_major or hints.batched is not None or source.batched is not None:
        return bool(hints.time_major or (source.batched if hints.batched is None else hints.batched))
    first = selection.shape("observations")[1:]
    actions = selection.shape("actions")[1:]
    if not first or not selection.shape("observations")[0]:
        return False
    matches_actions = actions[:1] in ((first[0],), (first[0] - 1,))
    if matches_actions and selection.is_ragged("observations") and selection.is_ragged("actions"):
        return True
    for role in ("rewards", *FLAGS, "episode_ids"):
        # An item that is an episode may have one id, or one flag for how it ended.
        is_an_items_own = source.from_list and matches_actions and role != "rewards"
        if (shape := selection.shape(role)) and not (is_an_items_own and len(shape) == 1):
            return math.prod(shape[1:]) > 1 or selection.is_ragged(role)
    item = next(iter(leaves(as_arrays("observations", selection.first_column("observations")[:1])).values()))
    if len(first) == 1:
        # Episodes of single numbers, or steps whose action is as long as their observation?
        is_episode = item.dtype.kind != "f" or first[0] > _LONGER_THAN_A_VECTOR
        return source.from_list and matches_actions and first[0] > 2 and is_episode
    if selection.shape("actions"):
        return matches_actions and first[0] > 2
    return len(first) == 2 and item.dtype != np.uint8


def _end_to_end(role: str, batch: Nested) -> tuple[Obs, np.ndarray]:
    """The items of a batch joined, and the length of each."""
    if isinstance(batch, Mapping):
        parts = {key: _end_to_end(role, part) for key, part in flattened(batch).items()}
        return flattened({key: part for key, (part, _) in parts.items()}), next(iter(parts.values()))[1]
    if hasattr(batch, "shape"):
        batch = as_arrays(role, batch)
        if batch.ndim < 2:
            raise ValueError(f"{role} has shape {batch.shape}, with no axis of episodes. Pass batched=False.")
        return batch.reshape(-1, *batch.shape[2:]), np.full(len(batch), batch.shape[1])
    lengths = []

    def items() -> Iterator[Obs]:
        for item in batch:
            values.require_unpacked(role, item)
            lengths.append(n_rows(arrays := as_arrays(role, item)))
            if not lengths[-1]:
                raise ValueError(f"The {role} are empty{f' in episode {len(lengths) - 1}' * (len(batch) > 1)}.")
            yield arrays

    return storage.collect(items(), role), np.array(lengths)


class _Arrays:
    """The values of each role. A flat source counts as a batch of one item.

    ``columns`` have a row a step, ``lengths`` their rows in each item, and ``per_item`` one value an item.
    """

    def __init__(self, selection: Selection, is_batch: bool):
        self.columns: dict[str, Nested] = {}
        self.lengths: dict[str, np.ndarray] = {}
        self.per_item: dict[str, np.ndarray] = {}
        for role, choice in selection.chosen.items():
            is_per_item = is_batch and _is_one_an_episode(selection, role)
            raw = {name: selection.raw[name] for name in names_in(choice)}
            batches = raw if is_batch and not is_per_item else {name: [part] for name, part in raw.items()}
            joined = {name: _end_to_end(role, batch) for name, batch in batches.items()}
            column = selection.assemble(role, {name: flat for name, (flat, _) in joined.items()})
            if column is not None and is_per_item:
                self.per_item[role] = column
            elif column is not None:
                self.columns[role] = column
                self.lengths[role] = next(iter(joined.values()))[1]

    def is_time_major(self, hints: Hints) -> bool:
        """Whether the first of two regular axes is time. Rows have an order along time, and only along it."""
        count = min(map(len, self.lengths.values()))
        width = int(self.lengths["observations"][0])
        is_regular = all((found == width).all() for found in self.lengths.values())
        if hints.time_major and not is_regular:
            raise ValueError("time_major=True needs the same number of environments in every row of every column.")
        if hints.time_major is not None or hints.batched or not is_regular or count < 5:
            return bool(hints.time_major)
        for role, change in (("step_numbers", 1), ("episode_ids", 0)):
            if width > 1 and (marks := self.columns.get(role)) is not None and marks.size == count * width:
                down, across = ((np.diff(marks.reshape(count, width), axis=axis) == change).mean() for axis in (0, 1))
                if abs(down - across) > 0.2:
                    return down > across
        most = min(continuity.sample_size(self.columns["observations"]), 2500)
        side = math.isqrt(most)
        rows = np.arange(count * width).reshape(count, width)[: max(most // width, side), : max(most // count, side)]
        grid = continuity.features(self.columns["observations"], rows.ravel(), one_hot=True)
        grid = grid.reshape(*rows.shape, grid.shape[1])
        first = continuity.order_score(grid)
        if continuity.order_score(grid.swapaxes(0, 1)) > _DECISIVE:
            return False
        ends = np.any([self.columns[role].reshape(count, -1) == 1 for role in END_FLAGS if role in self.columns], 0)
        # An episode has one end: in the last column, or before its padding.
        ends_twice = ends.any() and ((ends[:, 1:] & ~ends[:, :-1]).sum(axis=1) + ends[:, 0] > 1).any()
        ends_anywhere = ends.any() and count > width and ends[:, :-1].any() and ends.any(axis=1).mean() < 0.75
        if width > 1 and first <= _DECISIVE and (first > _SUGGESTIVE or ends_twice or ends_anywhere):
            raise ValueError(
                f"Cannot tell whether arrays of shape ({count}, {width}, ...) hold {count} episodes, or {count} steps "
                f"of {width} environments. Pass time_major=False for the first, or time_major=True for the second."
            )
        return width == 1 or first > _DECISIVE

    def log(self, is_batch: bool) -> Log:
        """Where a run has more observations than steps, each is taken to follow its step until episodes are known."""
        columns = dict(self.columns)
        observations = columns.pop("observations")
        following = columns.pop("next_observations", None)
        obs_lengths = self.lengths["observations"]
        for role, column in list(columns.items()):
            if isinstance(column, dict):
                raise ValueError(f"{role} is a dict with keys {brief(list(column))}. Pick some with {role}=[...].")
            if role in OPTIONAL_ROLES and column.size != len(column):
                del columns[role]
            elif role in _SCALARS:
                columns[role] = one_a_row(role, column)
        for role, found in (self.lengths | self.per_item).items():
            if len(found) != len(obs_lengths):
                raise ValueError(f"observations has {len(obs_lengths)} episodes but {role} has {len(found)}.")
        steps = next((self.lengths[role] for role in ("actions", *columns) if role in columns), obs_lengths)
        surplus = obs_lengths - steps
        following = None if surplus.any() else following
        for role in (*columns, *(() if following is None else ("next_observations",))):
            if (wrong := (self.lengths[role] != steps) | (surplus < 0)).any():
                run = wrong.argmax()
                raise ValueError(
                    f"{f'In episode {run}, ' * is_batch}observations has {obs_lengths[run]} rows but {role} has "
                    f"{self.lengths[role][run]}. Give one row a step."
                )
        runs = np.repeat(np.arange(len(steps), dtype=np.int32), steps)
        rows = ranges(np.cumsum(obs_lengths) - obs_lengths, steps) if surplus.any() else np.arange(len(runs))
        finals = np.where((surplus > 0)[runs], rows + 1, -1) if surplus.any() else np.broadcast_to(-1, len(runs))
        return Log(observations, following, columns, rows, finals, runs, surplus, is_batch)


def _is_one_an_episode(selection: Selection, role: str) -> bool:
    shape = selection.shape(role)
    steps = selection.shape("actions") or selection.shape("observations")
    if role == "contexts" and len(shape) > 1:
        return not (selection.source.from_list and shape[1] == steps[1])
    return role not in ("observations", "next_observations", "actions") and len(shape) == 1


def _flat_log(arrays: _Arrays, hints: Hints) -> tuple[Log, set[str]]:
    listed = {
        role: arrays.columns.pop(role).ravel() for role in arrays.columns.keys() & {"episode_lengths", "episode_ends"}
    }
    lengths = listed.get("episode_lengths")
    if "episode_ends" in listed and listed["episode_ends"].max() <= 1:
        arrays.columns["dones"] = listed["episode_ends"]
        arrays.lengths["dones"] = arrays.lengths["episode_ends"]
    elif "episode_ends" in listed:
        lengths = np.diff(listed["episode_ends"], prepend=0)
    log = arrays.log(is_batch=False).changing(valid_steps=None)
    if lengths is not None and hints.episode_length is None:
        log = log.changing(episode_starts=replace(hints, episode_length=lengths).episode_starts(len(log)))
    return log, set(listed)


def _vector_log(arrays: _Arrays, hints: Hints) -> tuple[Log, set[str]]:
    count = min(map(len, arrays.lengths.values()))
    width = int(arrays.lengths["observations"][0])
    if len(arrays.lengths["observations"]) == count + 1:
        # A rollout keeps one more row of observations than of actions, to estimate the value of what follows.
        arrays.columns["observations"] = take(arrays.columns["observations"], slice(-width))
        arrays.lengths["observations"] = arrays.lengths["observations"][1:]
    log = arrays.log(is_batch=False).changing(valid_steps=None)
    note = f"The first axis was read as time and the second as {width} environments. If not, pass time_major=False."
    log = log.keep(np.arange(len(log)).reshape(count, width).T.ravel(), *[note] * (hints.time_major is None))
    return replace(log, runs=np.repeat(np.arange(width), count), is_vector=True), set()


def _batch_log(arrays: _Arrays, lengths: np.ndarray | None) -> Log:
    """Cut padded episodes to their lengths, and spread what was given once an episode over its steps."""
    log = arrays.log(is_batch=True).changing(valid_steps=None)
    if lengths is not None:
        widths = np.bincount(log.runs)
        if (lengths > widths + (log.finals[0] >= 0)).any() or (lengths < 0).any():
            raise ValueError(f"The episode lengths go up to {lengths.max()}, but there are only {widths.max()} steps.")
        log = log.keep(np.arange(len(log)) - (np.cumsum(widths) - widths)[log.runs] < lengths[log.runs])
    spread = {role: values[log.runs] for role, values in arrays.per_item.items()}
    flags = {role: spread[role] * before(log.run_starts()) for role in spread.keys() & END_FLAGS}
    return log.changing(**flags, **{role: spread[role] for role in spread.keys() & {"contexts", "successes"}})


def _lengths_of_mask(arrays: _Arrays) -> np.ndarray | None:
    """A mask of padding is ones and then zeros. One that is 0 only at each end, or anywhere else, is something else."""
    valid = arrays.columns.get("valid_steps")
    if not isinstance(valid, np.ndarray) or valid.size != len(valid) or np.ptp(widths := arrays.lengths["valid_steps"]):
        return None
    mask = valid.reshape(len(widths), -1)
    counts = (mask == 1).sum(axis=1)
    is_padding = np.array_equal(mask, np.arange(widths[0]) < counts[:, None]) and counts.min() < widths[0] - 1
    return counts if is_padding else None


def as_log(selection: Selection) -> tuple[Log, set[str]]:
    """The log, and the roles that gave the lengths of its episodes."""
    hints = selection.hints
    source = selection.source
    if not is_batched(selection):
        return _flat_log(_Arrays(selection, is_batch=False), hints)
    selection.source = replace(source, batched=True, row_numbers=None)
    arrays = _Arrays(selection, is_batch=True)
    given = {"valid_steps": _lengths_of_mask(arrays), "episode_lengths": arrays.per_item.get("episode_lengths")}
    if np.shape(hints.episode_length) == arrays.lengths["observations"].shape:
        given["episode_lengths"] = np.asarray(hints.episode_length)
    lengths = {role: found for role, found in given.items() if found is not None}
    if (hints.time_major or not (source.batched or lengths)) and arrays.is_time_major(hints):
        return _vector_log(arrays, hints)
    log = _batch_log(arrays, lengths.get("episode_lengths", lengths.get("valid_steps")))
    if source.batched is None and hints.batched is None:
        log = log.changing("The first axis was read as episodes and the second as steps. If not, pass batched=False.")
    return log, set(lengths)
