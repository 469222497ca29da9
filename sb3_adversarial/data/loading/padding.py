"""Drops the rows that only fill an array: after the episodes of a regular batch, or at the end of a buffer."""

import numpy as np

from sb3_adversarial.core.observations import Obs, leaves, map_obs, rows_equal, take
from sb3_adversarial.data import storage
from sb3_adversarial.data.loading.log import Log, before, changes, first_where


def _are_blank(values: Obs, rows: np.ndarray) -> np.ndarray:
    """Zeros, NaN, or one negative number throughout."""
    parts = [np.nan_to_num(part[rows]).reshape(len(rows), -1) for part in leaves(values).values()]
    return np.all([((part == part[:, :1]) & (part <= 0)).all(axis=1) for part in parts], axis=0)


def _never_blank_by_chance(part: np.ndarray) -> bool:
    """True for images and for vectors of fractions, and not for counts or single numbers."""
    return part.ndim > 3 or (part.dtype.kind == "f" and part[0].size > 1 and bool((part[:64] % 1 > 0).any()))


def _n_equal_at_end(observations: Obs, rows: np.ndarray) -> int:
    last = map_obs(np.nan_to_num, take(observations, rows[-1:]))
    pieces = (take(observations, rows[piece]) for piece in storage.pieces(observations, len(rows)))
    equal = np.concatenate([rows_equal(map_obs(np.nan_to_num, piece), last) for piece in pieces])
    return int(np.append(equal[::-1], False).argmin())


def may_be_padding(values: Obs, rows: np.ndarray) -> bool:
    """Whether ``rows`` all hold one value, or each repeats the row before it."""
    own, first, previous = (map_obs(np.nan_to_num, take(values, each)) for each in (rows, rows[:1], rows - 1))
    return bool(rows_equal(own, first).all() or rows_equal(own, previous).all())


def drop_padding(log: Log) -> Log:
    """Padding is rows that are all the same: anything after an end flag, or else blanks."""
    starts = log.run_starts()
    firsts = np.flatnonzero(starts)
    lasts = np.flatnonzero(before(starts))
    if np.ptp(lasts - firsts) > 0:
        return log
    following = np.maximum(log.rows, log.finals)
    can_tell = any(map(_never_blank_by_chance, leaves(log.observations).values()))
    is_blank = _are_blank(log.observations, following[lasts]) & can_tell
    for role in log.columns.keys() & {"actions", "step_numbers"}:
        is_blank &= _are_blank(log.columns[role], lasts)
    flagged = log.flagged()
    is_one_episode = log.is_batch and starts[changes(log.columns.get("episode_ids", log.runs))].all()
    ends_once = is_one_episode and np.bincount(log.runs, flagged & changes(flagged)).max() <= 1
    ends = first_where(flagged & ends_once, starts)[firsts]
    kept = np.ones(len(log), bool)
    for run in np.flatnonzero(is_blank | (ends < lasts)):
        stop = lasts[run] + 1
        tail = stop - _n_equal_at_end(log.observations, following[firsts[run] : stop])
        if ends[run] < lasts[run] and tail <= ends[run] + 2:
            kept[ends[run] + 1 : stop] = False
        elif is_blank[run] and (log.is_batch or tail < lasts[run]) and flagged[tail:stop].sum() != 1:
            kept[tail:stop] = False
    if kept.any() and not kept.all():
        return log.keep(kept, f"{(~kept).sum()} rows of padding were dropped.")
    if not (log.is_batch and can_tell and lasts[0] > 3):
        return log
    # Padding that repeats the last row cannot be told from a system at rest.
    count = storage.equal_rows(log.observations, following[lasts], log.observations, following[lasts - 2]).sum()
    note = f"{count} episodes end in equal rows. If those are padding, pass episode_length=[...]."
    return log.changing(note) if count else log
