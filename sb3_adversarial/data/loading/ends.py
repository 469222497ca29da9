"""Rows and flags at the ends of episodes that do not mean what they seem to. Each repair leaves a note."""

from dataclasses import replace

import numpy as np

from sb3_adversarial.core.observations import Nested, leaves, take
from sb3_adversarial.data import continuity, storage
from sb3_adversarial.data.loading.hints import Hints
from sb3_adversarial.data.loading.log import Log, before, changes, first_where
from sb3_adversarial.data.loading.steps import END_FLAGS, breaks


def _equal_rows(observations: Nested, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """NaN equals NaN here."""
    equal = np.ones(len(rows), bool)
    for piece in storage.pieces(observations, len(rows)):
        for part in leaves(observations).values():
            first, second = part[rows[piece]], part[others[piece]]
            same = (first == second) | ((first != first) & (second != second))
            equal[piece] &= same.all(axis=tuple(range(1, same.ndim)))
    return equal


def _is_blank(values: Nested, rows: np.ndarray) -> np.ndarray:
    """Zeros, NaN, or one negative number throughout."""
    parts = [part[rows].reshape(len(rows), -1) for part in leaves(values).values()]
    return np.all([(((part == part[:, :1]) & (part <= 0)) | (part != part)).all(axis=1) for part in parts], axis=0)


def _never_blank_by_chance(observations: Nested) -> bool:
    """True for images and for vectors of fractions, and not for counts or single numbers."""
    parts = [part[:64] for part in leaves(observations).values()]
    return any(
        part.ndim > 3 or (part.dtype.kind == "f" and part[0].size > 1 and (part % 1 > 0).any()) for part in parts
    )


def _noting_repeats(log: Log, last_rows: np.ndarray) -> Log:
    """Padding that repeats the last row cannot be told from a system at rest."""
    if not (count := _equal_rows(log.observations, last_rows, last_rows - 2).sum()):
        return log
    return log.changing(f"{count} episodes end in equal rows. If those are padding, pass episode_length=[...].")


def drop_padding(log: Log) -> Log:
    """A run is padded with rows that are all the same: anything after an end flag, or else blanks."""
    if log.is_vector:
        return log
    starts = log.run_starts()
    first_steps = np.flatnonzero(starts)
    last_steps = np.flatnonzero(before(starts))
    following = np.maximum(log.rows, log.finals) if log.finals[-1] >= 0 else log.rows
    is_blank = _is_blank(log.observations, following[last_steps]) & _never_blank_by_chance(log.observations)
    if "actions" in log.columns:
        is_blank &= _is_blank(log.columns["actions"], last_steps)
    flagged = log.flagged()
    first_ends = first_where(flagged, starts)[first_steps] if log.is_batch else np.full(len(first_steps), len(log))
    kept = np.ones(len(log), bool)
    for run in np.flatnonzero(is_blank | (first_ends < last_steps)):
        first = first_steps[run]
        last = last_steps[run]
        end = first_ends[run]
        rows = following[first : last + 1]
        differing = np.flatnonzero(~_equal_rows(log.observations, rows, np.full(len(rows), rows[-1])))
        tail = first + differing[-1] + 1 if len(differing) else first
        if end < last and tail <= end + 2:
            kept[end + 1 : last + 1] = False
        elif is_blank[run] and (log.is_batch or tail < last) and (flagged[tail : last + 1].sum() != 1):
            kept[tail : last + 1] = False
    if kept.all() and log.is_batch and _never_blank_by_chance(log.observations):
        return _noting_repeats(log, following[last_steps[last_steps - first_steps > 3]])
    if kept.all() or not kept.any():
        return log
    return log.keep(kept, f"{(~kept).sum()} rows of padding were dropped.")


def _without(log: Log, past_end: np.ndarray) -> Log:
    return (
        log.keep(~past_end, f"{past_end.sum()} rows after the end of their episode were dropped.")
        if past_end.any()
        else log
    )


def drop_rows_past_ends(log: Log, runs_are_whole: bool) -> Log:
    """Where something else tells episodes apart, a flag that stays set ends its episode once.

    :param runs_are_whole: Whether each run is one episode, whatever its flags say.
    """
    ids = log.columns.get("episode_ids")
    flagged = log.flagged()
    if not flagged.any() or (ids is None and not log.is_batch):
        return log
    starts = log.run_starts() if ids is None else log.run_starts() | changes(ids)
    if all(not (changes(flags) & ~starts).any() for flags in log.flags().values()):
        # Each row repeats how its episode ended.
        return log.changing(**{role: flags & before(starts) for role, flags in log.flags().items()})
    steps = np.arange(len(log))
    past_end = steps > first_where(flagged, starts)
    if runs_are_whole or (ids is not None and 0 < past_end.mean() < 0.5 and _Jumps(log).goes_on_after_flags()):
        return _without(log, past_end)
    last_unflagged = len(log) - 1 - first_where(~flagged[::-1], before(starts)[::-1])[::-1]
    return _without(log, (steps > last_unflagged + 1) & ~starts)


class _Jumps:
    """How far the observation moves at the steps around the end flags. At a reset, it moves far."""

    def __init__(self, log: Log):
        count = min(len(log), continuity.sample_size(log.observations))
        self.flagged = log.flagged()[:count]
        self.linked = ~log.run_starts()[1:count]
        self.same_id = ~changes(log.columns.get("episode_ids", log.runs)[:count])[1:]
        near_flag = np.convolve(self.flagged, np.ones(3))[1:count] > 0
        self.values = continuity.features(log.observations, log.rows[:count])
        self.sizes = continuity.jump_sizes(self.values, self.linked & ~near_flag)

    def flags_stay_set(self) -> bool:
        repeats = self.flagged[:-1] & self.flagged[1:] & self.linked
        return self.sizes is not None and repeats.any() and np.median(self.sizes[repeats]) < 2.5

    def goes_on_after_flags(self) -> bool:
        """Whether most flags that have a row of the same episode after them have no reset near them."""
        inner = self.flagged[:-1] & self.linked & self.same_id
        return self.sizes is not None and inner.any() and np.median(self.sizes[inner]) < 2.5 and not self.offset()

    def offset(self) -> int | None:
        """How many rows after a flag the reset comes: 0 in an ordinary log. ``None`` if resets cannot be seen."""
        ends = np.flatnonzero(self.flagged[1:-2]) + 1
        ends = ends[self.linked[ends - 1] & self.linked[ends] & self.linked[ends + 1]]
        if not len(ends) or not self.values.shape[1]:
            return None
        by_size = self._offset_by_size(ends)
        by_start = self._offset_by_start(ends) if len(ends) > 2 and not by_size else None
        return by_size if by_start is None else by_start

    def _offset_by_size(self, ends: np.ndarray) -> int | None:
        if (sizes := self.sizes) is None:
            return None
        shares = {offset: (sizes[ends + offset] > 2 * np.maximum(sizes[ends], 1)).mean() for offset in (-1, 1)}
        best = max(shares, key=shares.__getitem__)
        return best if shares[best] > 0.6 else 0 if np.median(sizes[ends]) > 3 else None

    def _offset_by_start(self, ends: np.ndarray) -> int | None:
        """Where steps are large anyway, a reset still shows: episodes that ended far apart start close together."""
        spreads = np.array([self.values[ends + offset].std(axis=0).mean() for offset in (-1, 0, 1, 2)]) + 1e-9
        narrowing = np.flatnonzero(spreads[1:] < 0.3 * spreads[:-1])
        return int(narrowing[0]) - 1 if len(narrowing) == 1 and self.values.shape[1] > 2 else None


def _flags_a_row_earlier(log: Log, flags: dict[str, np.ndarray], *notes: str) -> Log:
    goes_on = ~before(log.run_starts())
    return log.changing(*notes, **{role: np.roll(values, -1) & goes_on for role, values in flags.items()})


def _after_ends(log: Log) -> np.ndarray:
    return np.append(False, log.flagged()[:-1]) & ~log.run_starts()


def _drop_filler_rows(log: Log) -> Log:
    filler = _after_ends(log)
    if log.next_observations is None:
        log = replace(log, finals=np.where(np.roll(filler, -1), np.roll(log.rows, -1), log.finals))
    return log.keep(
        ~filler,
        f"The row after each of {filler.sum()} ends holds the final observation and is no step, as under Gymnasium's "
        "next-step reset. If it is one, pass filler_rows=False.",
    )


def _ends_lead_on(log: Log) -> bool | None:
    """Whether the next observation of each flagged step is the following row's; ``None`` if none were recorded."""
    if log.next_observations is None:
        return None
    rows = log.rows[(np.flatnonzero(_after_ends(log))[:32, None] + np.array([-1, 0])).ravel()]
    return not breaks(take(log.observations, rows), take(log.next_observations, rows))[::2].any()


def _has_filler_rows(log: Log, offset: int | None) -> bool:
    """Gymnasium's filler rows have a reward of 0, and hold the observation that the end led to."""
    filler = _after_ends(log)
    rewards = log.columns.get("rewards")
    if not filler.any() or (rewards is not None and (rewards[filler] != 0).any()):
        return False
    is_chain = _ends_lead_on(log)
    if offset is not None or is_chain is False:
        return offset == 1 and is_chain is not False
    only_zeros = rewards is not None and filler.sum() > 1 and (rewards[~filler] != 0).mean() > 0.9
    if log.is_vector and (only_zeros or is_chain):
        raise ValueError(
            "The row after each end may be the filler that Gymnasium's next-step reset leaves. Pass filler_rows=True "
            "if it holds the final observation, or filler_rows=False if it is the next episode's first step."
        )
    return only_zeros and bool(is_chain)


def align_flags(log: Log, hints: Hints) -> Log:
    """Make each end flag stand at the last step of its episode, with the next episode in the following row."""
    if log.is_vector and not log.flags() and (log.columns["episode_starts"] & ~log.run_starts()).any():
        # As ends, they leave the episode that each environment had not finished cut off, and not terminated.
        log = _flags_a_row_earlier(log, {"dones": log.columns["episode_starts"]}).changing(episode_starts=None)
    if hints.filler_rows and not log.flagged().any():
        raise ValueError("filler_rows=True needs end flags, and none is set. Name their column with dones=...")
    if not (log.flagged() & ~before(log.run_starts())).any() or (log.finals >= 0).any():
        return log
    if (jumps := _Jumps(log)).flags_stay_set():
        jumps = _Jumps(log := _without(log, _after_ends(log) & log.flagged()))
    offset = jumps.offset()
    if hints.filler_rows or (hints.filler_rows is None and _has_filler_rows(log, offset)):
        return _drop_filler_rows(log)
    if offset == -1 and _ends_lead_on(log) is not False and not any(role in hints.columns for role in END_FLAGS):
        note = (
            "The observation jumps just before each flagged row, so the flags were read as marking first rows, as "
            "CleanRL's do. If they mark last rows, name their column, as in dones='dones'."
        )
        return _flags_a_row_earlier(log, log.flags(), note)
    if offset is None and log.is_vector and hints.filler_rows is None:
        return log.changing(
            "Each flag was read as an episode's last row, with the next episode in the following one. If not, pass "
            "filler_rows=True, or episode_starts=... for flags on first rows."
        )
    return log


def separate_time_outs(log: Log, hints: Hints) -> Log:
    """Some recorders set the terminal flag at every end, beside a flag for time-outs."""
    terminals = log.columns.get("terminals")
    timeouts = log.columns.get("timeouts")
    if terminals is None or timeouts is None or "terminals" in hints.columns:
        return log
    if timeouts.sum() < 2 or not terminals[timeouts].all():
        return log
    return log.changing(
        f"All {timeouts.sum()} time-outs are flagged terminal too, and were read as time-outs. If they did end the "
        "task, name the terminal column with terminals=...",
        terminals=terminals & ~timeouts,
    )
