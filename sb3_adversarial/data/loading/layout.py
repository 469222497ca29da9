"""From chosen columns to a log: flat arrays, a batch of episodes, or a vector environment's (time, env, …) arrays."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from sb3_adversarial.core.observations import Nested, leaves, n_rows, take
from sb3_adversarial.data import continuity, storage
from sb3_adversarial.data.episodes import ranges
from sb3_adversarial.data.loading import values
from sb3_adversarial.data.loading.columns import brief
from sb3_adversarial.data.loading.hints import Hints
from sb3_adversarial.data.loading.log import Log
from sb3_adversarial.data.loading.roles import OPTIONAL_ROLES, names_in
from sb3_adversarial.data.loading.selection import Selection
from sb3_adversarial.data.loading.steps import END_FLAGS, FLAGS, as_arrays, flattened, one_a_row

_SCALARS = ("rewards", *FLAGS, "episode_ids", "env_ids", "step_numbers")
_LONGER_THAN_A_VECTOR = 30


def is_batched(selection: Selection) -> bool:
    """Whether the columns have two leading axes, episodes and steps in some order, and not just steps."""
    hints, source = selection.hints, selection.source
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


def _flat_log(selection: Selection) -> tuple[dict[str, Nested], dict[str, np.ndarray]]:
    flat = {}
    for role, choice in selection.chosen.items():
        for name in names_in(choice):
            values.require_unpacked(name, selection.raw[name])
            flat[name] = as_arrays(role, selection.raw[name])
    columns = {role: selection.assemble(role, flat) for role in selection.chosen}
    columns = {role: column for role, column in columns.items() if column is not None}
    return columns, {role: np.array([n_rows(column)]) for role, column in columns.items()}


def _end_to_end(role: str, batch: Any) -> tuple[Nested, np.ndarray]:
    """The items of a batch joined, and the length of each."""
    if isinstance(batch, Mapping):
        parts = {key: _end_to_end(role, part) for key, part in flattened(batch).items()}
        return {key: part for key, (part, _) in parts.items()}, next(iter(parts.values()))[1]
    if hasattr(batch, "shape"):
        batch = as_arrays(role, batch)
        if batch.ndim < 2:
            raise ValueError(f"{role} has shape {batch.shape}, with no axis of episodes. Pass batched=False.")
        return batch.reshape(-1, *batch.shape[2:]), np.full(len(batch), batch.shape[1])
    lengths = []

    def items() -> Iterator[Nested]:
        for item in batch:
            values.require_unpacked(role, item)
            lengths.append(n_rows(arrays := as_arrays(role, item)))
            if not lengths[-1]:
                raise ValueError(f"Episode {len(lengths) - 1} has no {role}. Remove it.")
            yield arrays

    return storage.collect(items(), role), np.array(lengths)


def _is_one_an_episode(selection: Selection, role: str) -> bool:
    shape = selection.shape(role)
    steps = selection.shape("actions") or selection.shape("observations")
    if role == "contexts" and len(shape) > 1:
        return not (selection.source.from_list and shape[1] == steps[1])
    return role not in ("observations", "next_observations", "actions") and len(shape) == 1


def _batched_log(selection: Selection) -> tuple[dict[str, Nested], dict[str, np.ndarray], dict[str, np.ndarray]]:
    """The columns with a row a step, their lengths in each item, and the columns with one value an item."""
    columns = {}
    lengths = {}
    single = {}
    for role, choice in selection.chosen.items():
        if _is_one_an_episode(selection, role):
            flat = {name: as_arrays(role, list(selection.raw[name])) for name in names_in(choice)}
            single[role] = selection.assemble(role, flat)
            continue
        joined = {name: _end_to_end(role, selection.raw[name]) for name in names_in(choice)}
        if (column := selection.assemble(role, {name: flat for name, (flat, _) in joined.items()})) is not None:
            columns[role] = column
            lengths[role] = next(iter(joined.values()))[1]
    count = len(lengths["observations"])
    if len(lengths.get("actions", ())) == count - 1 and len(set(lengths["observations"])) == 1:
        # A rollout keeps one more row of observations than of actions, to estimate the value of what follows.
        fewer = take(columns["observations"], slice(-lengths["observations"][-1]))
        rollout = columns | {"observations": fewer}, lengths | {"observations": lengths["observations"][1:]}
        if _is_time_major(*rollout, selection.hints):
            (columns, lengths) = rollout
            count = count - 1
    for role, found in (lengths | single).items():
        if found is not None and len(found) != count:
            raise ValueError(f"observations has {count} episodes but {role} has {len(found)}.")
    return columns, lengths, {role: found for role, found in single.items() if found is not None}


def _first_axis_foretells(grid: np.ndarray) -> bool:
    """In a fast gait, neighbours in time are far apart, but one still follows from the other."""
    if grid.shape[0] * grid.shape[1] < 20 * (width := grid.shape[2]) or not width:
        return False
    first, second = (
        continuity.unexplained(axis[1:].reshape(-1, width), axis[:-1].reshape(-1, width))
        for axis in (grid, grid.swapaxes(0, 1))
    )
    return second > 0.3 and 1e-6 < first < 0.5 * second  # With nothing left, they are copies of one episode.


def _is_time_major(columns: dict[str, Nested], lengths: dict[str, np.ndarray], hints: Hints) -> bool:
    """Whether the first of two regular axes is time. Observations change little along time, and only along it."""
    count = len(lengths["observations"])
    width = int(lengths["observations"][0])
    is_regular = all((found == width).all() for found in lengths.values())
    if hints.time_major and not is_regular:
        raise ValueError("time_major=True needs the same number of environments in every row of every column.")
    if hints.time_major is not None or hints.batched or not is_regular or count < 5:
        return bool(hints.time_major)
    if width == 1:
        return True
    most = continuity.sample_size(columns["observations"])
    shape = min(count, max(most // width, int(most**0.5))), min(width, max(most // count, int(most**0.5)))
    rows = np.arange(shape[0])[:, None] * width + np.arange(shape[1])
    grid = continuity.features(columns["observations"], rows.ravel())
    grid = grid.reshape(*shape, grid.shape[1])
    first = continuity.roughness(grid)
    second = continuity.roughness(grid.swapaxes(0, 1))
    if second > 0.75 and first < 0.6 * second:
        return True
    ends = np.any([np.zeros(count * width), *(columns[role].ravel() == 1 for role in END_FLAGS if role in columns)], 0)
    ends = ends.reshape(count, width)
    # A batch of episodes ends in its last column, or is padded after its end.
    ends_anywhere = ends[:, :-1].any() and ends.any(axis=1).mean() < 0.75
    if second > 0.6 and count > width and (ends_anywhere or first < 0.8 * second or _first_axis_foretells(grid)):
        raise ValueError(
            f"Cannot tell whether arrays of shape ({count}, {width}, ...) hold {count} episodes, or {count} steps of "
            f"{width} environments. Pass time_major=False for the first, or time_major=True for the second."
        )
    return False


def _checked(columns: dict[str, Nested]) -> dict[str, np.ndarray]:
    for role, column in columns.items():
        if isinstance(column, dict):
            raise ValueError(
                f"{role} must be one array, but is a dict with keys {brief(list(column))}. Pick or join some with "
                f"the hint {role}=[...]."
            )
    columns = {role: found for role, found in columns.items() if role not in OPTIONAL_ROLES or found.size == len(found)}
    return {role: one_a_row(role, column) if role in _SCALARS else column for role, column in columns.items()}


def _log(columns: dict[str, Nested], lengths: dict[str, np.ndarray], is_batch: bool) -> Log:
    """Where a run has more observations than steps, each is taken to follow its step until episodes are known."""
    observations = columns.pop("observations")
    following = columns.pop("next_observations", None)
    obs_lengths = lengths["observations"]
    columns = _checked(columns)
    steps = next((lengths[role] for role in ("actions", *columns) if role in columns), obs_lengths)
    if not obs_lengths.all():
        raise ValueError("The demonstrations are empty: observations has no rows.")
    has_finals = (obs_lengths > steps).any()
    for role in (*columns, *(() if following is None or has_finals else ("next_observations",))):
        if (wrong := (lengths[role] != steps) | (steps > obs_lengths) | (steps == 0)).any():
            run = wrong.argmax()
            raise ValueError(
                f"{f'In episode {run}, ' * is_batch}observations has {obs_lengths[run]} rows but {role} has "
                f"{lengths[role][run]}. Give one row a step."
            )
    runs = np.repeat(np.arange(len(steps), dtype=np.int32), steps)
    rows = ranges(np.cumsum(obs_lengths) - obs_lengths, steps) if has_finals else np.arange(len(runs))
    finals = np.where((obs_lengths > steps)[runs], rows + 1, -1) if has_finals else np.broadcast_to(-1, len(runs))
    return Log(
        observations, None if has_finals else following, columns, rows, finals, runs, obs_lengths - steps, is_batch
    )


def _with_single_values(log: Log, single: dict[str, np.ndarray]) -> Log:
    """Cut padded episodes to their lengths, and spread what was given once an episode over its steps."""
    if (given := single.pop("episode_lengths", None)) is not None:
        widths = np.bincount(log.runs)
        if (given > widths + (log.finals[0] >= 0)).any() or (given < 0).any():
            raise ValueError(f"The episode lengths go up to {given.max()}, but there are only {widths.max()} steps.")
        log = log.keep(np.arange(len(log)) - (np.cumsum(widths) - widths)[log.runs] < given[log.runs])
    is_last = np.append(log.run_starts()[1:], True)
    flags = {role: single[role][log.runs] * is_last for role in END_FLAGS if role in single}
    return log.changing(**flags, **{role: single[role][log.runs] for role in single.keys() & {"contexts"}})


def _lengths_of_mask(valid: Any, widths: np.ndarray) -> dict[str, np.ndarray]:
    """A mask of padding is ones and then zeros. One that is 0 only at each end, or anywhere else, is something else."""
    if not isinstance(valid, np.ndarray) or valid.size != len(valid) or len(set(widths)) > 1:
        return {}
    mask = valid.reshape(len(widths), -1)
    counts = (mask == 1).sum(axis=1)
    is_padding = np.array_equal(mask, np.arange(widths[0]) < counts[:, None]) and counts.min() < widths[0] - 1
    return {"episode_lengths": counts} if is_padding else {}


def as_log(selection: Selection) -> tuple[Log, Any]:
    """The log, and the lengths of its episodes if a flat source lists them."""
    hints = selection.hints
    if not is_batched(selection):
        columns, lengths = _flat_log(selection)
        columns.pop("valid_steps", None)
        listed = columns.pop("episode_lengths", None)
        ends = columns.pop("episode_ends", None)
        if ends is not None and ends.max(initial=0) <= 1:
            columns["dones"] = ends
            lengths["dones"] = lengths["episode_ends"]
        elif ends is not None:
            listed = np.diff(ends.ravel(), prepend=0)
        return _log(columns, lengths, is_batch=False), listed
    source = selection.source
    selection.source = replace(source, batched=True, row_numbers=None)
    columns, lengths, single = _batched_log(selection)
    if (valid := columns.pop("valid_steps", None)) is not None:
        single = _lengths_of_mask(valid, lengths.pop("valid_steps")) | single
    single.pop("valid_steps", None)
    may_be_vector = hints.time_major or not (source.batched or "episode_lengths" in single)
    if may_be_vector and _is_time_major(columns, lengths, hints):
        count = len(lengths["observations"])
        width = int(lengths["observations"][0])
        log = _log(columns, lengths, is_batch=False)
        order = np.arange(len(log)).reshape(count, width).T.ravel()
        note = f"The first axis was read as time and the second as {width} environments. If not, pass time_major=False."
        log = log.keep(order, *[note] * (hints.time_major is None))
        return replace(log, runs=np.repeat(np.arange(width), count), is_vector=True), None
    if np.ndim(hints.episode_length) == 1 and len(hints.episode_length) == len(lengths["observations"]):
        single["episode_lengths"] = np.asarray(hints.episode_length)
    log = _with_single_values(_log(columns, lengths, is_batch=True), single)
    if source.batched is None and hints.batched is None:
        log = log.changing("The first axis was read as episodes and the second as steps. If not, pass batched=False.")
    return log, None
