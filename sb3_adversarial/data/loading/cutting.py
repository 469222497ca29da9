"""Cuts a log, whose flags stand on the last steps of episodes, into those episodes."""

import numpy as np

from sb3_adversarial.core.observations import Values, map_obs, n_rows, rows_equal
from sb3_adversarial.data import storage
from sb3_adversarial.data.episodes import Episodes, require_finite
from sb3_adversarial.data.loading.log import END_FLAGS, FLAGS, Log, before, counts_by_one


def _rows_of(observations: Values, rows: np.ndarray) -> Values:
    is_all = observations is None or (len(rows) == n_rows(observations) and (rows[1:] > rows[:-1]).all())
    return observations if is_all else storage.gather(observations, rows)


def _ends(log: Log) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Which steps terminate, which end in an unknown way, and which end an episode in any way."""
    never = np.zeros(len(log), bool)
    terminals, timeouts, dones = (log.columns.get(role, never) for role in END_FLAGS)
    stops = before(log.run_starts())
    ended = dones | (before(log.starts()) & ~stops)
    is_last = terminals | timeouts | ended | stops
    if "terminals" in log.columns:
        return terminals, never, is_last
    if "timeouts" in log.columns:
        return ended & ~timeouts, never, is_last
    # Where only starts are marked, a run is taken to stop at an end. Otherwise its flag would say so.
    has_only_starts = "dones" not in log.columns and log.columns.keys() & {"episode_starts", "episode_ids"}
    return never, is_last if has_only_starts else ended, is_last


def _with_final_rows(log: Log, last_steps: np.ndarray) -> np.ndarray:
    """The rows of each episode's observations, its final one included."""
    finals = log.finals[last_steps]
    runs = log.runs[last_steps] if log.is_batch else np.zeros(len(last_steps), int)
    counts = np.bincount(runs, minlength=len(log.surplus))
    if (wrong := (log.surplus > 0) & (counts > 0) & (log.surplus != counts)).any():
        run = wrong.argmax()
        steps = (log.runs == run).sum() if log.is_batch else len(log)
        raise ValueError(
            f"{f'In episode {run}, ' * log.is_batch}observations has {steps + log.surplus[run]} rows but actions has "
            f"{steps}. Give one observation a step, or one more for each episode together with where episodes end."
        )
    # Each earlier episode of a run has put its final observation among the rows.
    earlier = (np.arange(len(runs)) - np.searchsorted(runs, runs)) * (log.surplus[runs] > 0)
    rows = log.rows + np.repeat(earlier, np.diff(last_steps, prepend=-1))
    return np.insert(rows, last_steps[finals >= 0] + 1, (finals + earlier)[finals >= 0])


def _with_finals(observations: np.ndarray, following: np.ndarray, is_last: np.ndarray) -> np.ndarray:
    def rows_of(piece: slice) -> np.ndarray:
        own = observations[piece].astype(np.result_type(observations, following), copy=False)
        return np.insert(own, np.flatnonzero(is_last[piece]) + 1, following[piece][is_last[piece]], axis=0)

    return storage.built(rows_of, observations, len(observations))


def _episode_contexts(contexts: np.ndarray, last_steps: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    if (changed := ~rows_equal(contexts, np.repeat(contexts[last_steps], lengths, axis=0))).any():
        raise ValueError(f"A context must hold for a whole episode, but changes after row {changed.argmax()}.")
    return contexts[last_steps]


def _before_gaps(log: Log, is_last: np.ndarray) -> np.ndarray:
    """The steps whose next row is not the next step, by their numbers: a frame was dropped, or written twice."""
    numbers = log.columns.get("step_numbers")
    if numbers is None or log.next_observations is not None or not counts_by_one(numbers):
        return np.zeros(len(log), bool)
    return (np.diff(numbers.astype(float), append=0) != 1) & ~is_last


def cut(log: Log) -> Episodes:
    """Ambiguous ends come back flagged ``inferred``, for ``infer_terminations`` to settle."""
    terminals, ambiguous, is_last = _ends(log)
    is_marked = bool(log.columns.keys() & {*FLAGS, "episode_ids"})
    notes = []
    if (following := _rows_of(log.next_observations, log.rows)) is None:
        observations = _rows_of(log.observations, _with_final_rows(log, np.flatnonzero(is_last)))
    else:
        observations = _rows_of(log.observations, log.rows)
        require_finite("observations", observations)
        require_finite("next_observations", following)
        steps = np.arange(len(log))
        jumps = ~storage.equal_rows(following, steps, observations, np.roll(steps, -1)) & ~is_last
        is_last = is_last | jumps
        if not is_marked and jumps.mean() < 0.5:  # More jumps than that are shuffled steps, not episodes.
            ambiguous = is_last
        elif jumps.any():
            notes.append(f"At {jumps.sum()} steps next_observations is not the next row; episodes were cut there.")
        observations = map_obs(lambda own, led_to: _with_finals(own, led_to, is_last), observations, following)
    # Cutting the episodes at these would change their returns.
    if (gaps := _before_gaps(log, is_last) & is_marked).any():
        notes.append(
            f"The step numbers skip or repeat after {gaps.sum()} rows, first after step {gaps.argmax()}. Training "
            "leaves those steps out. If no row is missing or repeated, pass step_numbers=False."
        )
    last_steps = np.flatnonzero(is_last)
    lengths = np.diff(last_steps, prepend=-1)
    return Episodes(
        observations,
        lengths,
        has_final=(log.finals[last_steps] >= 0) | (following is not None),
        terminated=terminals[last_steps],
        inferred=ambiguous[last_steps],
        actions=log.columns.get("actions"),
        rewards=log.columns.get("rewards"),
        action_masks=map_obs(lambda masks: masks.astype(bool), log.columns.get("action_masks")),
        contexts=map_obs(lambda part: _episode_contexts(part, last_steps, lengths), log.columns.get("contexts")),
        used=~gaps if gaps.any() else None,
        marked=is_marked or following is not None,
        notes=tuple(notes),
    ).checked()
