"""Brings the rows of each episode together, and reads where episodes start from ids and step numbers."""

from collections import Counter
from dataclasses import replace

import numpy as np

from sb3_adversarial.data.loading.hints import Hints
from sb3_adversarial.data.loading.log import Log, changes, counts_by_one
from sb3_adversarial.data.names import brief, plain_name


def _recurring(ids: np.ndarray, runs: np.ndarray) -> list[object]:
    """The ids whose rows are not all together in their run."""
    starts = changes(ids) | changes(runs)
    counts = Counter(zip(runs[starts].tolist(), ids[starts].tolist(), strict=True))
    return [name for (_, name), count in counts.items() if count > 1]


def _first_rows(ids: np.ndarray) -> np.ndarray:
    """For each row, the first row with its id."""
    _, first_rows, codes = np.unique(ids, return_index=True, return_inverse=True)
    return first_rows[codes]


def _join_fragments(log: Log) -> Log:
    """The items of a batch may cut across episodes, as RLlib's do. Items that each count from 0 again stay apart."""
    if not log.is_batch or "episode_ids" not in log.columns or (log.finals >= 0).any():
        return log
    joined = log.keep(np.argsort(_first_rows(log.columns["episode_ids"]), kind="stable"))
    seams = np.flatnonzero(joined.run_starts() & ~changes(joined.columns["episode_ids"]))
    if (numbers := joined.columns.get("step_numbers")) is not None:
        go_on = bool((numbers[seams] > numbers[seams - 1]).all())
    else:
        go_on = bool(joined.flagged().any()) and not joined.flagged()[seams - 1].any()
    return replace(joined, runs=np.zeros_like(log.runs), is_batch=False) if len(seams) and go_on else log


def _separate_environments(log: Log) -> Log:
    """Make a run of each environment's rows, keeping their order."""
    envs = log.columns.get("env_ids")
    if envs is None or (switches := changes(envs)).sum() == 1 or log.is_batch or log.is_vector:
        return log
    if (ids := log.columns.get("episode_ids")) is None:
        only_between_episodes = not (switches[1:] & ~log.flagged()[:-1]).any()
    else:
        only_between_episodes = not (switches & ~changes(ids)).any() and not _recurring(ids, log.runs)
    if only_between_episodes or not _recurring(envs, log.runs):
        return replace(log, runs=np.cumsum(switches) - 1)
    if (log.finals >= 0).any():
        raise ValueError("The rows of environments that take turns need one observation for each action.")
    log = replace(log, runs=_first_rows(envs), is_vector=True)
    return log.keep(np.argsort(log.runs, kind="stable"), f"The rows of {len(set(envs))} environments were separated.")


def _checked_step_numbers(log: Log, guessed_name: str) -> Log:
    """Leaves out a column that is only named like a step counter, such as ``T`` for a temperature."""
    numbers = log.columns["step_numbers"]
    is_doubtful = guessed_name and (plain_name(guessed_name) == "t" or numbers.dtype.kind == "f")
    ids = log.columns.get("episode_ids", log.runs)
    steps = np.diff(numbers.astype(float))
    if is_doubtful and (steps < 0).any():
        tick = np.median(steps[steps > 0]) if (steps > 0).any() else 0
        # A counter rises at most steps, and falls only when it starts again near 0.
        counts_up = (steps > 0).mean() > 0.5 and (numbers[1:][steps < 0] <= max(1, 1.5 * tick)).all()
        is_shuffled = numbers.dtype.kind in "iu" and _recurring(ids, log.runs) and numbers.min() <= 1
        if numbers.min() < 0 or not (counts_up or is_shuffled or (steps == -1).mean() > 0.5):
            return log.changing(f"Not used: {guessed_name!r}, which does not count steps.", step_numbers=None)
    steps = steps[~changes(ids)[1:] & (numbers[1:] > numbers.min())]
    if numbers.dtype.kind != "f" and not is_doubtful and (steps == 0).sum() > len(steps) / 3 and (steps == 1).sum() > 4:
        raise ValueError(
            "Several rows have the same step number, as if environments took turns. Name the column that tells them "
            "apart with env_ids=..., or pass step_numbers=False."
        )
    return log


def order_steps(log: Log, guessed_name: str) -> Log:
    """Check that episodes are whole and in order, or sort them if their ids and step numbers say how.

    :param guessed_name: The name of the step numbers; empty if a hint chose them.
    """
    log = _separate_environments(_join_fragments(log)).changing(env_ids=None)
    log = _checked_step_numbers(log, guessed_name) if "step_numbers" in log.columns else log
    ids = log.columns.get("episode_ids")
    if ids is None or not (recurring := _recurring(ids, log.runs)):
        return log
    if (numbers := log.columns.get("step_numbers")) is not None and (log.finals < 0).all():
        order = np.lexsort((numbers, _first_rows(ids), log.runs))
        if (changes(ids[order]) | changes(numbers[order])).all():
            return log.keep(order, "The rows were sorted by episode and step.")
    raise ValueError(
        f"The episode numbers {brief(recurring)} repeat: their rows are not together. If the numbering starts again, "
        "pass episode_ids=False, so that step numbers or end flags mark the episodes. If environments took turns, name "
        "the column that tells them apart with env_ids=...; it may be the episode column."
    )


def _restarts(log: Log) -> np.ndarray | None:
    if (numbers := log.columns.get("step_numbers")) is None:
        return None
    falls = numbers[1:] < numbers[:-1]
    if "episode_ids" not in log.columns and counts_by_one(numbers):
        # After an episode of one step, the first number comes twice.
        falls |= (numbers[1:] == numbers.min()) & (log.flagged()[:-1] | (not log.flags()))
    restarts = np.append(False, falls) & ~log.run_starts()
    falls_on = restarts & (numbers > numbers.min() + 1) & np.append(restarts[1:], False)
    if falls_on.any() or ("episode_ids" in log.columns and (restarts & ~changes(log.columns["episode_ids"])).any()):
        raise ValueError(
            "The step numbers run backwards within an episode. If its number repeats, pass episode_ids=False. "
            "Otherwise sort the rows by episode and step, or pass step_numbers=False if that column is something else."
        )
    return restarts if restarts.any() else None


def _require_agreement(log: Log) -> None:
    """One kind of mark may divide the other's episodes further, as takes divide a sitting, but they may not cross."""
    by_id = changes(log.columns["episode_ids"]) | log.run_starts()
    stated = log.columns["episode_starts"] | log.run_starts()
    if (by_id & ~stated).any() and (stated & ~by_id).any():
        raise ValueError(
            f"The episode numbers disagree with the starts or lengths beside them, first at step "
            f"{(by_id != stated).argmax()}. Pass episode_ids=False to ignore the numbers, or remove the others."
        )


def mark_starts(log: Log, hints: Hints, one_episode: bool) -> Log:
    """Gather all that says where episodes start, apart from end flags and ids, in ``episode_starts``."""
    if log.columns.keys() >= {"episode_ids", "episode_starts"}:
        _require_agreement(log)
    marks = [log.columns.get("episode_starts"), _restarts(log)]
    marks.append(log.run_starts() if log.is_batch else hints.episode_starts(len(log)))
    found = [mark for mark in marks if mark is not None]
    has_other_marks = "episode_ids" in log.columns or log.next_observations is not None
    if hints.time_limit and log.flags() and not found and not has_other_marks:
        # Old D4RL files leave their time-outs unmarked.
        rows = np.arange(len(log))
        starts = np.append(True, log.flagged()[:-1]) | log.run_starts()
        found.append((rows - np.maximum.accumulate(np.where(starts, rows, 0))) % hints.time_limit == 0)
    if one_episode or log.surplus.sum() == 1 or log.is_vector or log.runs[0] != log.runs[-1]:
        found.append(log.run_starts())
    log = log.changing(episode_starts=np.any(found, axis=0) if found else None)
    if not found and not has_other_marks and "timeouts" not in log.columns and not log.flagged().any():
        # Flags that are never set mark nothing: time-outs may be hidden anywhere.
        return log.changing(terminals=None, dones=None)
    return log
