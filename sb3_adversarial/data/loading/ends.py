"""Brings each end flag to the last step of its episode. Each repair leaves a note.

Ids, step numbers and groups state where episodes end, and are believed. The observations are consulted only where
flags are all that there is.
"""

from dataclasses import replace

import numpy as np

from sb3_adversarial.data import continuity, storage
from sb3_adversarial.data.episodes import Episodes
from sb3_adversarial.data.loading.hints import Hints
from sb3_adversarial.data.loading.log import Log, before, changes, first_where


def _without(log: Log, past_end: np.ndarray) -> Log:
    note = f"{past_end.sum()} rows after the end of their episode were dropped."
    return log.keep(~past_end, note) if past_end.any() else log


def _after_flags(log: Log) -> np.ndarray:
    return np.append(False, log.flagged()[:-1]) & ~log.run_starts()


def _flags_a_row_earlier(log: Log, flags: dict[str, np.ndarray], *notes: str) -> Log:
    goes_on = ~before(log.run_starts())
    return log.changing(*notes, **{role: np.roll(values, -1) & goes_on for role, values in flags.items()})


def _drop_filler_rows(log: Log, filler: np.ndarray) -> Log:
    if log.next_observations is None:
        log = replace(log, finals=np.where(np.roll(filler, -1), np.roll(log.rows, -1), log.finals))
    return log.keep(
        ~filler,
        f"The row after each of {filler.sum()} ends holds the final observation and is no step, as under Gymnasium's "
        "next-step reset. If it is one, pass filler_rows=False.",
    )


def _separate_time_outs(log: Log) -> Log:
    """Some recorders set the terminal flag at every end, beside a flag for time-outs."""
    terminals = log.columns.get("terminals")
    timeouts = log.columns.get("timeouts")
    if terminals is None or timeouts is None or timeouts.sum() < 2 or not terminals[timeouts].all():
        return log
    return log.changing(
        f"All {timeouts.sum()} time-outs are flagged terminal too, and were read as time-outs. If they did end the "
        "task, name the terminal column with terminals=...",
        terminals=terminals & ~timeouts,
    )


def _within_stated_episodes(log: Log, hints: Hints) -> Log:
    """For flags that stand before the last row of an episode that something else delimits."""
    starts = log.starts()
    is_last = before(starts)
    if log.flagged()[~is_last].any() and starts[log.flagged()].all():
        note = "The flags stand on the first rows of episodes. If the numbers rise a row early, pass episode_ids=False."
        return _flags_a_row_earlier(log, log.flags(), note)
    if "timeouts" in log.columns:
        # A recorder may go on past the time limit. Its flag then stays set, and the steps are real.
        goes_on = log.columns["timeouts"] & np.roll(log.columns["timeouts"], -1) & ~is_last
        log = log.changing(**{role: log.columns[role] & ~goes_on for role in log.flags().keys() - {"terminals"}})
    flagged = log.flagged()
    past_end = np.arange(len(log)) > first_where(flagged, starts)
    has_finals = (log.finals >= 0).any()
    if not (log.is_batch and has_finals) and ((past_end & flagged & changes(flagged)).any() or past_end.mean() > 0.5):
        log = _without(log, flagged & _after_flags(log) & ~starts)
        return log.changing("End flags stand inside numbered episodes, which were cut there too.")
    is_filler = past_end.any() and (_after_flags(log) & ~flagged)[past_end].all() and hints.filler_rows is None
    return _drop_filler_rows(log, past_end) if is_filler and not has_finals else _without(log, past_end)


def _without_repeated_flags(log: Log) -> Log:
    """A flagged row after another is past the end, unless a reset between them makes it an episode of one step."""
    repeats = log.flagged() & _after_flags(log)
    if log.is_batch:
        stays_set = first_where(~log.flagged()[::-1], before(log.run_starts())[::-1]) > np.arange(len(log))
        return _without(log, repeats & stays_set[::-1])
    count = min(len(log), continuity.sample_size(log.observations))
    # A recorder that runs past the end does so in nearly every episode.
    first_flags = log.flagged() & ~repeats
    if repeats[:count].sum() < 2 or np.roll(repeats, -1)[first_flags].mean() < 0.75:
        return log
    values = continuity.features(log.observations, log.rows[:count])
    sizes = continuity.jump_sizes(values, ~(log.run_starts() | _after_flags(log))[1:count])
    goes_on = (sizes < continuity.ORDINARY_JUMP) | ~np.diff(values, axis=0).any(axis=1)
    return _without(log, repeats) if goes_on[repeats[1:count]].mean() > 0.5 else log


def _by_the_observations(log: Log, hints: Hints) -> Log:
    """A flag may mark an episode's last row, the next one's first (CleanRL), or the row before a filler."""
    log = _without_repeated_flags(log)
    if not (after := _after_flags(log)).any():
        return log
    offset = continuity.reset_offset(log.observations, log.rows, log.flagged(), log.run_starts())
    # A filler has a reward of 0, and holds the observation that the flagged step led to.
    rewards = log.columns.get("rewards")
    led_from, rows = (log.rows[np.flatnonzero(after)[:32] - back] for back in (1, 0))
    following = log.next_observations
    leads_on = following is None or storage.equal_rows(following, led_from, log.observations, rows).all()
    may_be_filler = hints.filler_rows is None and leads_on and (rewards is None or not rewards[after].any())
    if offset == 1 and may_be_filler:
        return _drop_filler_rows(log, after)
    if offset == -1 and leads_on and not hints.columns.keys() & log.flags().keys():
        note = (
            "The observation jumps just before each flagged row, so the flags were read as marking first rows, as "
            "CleanRL's do. If they mark last rows, name their column, as in dones='dones'."
        )
        return _flags_a_row_earlier(log, log.flags(), note)
    if offset is not None or not may_be_filler:
        return log
    only_these_are_zero = rewards is not None and after.sum() > 1 and (rewards[~after] != 0).mean() > 0.9
    if only_these_are_zero or (log.is_vector and log.next_observations is not None):
        raise ValueError(
            "The row after each end may be the filler that Gymnasium's next-step reset leaves. Pass filler_rows=True "
            "if it holds the final observation, or filler_rows=False if it is the next episode's first step."
        )
    note = "Each flag was read as an episode's last row. If not, pass filler_rows=True, or episode_starts=..."
    return log.changing(note) if log.is_vector else log


def place_flags(log: Log, hints: Hints, whole_episodes: bool) -> Log:
    """:param whole_episodes: Whether the format says that only the flags of an episode's last row count."""
    if log.is_vector and not log.flags() and (log.columns["episode_starts"] & ~log.run_starts()).any():
        # As ends, they leave the episode that each environment had not finished cut off, and not terminated.
        log = _flags_a_row_earlier(log, {"dones": log.columns["episode_starts"]})
    if not log.flagged().any():
        if hints.filler_rows:
            raise ValueError("filler_rows=True needs end flags, and none is set. Name their column with dones=...")
        return log
    log = log if "terminals" in hints.columns else _separate_time_outs(log)
    starts = log.starts()
    is_stated = (starts & ~log.run_starts()).any() or (log.is_batch and (log.surplus == 1).all())
    is_repeated_on_every_row = not any((changes(flags) & ~starts).any() for flags in log.flags().values())
    if whole_episodes or (is_repeated_on_every_row and (is_stated or log.is_batch)):
        return log.changing(**{role: flags & before(starts) for role, flags in log.flags().items()})
    if hints.filler_rows and (log.finals < 0).all():
        return _drop_filler_rows(log, _after_flags(log))
    if is_stated:
        return _within_stated_episodes(log, hints)
    return log if (log.finals >= 0).any() else _by_the_observations(log, hints)


def drop_reset_observations(episodes: Episodes, log: Log, hints: Hints) -> Episodes:
    """Under a same-step reset, a recorder may store the next episode's first observation as the final one."""
    last_steps = episodes.last_steps
    # After a run's last episode there is none to compare with, and one that was cut off may rightly go on.
    ends_run = before(log.run_starts())[last_steps]
    flagged = log.flagged()[last_steps]
    comparable = ~ends_run | (flagged & log.is_batch & (last_steps < last_steps[-1]))
    coincide = episodes.coinciding_ends() & comparable
    wrong = np.zeros_like(coincide)
    # A faulty recorder does this at every termination, or at every time-out. At only some, it is the task's doing.
    for kind in (comparable & episodes.terminated, comparable & ~episodes.terminated):
        if kind.any() and coincide[kind].mean() > 0.9:
            is_smooth = hints.keep_final_observations is None and continuity.final_jump(episodes, kind) <= 1.5
            wrong |= coincide & kind & (not is_smooth)
    unseen = flagged & ~comparable
    if unseen.any() and (wrong.any() or (log.is_vector and not comparable.any())):
        is_known = log.is_vector and wrong.any()
        wrong |= unseen & (is_known or continuity.final_jump(episodes, unseen) > continuity.ORDINARY_JUMP)
    if not wrong.any():
        return episodes
    return episodes.without_finals(wrong).noting(
        f"In {wrong.sum()} episodes the last next observation is the one after the reset, and was dropped. If they "
        "are right, pass keep_final_observations=True."
    )
