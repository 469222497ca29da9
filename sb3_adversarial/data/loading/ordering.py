"""Brings the rows of each episode together, and reads where episodes start from ids and step numbers."""

from dataclasses import replace

import numpy as np

from sb3_adversarial.data.loading.hints import Hints
from sb3_adversarial.data.loading.log import Log, changes
from sb3_adversarial.data.names import plain_name


def _are_together(ids: np.ndarray, runs: np.ndarray) -> bool:
    starts = changes(ids) | changes(runs)
    return len(set(zip(runs[starts].tolist(), ids[starts].tolist(), strict=True))) == starts.sum()


def separate_environments(log: Log) -> Log:
    """Make a run of each environment's rows, keeping their order."""
    if (envs := log.columns.get("env_ids")) is None:
        return log
    log = log.changing(env_ids=None)
    switches = changes(envs)
    if switches.sum() == 1 or log.is_batch or log.is_vector:
        return log
    ids = log.columns.get("episode_ids")
    if ids is None:
        only_between_episodes = not (switches[1:] & ~log.flagged()[:-1]).any()
    else:
        only_between_episodes = not (switches & ~changes(ids)).any() and _are_together(ids, log.runs)
    if only_between_episodes or _are_together(envs, log.runs):
        return replace(log, runs=np.cumsum(switches) - 1)
    if (log.finals >= 0).any():
        raise ValueError("The rows of environments that take turns need one observation for each action.")
    _, first_rows, codes = np.unique(envs, return_index=True, return_inverse=True)
    log = replace(log, runs=first_rows[codes], is_vector=True)
    return log.keep(np.argsort(log.runs, kind="stable"), f"The rows of {len(first_rows)} environments were separated.")


def _counts_up(numbers: np.ndarray) -> bool:
    """Whether they rise, and fall only to start again from about 0."""
    steps = np.diff(numbers.astype(float))
    if (steps > 0).sum() <= len(steps) / 2:
        return False
    tick = np.median(steps[steps > 0])
    low = numbers.min()
    return bool(0 <= low <= max(1, 1.5 * tick) and (numbers[1:][steps < 0] <= low + tick).all())


def _is_step_counter(log: Log) -> bool:
    """For a column that may as well be a temperature ``T``, or the size of a ``step``."""
    numbers = log.columns["step_numbers"]
    ids = log.columns.get("episode_ids", log.runs)
    if _counts_up(numbers) or _counts_up(numbers[::-1]):
        return True
    in_order = numbers[np.lexsort((numbers, ids, log.runs))]
    return numbers.dtype.kind in "iu" and _counts_up(in_order) and (np.diff(in_order) != 0).mean() > 0.9


def _with_usable_step_numbers(log: Log, guessed_name: str | None) -> Log:
    numbers = log.columns.get("step_numbers")
    if numbers is None or numbers.dtype.kind not in "iuf":
        return log.changing(step_numbers=None)
    is_doubtful = guessed_name is not None and (plain_name(guessed_name) == "t" or numbers.dtype.kind == "f")
    if is_doubtful and (numbers[1:] < numbers[:-1]).any() and not _is_step_counter(log):
        return log.changing(f"Not used: {guessed_name!r}, which does not count steps.", step_numbers=None)
    steps = np.diff(numbers)[~changes(log.columns.get("episode_ids", log.runs))[1:]]
    if numbers.dtype.kind != "f" and not is_doubtful and (steps == 0).sum() > len(steps) / 3 and (steps == 1).sum() > 4:
        raise ValueError(
            "Several rows have the same step number, as if environments took turns. Name the column that tells them "
            "apart with env_ids=..., or pass step_numbers=False."
        )
    return log


def order_steps(log: Log, guessed_name: str | None) -> Log:
    """Check that episodes are whole and in order, or sort them if their ids and step numbers say how.

    :param guessed_name: The name of the step numbers, unless a hint chose them.
    """
    log = _with_usable_step_numbers(log, guessed_name)
    numbers = log.columns.get("step_numbers")
    ids = log.columns.get("episode_ids")
    if ids is None or _are_together(ids, log.runs):
        return log
    if numbers is not None and (log.finals < 0).all():
        _, first_rows, codes = np.unique(ids, return_index=True, return_inverse=True)
        order = np.lexsort((numbers, first_rows[codes], log.runs))
        if (changes(ids[order]) | changes(numbers[order])).all():
            return log.keep(order, "The rows were sorted by episode and step.")
    raise ValueError(
        "The rows of one episode are not together. If environments took turns, name the column that tells them "
        "apart with env_ids=...; it may be the episode column. If the numbering just starts again, pass "
        "episode_ids=False and mark the ends in another way."
    )


def _restarts(log: Log) -> np.ndarray | None:
    if (numbers := log.columns.get("step_numbers")) is None:
        return None
    restarts = np.append(False, numbers[1:] < numbers[:-1]) & ~log.run_starts()
    falls_on = restarts & (numbers > numbers.min() + 1) & np.append(restarts[1:], False)
    if falls_on.any() or ("episode_ids" in log.columns and (restarts & ~changes(log.columns["episode_ids"])).any()):
        raise ValueError(
            "The step numbers run backwards within an episode. Sort the rows by episode and step, or pass "
            "step_numbers=False if that column is something else."
        )
    return restarts if restarts.any() else None


def mark_starts(log: Log, hints: Hints, one_episode: bool) -> Log:
    """Gather all that says where episodes start, apart from end flags and ids, in ``episode_starts``."""
    marks = [log.columns.get("episode_starts"), _restarts(log)]
    marks.append(log.run_starts() if log.is_batch else hints.episode_starts(len(log)))
    found = [mark for mark in marks if mark is not None]
    has_other_marks = "episode_ids" in log.columns or log.next_observations is not None
    if hints.time_limit and log.flags() and not found and not has_other_marks:
        # Old D4RL files leave their time-outs unmarked.
        rows = np.arange(len(log))
        starts = np.append(True, log.flagged()[:-1]) | log.run_starts()
        found.append((rows - np.maximum.accumulate(np.where(starts, rows, 0))) % hints.time_limit == 0)
    if one_episode or log.is_vector or log.runs[0] != log.runs[-1]:
        found.append(log.run_starts())
    log = log.changing(step_numbers=None, episode_starts=np.any(found, axis=0) if found else None)
    if not found and not has_other_marks and "timeouts" not in log.columns and not log.flagged().any():
        # Flags that are never set mark nothing: time-outs may be hidden anywhere.
        return log.changing(terminals=None, dones=None)
    return log
