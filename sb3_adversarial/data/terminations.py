"""Settles which episodes terminated, where a source does not tell terminations from time-outs."""

from dataclasses import replace

import numpy as np

from sb3_adversarial.core.episode_ends import timed_out
from sb3_adversarial.data.episodes import Episodes


def _is_round(length: int) -> bool:
    return length >= 50 and (length % 10 == 0 or length % 25 == 0 or length == 999 or length.bit_count() == 1)


def _surely_capped(lengths: np.ndarray) -> np.ndarray:
    """The episodes that share the greatest length too often for chance: the recorder stopped them there."""
    shared = timed_out(lengths, shared_by=3)
    return shared & (shared.mean() > 0.5 or _is_round(int(lengths.max())))


def infer_terminations(episodes: Episodes, time_limit: int | None = None) -> Episodes:
    """An ambiguous end is a time-out at ``time_limit``, or without one, at a greatest length that several share."""
    ambiguous = episodes.inferred
    if not ambiguous.any() or (episodes.settled and time_limit is None):
        return episodes
    # Those that are terminated already have a terminal flag, in a source with no flag for time-outs.
    flagged = ambiguous & episodes.terminated
    longest = int(episodes.lengths.max())
    at_limit = timed_out(episodes.lengths, time_limit)
    believed = flagged & (time_limit is None and not _is_round(longest))
    time_outs = ambiguous & at_limit & ~believed
    is_sure = time_outs & (_surely_capped(episodes.lengths) | (time_limit is not None))
    terminated = np.where(ambiguous, ~time_outs, episodes.terminated)
    settled = replace(episodes, terminated=terminated, inferred=ambiguous & ~is_sure, settled=True)
    if (time_outs | (ambiguous & ~flagged)).any():
        return settled.noting(
            f"The source does not tell terminations from time-outs. By their lengths, {time_outs.sum()} episodes timed "
            f"out and {(ambiguous & ~time_outs).sum()} terminated. Override with time_limit=N, ends='timeout' or "
            "ends='terminated'."
        )
    if (at_limit & believed).any():
        return settled.noting(
            f"{(at_limit & believed).sum()} episodes are flagged terminal at the greatest length. If that is the time "
            f"limit, pass time_limit={longest}."
        )
    return settled


def with_env_time_limit(episodes: Episodes, time_limit: int) -> Episodes:
    """Correct the guesses by the environment's limit. Below it, equal lengths may well be chance."""
    # action_shift leaves an episode that timed out one step short of the limit.
    reached = timed_out(episodes.lengths + ~episodes.terminated, time_limit)
    time_outs = reached | (_surely_capped(episodes.lengths) & ~episodes.terminated)
    return replace(episodes, terminated=np.where(episodes.inferred, ~time_outs, episodes.terminated))
