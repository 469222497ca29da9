"""From chosen columns to a log: flat arrays, a batch of episodes, or a vector environment's (time, env, …) arrays."""

import math
from collections.abc import Iterator, Mapping
from contextlib import nullcontext, suppress
from dataclasses import replace

import numpy as np

from sb3_adversarial.core.observations import Nested, Obs, leaves, n_rows, take
from sb3_adversarial.data import continuity, storage
from sb3_adversarial.data.loading import values
from sb3_adversarial.data.loading.arrays import as_arrays, flattened, leading_shape
from sb3_adversarial.data.loading.columns import Columns
from sb3_adversarial.data.loading.hints import Hints, starts_by
from sb3_adversarial.data.loading.log import END_FLAGS, FLAGS, Log, before
from sb3_adversarial.data.loading.padding import drop_padding, may_be_padding
from sb3_adversarial.data.loading.roles import OPTIONAL_ROLES, Choice, names_in
from sb3_adversarial.data.names import Names

_LONGER_THAN_A_VECTOR = 30
#: An ``order_score`` above the first may be more than chance, and above the second it is.
_SUGGESTIVE = 3
_DECISIVE = 5


def _simplest(source: Columns, choice: Choice | None) -> Nested:
    """Of the chosen columns and their parts, one with the fewest axes."""
    parts = flattened({name: source[name] for name in names_in(choice or [])})
    return min(parts.values(), key=lambda part: len(leading_shape(part)), default=None)


def _is_ragged(column: object) -> bool:
    return isinstance(column, list | tuple) and len({leading_shape(item)[:1] for item in column[:100]}) > 1


def is_batched(source: Columns, chosen: dict[str, Choice], hints: Hints) -> bool:
    """Whether the columns have two leading axes, episodes and steps in some order, and not just steps."""
    if hints.time_major or hints.batched is not None or source.batched is not None:
        return bool(hints.time_major or (source.batched if hints.batched is None else hints.batched))
    observations, actions = (_simplest(source, chosen.get(role)) for role in ("observations", "actions"))
    if not (first := leading_shape(observations)[1:]) or not len(observations):
        return False
    matches_actions = leading_shape(actions)[1:2] in ((first[0],), (first[0] - 1,))
    if matches_actions and _is_ragged(observations) and _is_ragged(actions):
        return True
    for role in ("rewards", *FLAGS, "episode_ids"):
        shape = leading_shape(column := _simplest(source, chosen.get(role)))
        # An item that is an episode may have one id, or one flag for how it ended.
        if shape and not (source.from_list and matches_actions and role != "rewards" and len(shape) == 1):
            return math.prod(shape[1:]) > 1 or _is_ragged(column)
    item = next(iter(leaves(as_arrays("observations", observations[:1])).values()))
    if len(first) == 1:
        # Episodes of single numbers, or steps whose action is as long as their observation?
        matches_actions &= source.from_list and (item.dtype.kind != "f" or first[0] > _LONGER_THAN_A_VECTOR)
    return matches_actions and first[0] > 2 if actions is not None else len(first) == 2 and item.dtype != np.uint8


def _end_to_end(role: str, batch: Nested) -> tuple[Obs, np.ndarray]:
    """The items of a batch joined, and the length of each."""
    if isinstance(batch, Mapping):
        parts = {key: _end_to_end(role, part) for key, part in batch.items()}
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


class Layout:
    """The values of each role. A flat source counts as a batch of one item.

    ``columns`` have a row a step, ``lengths`` their rows in each item, and ``per_item`` one value an item.
    """

    def __init__(self, source: Columns, chosen: dict[str, Choice], hints: Hints):
        self.source = source
        self.hints = hints
        self.is_batch = is_batched(source, chosen, hints)
        self.columns: dict[str, Nested] = {}
        self.lengths: dict[str, np.ndarray] = {}
        self.per_item: dict[str, np.ndarray] = {}
        self.names: dict[str, Names] = {}
        #: The length of each episode, by the role that states it.
        self.stated: dict[str, np.ndarray] = {}
        for role in chosen:
            # Success is often logged at only some steps, and nothing else depends on it.
            with suppress(ValueError) if role == "successes" and role not in hints.columns else nullcontext():
                self._read(role, chosen)

    def _read(self, role: str, chosen: dict[str, Choice]) -> None:
        source = self.source
        choice = chosen[role]
        shape = leading_shape(_simplest(source, choice))
        # A key such as "env" or "steps" may be a setting, and not a column.
        if is_doubtful := role in OPTIONAL_ROLES and role not in self.hints.columns:
            count = leading_shape(_simplest(source, chosen["observations"]))[:1]
            is_column = shape and not isinstance(source[str(choice)], Mapping)
            if not is_column or (role != "episode_lengths" and shape[:1] != count):
                return
        is_per_item = self.is_batch and len(shape) == 1 and role not in ("observations", "next_observations", "actions")
        if self.is_batch and role == "contexts" and len(shape) > 1:
            steps = leading_shape(_simplest(source, chosen.get("actions", chosen["observations"])))[1:2]
            is_per_item = not (source.from_list and shape[1:2] == steps)
        has_items = self.is_batch and not is_per_item
        joined = {name: _end_to_end(role, source[name] if has_items else [source[name]]) for name in names_in(choice)}
        source = replace(source, batched=True, row_numbers=None) if self.is_batch else source
        flat = {name: part for name, (part, _) in joined.items()}
        try:
            column, self.names[role] = values.assemble(flat, role, choice, source, self.hints)
        except ValueError:
            if is_doubtful and role != "env_ids":  # Without their ids, environments would be joined.
                return
            raise
        if is_per_item:
            self.per_item[role] = column
        elif role not in OPTIONAL_ROLES or (isinstance(column, np.ndarray) and column.size == len(column)):
            self.columns[role] = column
            self.lengths[role] = next(iter(joined.values()))[1]

    def as_log(self) -> Log:
        valid = self.columns.pop("valid_steps", None)
        if not self.is_batch:
            return self._flat_log()
        if valid is not None and not np.ptp(widths := self.lengths["valid_steps"]):
            mask = valid.reshape(len(widths), -1)
            counts = (mask == 1).sum(axis=1)
            # A mask of padding is ones and then zeros. One that is 0 only at each end, or elsewhere, is something else.
            if np.array_equal(mask, np.arange(widths[0]) < counts[:, None]) and counts.min() < widths[0] - 1:
                self.stated["valid_steps"] = counts
        if np.shape(self.hints.episode_length) == self.lengths["observations"].shape:
            self.stated["episode_lengths"] = np.asarray(self.hints.episode_length)
        elif "episode_lengths" in self.per_item:
            self.stated["episode_lengths"] = self.per_item["episode_lengths"]
        may_be_vector = self.hints.time_major or not (self.source.batched or self.stated)
        return self._vector_log() if may_be_vector and self._is_time_major() else self._batch_log()

    def _flat_log(self) -> Log:
        if "episode_lengths" in self.columns:
            self.stated["episode_lengths"] = self.columns.pop("episode_lengths").ravel()
        if "episode_ends" in self.columns:
            ends = self.columns.pop("episode_ends").ravel()
            self.stated["episode_ends"] = np.diff(ends, prepend=0)
        log = Log.of(self.columns, self.lengths)
        if not self.stated:
            return drop_padding(log)
        if "episode_ends" in self.stated and ends.max() <= 1 and len(ends) == len(log):
            return log.changing(dones=ends)
        if self.hints.episode_length is not None:
            return log
        role, lengths = [*self.stated.items()][-1]
        return log.changing(episode_starts=starts_by(f"its {role}", lengths.tolist(), len(log)))

    def _is_time_major(self) -> bool:
        """Whether the first of two regular axes is time. Rows have an order along time, and only along it."""
        count = min(map(len, self.lengths.values()))
        width = int(self.lengths["observations"][0])
        is_regular = all((found == width).all() for found in self.lengths.values())
        if self.hints.time_major and not is_regular:
            raise ValueError("time_major=True needs the same number of environments in every row of every column.")
        if self.hints.time_major is not None or self.hints.batched or not is_regular or count == 1:
            return bool(self.hints.time_major)
        if width == 1:
            return True
        for role, change in (("step_numbers", 1), ("episode_ids", 0)):
            if (marks := self.columns.get(role)) is not None and marks.size == count * width:
                down, across = ((np.diff(marks.reshape(count, width), axis=axis) == change).mean() for axis in (0, 1))
                if abs(down - across) > 0.2:
                    return down > across
        first, second = continuity.order_scores(self.columns["observations"], count, width)
        if first > _DECISIVE >= second or second > max(first, _DECISIVE):
            return first > second
        if first > _SUGGESTIVE or not self._end_as_episodes(count, width):
            raise ValueError(
                f"Cannot tell whether arrays of shape ({count}, {width}, ...) hold {count} episodes, or {count} steps "
                f"of {width} environments. Pass time_major=False for the first, or time_major=True for the second."
            )
        return False

    def _end_as_episodes(self, count: int, width: int) -> bool:
        """An episode has one end: in the last column, or before its padding."""
        flags = [self.columns[role] for role in END_FLAGS if np.size(self.columns.get(role, ())) == count * width]
        ends = np.any([values.reshape(count, width) == 1 for values in flags], axis=0)
        if not ends.any() or not ends[:, :-1].any():
            return True
        ends_twice = ((ends[:, 1:] & ~ends[:, :-1]).sum(axis=1) + ends[:, 0] > 1).any()
        ends_seldom = count > width and ends.any(axis=1).mean() < 0.75
        past_end = np.flatnonzero(np.cumsum(ends, axis=1) > ends)
        others = [self.columns[role] for role in ("actions", "rewards") if role in self.columns]
        return not (ends_twice or ends_seldom) and all(may_be_padding(column, past_end) for column in others)

    def _vector_log(self) -> Log:
        count = min(map(len, self.lengths.values()))
        width = int(self.lengths["observations"][0])
        if len(self.lengths["observations"]) == count + 1:
            # A rollout keeps one more row of observations than of actions, to estimate the value of what follows.
            self.columns["observations"] = take(self.columns["observations"], slice(-width))
        log = Log.of(self.columns)
        note = f"The first axis was read as time and the second as {width} environments. If not, pass time_major=False."
        log = log.keep(np.arange(len(log)).reshape(count, width).T.ravel(), *[note] * (self.hints.time_major is None))
        return replace(log, runs=np.repeat(np.arange(width), count), is_vector=True)

    def _batch_log(self) -> Log:
        """Cut padded episodes to their lengths, and spread what was given once an episode over its steps."""
        for role, found in (self.lengths | self.per_item).items():
            if len(found) != (count := len(self.lengths["observations"])):
                raise ValueError(f"observations has {count} episodes but {role} has {len(found)}.")
        log = Log.of(self.columns, self.lengths, is_batch=True)
        if self.stated:
            lengths = [*self.stated.values()][-1]
            widths = np.bincount(log.runs)
            if (lengths > widths + (log.finals[0] >= 0)).any() or (lengths < 0).any():
                raise ValueError(f"The episode lengths go up to {lengths.max()}, but there are {widths.max()} steps.")
            log = log.keep(np.arange(len(log)) - (np.cumsum(widths) - widths)[log.runs] < lengths[log.runs])
        spread = {role: found[log.runs] for role, found in self.per_item.items()}
        flags = {role: spread[role] * before(log.run_starts()) for role in spread.keys() & END_FLAGS}
        log = log.changing(**flags, **{role: spread[role] for role in spread.keys() & {"contexts", "successes"}})
        if self.source.batched is None and self.hints.batched is None:
            log = log.changing("The first two axes were read as episodes and steps. If not, pass batched=False.")
        return log if self.stated else drop_padding(log)
