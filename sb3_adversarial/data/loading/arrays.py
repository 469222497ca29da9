"""Arrays under telling names: D4RL, Stable-Baselines 2, OpenAI Baselines, tables, and home-made files."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from sb3_adversarial.core.observations import leaves, map_obs, n_rows, take
from sb3_adversarial.data.episodes import Episodes, join_episodes, one_episode
from sb3_adversarial.data.loading.columns import assign_roles, gather, resolve_hint
from sb3_adversarial.data.loading.hints import Hints
from sb3_adversarial.data.loading.steps import Steps, as_arrays, drop_leaked_resets, one_a_row

NAME = "arrays"
_KNOWN_LAYOUTS = {
    "Stable-Baselines 2": {"obs", "actions", "episode_starts", "episode_returns"},
    "OpenAI Baselines": {"obs", "acs", "ep_rets"},
    "D4RL": {"observations", "actions", "rewards", "terminals"},
}
_END_FLAGS = ("terminals", "timeouts", "dones")
_HARMLESS = {"episode_returns", "ep_rets", "infos", "info", "metadata", "index", "Unnamed: 0", "time", "timestamp", ""}


def matches(source: Any) -> bool:
    return isinstance(source, Mapping | np.ndarray)


def describe(source: Any) -> str:
    names = set(source) if isinstance(source, Mapping) else set()
    container = getattr(source, "container", NAME)
    return next((f"{name} ({container})" for name, keys in _KNOWN_LAYOUTS.items() if keys <= names), container)


def read(source: Any, hints: Hints) -> Episodes:
    if isinstance(source, np.ndarray) and source.dtype.names:
        source = {name: source[name] for name in source.dtype.names}
    columns, notes = (
        _columns_of_array(source, hints) if isinstance(source, np.ndarray) else _named_columns(source, hints)
    )
    if _is_batched(columns, hints):
        one_each = replace(hints, single_episode=True, episode_length=None)
        episodes = join_episodes([from_flat(episode, one_each) for episode in _unbatched(columns)])
        notes.append("The first axis was read as episodes and the second as steps. If not, pass batched=False.")
    else:
        episodes = from_flat(columns, hints)
    return replace(episodes, notes=(*notes, *episodes.notes))


def _named_columns(source: Mapping[Any, Any], hints: Hints) -> tuple[dict[str, Any], list[str]]:
    names = list(source)
    chosen, left_over = assign_roles(names, hints.columns, getattr(source, "is_table", False))
    left_over = [name for name in left_over if str(name).partition("/")[0] not in _HARMLESS]
    if "observations" not in chosen:
        example = names[:-1] or names if getattr(source, "has_names", True) else list(range(max(len(names) - 1, 1)))
        raise ValueError(
            f"Cannot tell which are the observations. Found: {names}. Say which, for example "
            f"observations={example[:8]}, and likewise actions=..., or actions=False if there are none."
        )
    if "actions" not in chosen and "actions" not in hints.columns and left_over:
        raise ValueError(
            f"Cannot tell whether any of {left_over} are the actions. Say which, for example "
            f"actions={left_over[0]!r}, or pass actions=False if there are none."
        )
    labels = getattr(source, "labels", {})
    may_be_text = ("episode_ids", "contexts", "env_ids", "step_numbers")
    columns = {
        role: labels[choice]()
        if role in may_be_text and isinstance(choice, str) and choice in labels
        else gather(source, choice)
        for role, choice in chosen.items()
    }
    return columns, [f"Not used: {left_over}."] if left_over else []


def _columns_of_array(array: np.ndarray, hints: Hints) -> tuple[dict[str, Any], list[str]]:
    """One array, whose last axis holds the columns."""
    positions = list(range(array.shape[-1])) if array.ndim > 1 else []
    chosen = {role: resolve_hint(role, hint, positions) for role, hint in hints.columns.items() if hint is not False}
    if "observations" in chosen:
        return {role: map_obs(lambda columns: array[..., columns], choice) for role, choice in chosen.items()}, []
    whole = array % 1 == 0 if array.dtype.kind == "f" and array.ndim > 1 else np.ones(1, bool)
    if chosen or ("actions" not in hints.columns and whole[..., -1].all() and not whole.all()):
        raise ValueError(
            f"Found one array of shape {array.shape}, and cannot tell which of its columns are what. Say which, for "
            f"example observations={positions[:-1]}, actions={len(positions) - 1}; or actions=False for states only."
        )
    return {"observations": array}, [
        "The array was read as states only. If not, pass observations=[...], actions=[...]."
    ]


def _is_batched(columns: dict[str, Any], hints: Hints) -> bool:
    """Whether the arrays are ``(episodes, steps, ...)``, and not ``(steps, ...)``."""
    if hints.batched is not None:
        return hints.batched
    observations: Any = next(iter(leaves(columns["observations"]).values()), ())
    if np.isscalar(observations) or getattr(observations, "ndim", 1) == 0 or not len(observations):
        return False
    first = observations[0]
    if isinstance(first, Mapping) or np.ndim(first) == 0:
        return False
    for role in ("rewards", *_END_FLAGS, "episode_starts", "episode_ids"):
        if role in columns and np.ndim(columns[role][:1]) > 0 and len(columns[role]):
            return np.size(columns[role][0]) > 1 or len({np.size(row) for row in columns[role][:100]}) > 1
    if "next_observations" in columns and np.ndim(first) == 1:
        return False
    if "actions" in columns and len(columns["actions"]):
        first_actions = np.shape(columns["actions"][0])
        return np.ndim(first) > 1 and first_actions[:1] in ((len(first),), (len(first) - 1,)) and len(first) > 2
    return np.ndim(first) == 2 and np.asarray(first).dtype != np.uint8


def _unbatched(columns: dict[str, Any]) -> Iterator[dict[str, Any]]:
    count = n_rows(columns["observations"])
    for role, values in columns.items():
        if n_rows(values) != count:
            raise ValueError(f"observations has {count} episodes but {role} has {n_rows(values)}.")
    for index in range(count):
        episode = {role: take(values, index) for role, values in columns.items()}
        length, context = episode.pop("episode_lengths", None), episode.pop("contexts", None)
        episode = {role: as_arrays(role, values) for role, values in episode.items()}
        width = min(map(n_rows, episode.values()))
        length = _unpadded_length(episode, width) if length is None else int(length)
        episode = {role: take(values, slice(length + n_rows(values) - width)) for role, values in episode.items()}
        yield episode if context is None else episode | {"contexts": np.repeat([context], length, axis=0)}


def _unpadded_length(episode: dict[str, Any], width: int) -> int:
    """After a short episode's end, a padded array holds zeros, or repeats the end."""
    ends = np.any([episode[role].reshape(-1)[:width] != 0 for role in _END_FLAGS if role in episode], axis=0)
    if not ends.any():
        return width
    length = int(ends.argmax()) + 1
    is_blank = not any(part[length + 1 :].any() for part in leaves(episode["observations"]).values())
    return length if is_blank or ends[length:].all() else width


def from_flat(columns: dict[str, Any], hints: Hints) -> Episodes:
    """Episodes from arrays by role, with one row a step."""
    columns = {role: as_arrays(role, values) for role, values in columns.items() if values is not None}
    actions = columns.get("actions")
    if isinstance(actions, np.ndarray) and actions.dtype.kind in "iu" and actions.shape[1:] == (1,):
        columns["actions"] = actions[:, 0]
    lengths, step_numbers, env_ids = (
        columns.pop(role, None) for role in ("episode_lengths", "step_numbers", "env_ids")
    )
    if lengths is not None and hints.episode_length is None:
        hints = replace(hints, episode_length=lengths)
    if isinstance(actions, np.ndarray) and n_rows(columns["observations"]) > len(actions) > 0:
        return _with_final_observations(columns, hints)
    steps = Steps(**columns)
    starts = _episode_starts(steps, step_numbers, env_ids, hints)
    only_terminals = all(getattr(steps, role) is None for role in ("timeouts", "episode_ids", "next_observations"))
    if starts is None and only_terminals:
        # Flags that are never set mark nothing: time-outs may be hidden anywhere.
        for role in ("terminals", "dones"):
            if getattr(steps, role) is not None and not getattr(steps, role).any():
                setattr(steps, role, None)
    steps.episode_starts = starts
    episodes = steps.to_episodes()
    return episodes if hints.keep_final_observations else drop_leaked_resets(episodes)


def _with_final_observations(columns: dict[str, Any], hints: Hints) -> Episodes:
    """More observations than actions: each episode has its final one."""
    observations, count = columns["observations"], len(columns["actions"])
    surplus = n_rows(observations) - count
    bare = columns | {"observations": np.zeros(count), "next_observations": None}
    episodes = from_flat(bare, hints)
    if not episodes.marked and surplus == 1:
        episodes = one_episode(observations, None, actions=episodes.actions, rewards=episodes.rewards)
    if not episodes.marked or surplus != len(episodes.lengths):
        raise ValueError(
            f"observations has {count + surplus} rows but actions has {count}. Give one observation a step, or one "
            "more for each episode together with where episodes end."
        )
    return replace(episodes, observations=observations, has_final=np.ones(surplus, bool))


def _episode_starts(steps: Steps, step_numbers: Any, env_ids: Any, hints: Hints) -> np.ndarray | None:
    """All that says where episodes start, apart from end flags and episode ids."""
    count = n_rows(steps.observations)
    marks: list[Any] = [steps.episode_starts, hints.episode_starts(count)]
    for name, ids in (("episode", steps.episode_ids), ("environment", env_ids)):
        if ids is not None and len(ids) == count and (ids[1:] != ids[:-1]).sum() >= len(np.unique(ids)):
            raise ValueError(
                f"The rows of one {name} are not together. Sort them by environment, episode and step. If the "
                "numbering just starts again, pass episode_ids=False and mark the ends in another way."
            )
    if env_ids is not None and len(env_ids) == count and len(np.unique(env_ids)) > 1:
        marks.append(np.append(True, one_a_row("env_id", env_ids)[1:] != env_ids.ravel()[:-1]))
    if step_numbers is not None and step_numbers.shape == (count,) and step_numbers.dtype.kind in "iuf":
        restarts = np.append(False, step_numbers[1:] < step_numbers[:-1])
        if (restarts & (step_numbers > step_numbers.min() + 1) & np.append(restarts[1:], False)).any() or (
            steps.episode_ids is not None and (restarts[1:] & (steps.episode_ids[1:] == steps.episode_ids[:-1])).any()
        ):
            raise ValueError("The step numbers run backwards within an episode. Sort the rows by episode and step.")
        marks.append(restarts if restarts.any() else None)
    marks = [mark for mark in marks if mark is not None]
    ends = [flags for role in _END_FLAGS if (flags := getattr(steps, role)) is not None]
    if hints.time_limit and ends and not marks and steps.episode_ids is None and steps.next_observations is None:
        # Old D4RL files leave their time-outs unmarked.
        rows = np.arange(count)
        latest_start = np.maximum.accumulate(np.where(np.append(True, np.any(ends, axis=0)[:-1]), rows, 0))
        marks.append((rows - latest_start) % hints.time_limit == 0)
    return np.any(marks, axis=0) if marks else None
