"""What people build in a loop, as named columns: lists of steps or of episodes, DataFrames, and bare arrays."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import is_dataclass, replace
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from sb3_adversarial.core.observations import map_obs, rows_equal, take
from sb3_adversarial.data.loading.arrays import as_arrays, attributes, flattened, leading_shape
from sb3_adversarial.data.loading.columns import Columns, NoStepsError, by_name
from sb3_adversarial.data.loading.hints import Hints
from sb3_adversarial.data.loading.roles import ALIASES, Choice, names_in, resolve_hint
from sb3_adversarial.data.names import brief, plain_name

_MOST_FIELDS = 8
_SAMPLE = 200


def _as_mapping(item: object) -> Mapping | None:
    if isinstance(item, Mapping):
        return item
    if hasattr(item, "_asdict"):
        return item._asdict()
    if is_dataclass(item):
        return {name: getattr(item, name) for name in item.__dataclass_fields__}
    return vars(item) if isinstance(item, SimpleNamespace) else None


def _is_record(item: object) -> bool:
    """Whether its parts play different roles, as in ``(obs, action)``, and are not rows of one kind."""
    if _as_mapping(item) is not None:
        return True
    if not isinstance(item, list | tuple) or not 2 <= len(item) <= _MOST_FIELDS:
        return False
    shapes = [leading_shape(part) for part in item]
    if not any(shapes) and not any(isinstance(part, Mapping) for part in item):
        kinds = {np.asarray(part).dtype.kind for part in item}
        return kinds != {"f"} if isinstance(item, tuple) else len(kinds) > 1 and not kinds <= {"i", "f"}
    if all(map(_is_record, item)):
        return False
    if len({shape[1:] for shape in shapes}) == 1 and len(shapes[0]) > 1:
        # Episodes of one kind, unless they are two and fit each other as observations and actions do.
        return len(item) == 2 and shapes[0][0] - shapes[1][0] in ((0, 1) if isinstance(item, tuple) else (1,))
    return isinstance(item, tuple) or len(set(shapes)) > 1 or len({type(part) is dict for part in item}) > 1


def _are_records(items: object) -> bool:
    return isinstance(items, list | tuple) and len(items) > 0 and all(map(_is_record, items[:_SAMPLE]))


def _guess_roles(fields: list) -> dict[int, str]:
    """The role at each position. Observations come first, and the action before any reward or flag."""
    shapes = [leading_shape(field) for field in fields]
    of_episodes = len(shapes[0]) > 1 and all(len(shape) > 1 and shapes[0][1] - shape[1] in (0, 1) for shape in shapes)
    samples = {}
    for index, field in enumerate(fields):
        with suppress(ValueError, TypeError):  # Parts such as info make no array.
            samples[index] = as_arrays("", map_obs(lambda part: part[:_SAMPLE], field[0] if of_episodes else field))
    first = samples.pop(0, None)
    alike = [index for index, sample in samples.items() if map_obs(np.shape, sample) == map_obs(np.shape, first)]
    equal = {index: rows_equal(take(samples[index], slice(-1)), take(first, slice(1, None))) for index in alike}
    following = [index for index in alike if equal[index].sum() > len(equal[index]) / 2 and len(fields) > 2]
    action = 2 if following[:1] == [1] else 1
    # Shuffled steps do not follow each other, but their next observations still have the right shape.
    following = following or [index for index in alike if index != action and len(shapes[0]) > 1]
    roles = {0: "observations", action: "actions"} | dict.fromkeys(following[:1], "next_observations")
    rest = {i: x for i, x in samples.items() if i not in roles and isinstance(x, np.ndarray) and x.dtype.kind in "biuf"}
    numbers = [index for index, sample in rest.items() if sample.dtype != bool]
    sparse = [index for index in numbers if np.isin(rest[index], (0, 1)).all() and rest[index].mean() < 0.5]
    if len(rest) == 1 and sparse:  # A lone column of mostly zeros could be a sparse reward or an end flag.
        return roles
    roles |= dict.fromkeys(sorted(numbers, key=sparse.__contains__)[:1], "rewards")
    flags = [index for index in rest if index not in roles and (index not in numbers or index in sparse)]
    return roles | dict(zip(flags, ("dones",) if len(flags) == 1 else ("terminals", "timeouts"), strict=False))


def _by_position(fields: list, hints: Hints, **details: Any) -> Columns:
    roles = _guess_roles(fields)
    names = [roles.get(index, f"item {index}") for index in range(len(fields))]
    if "rewards" in names and "actions" not in hints.columns:
        actions, rewards = (fields[names.index(role)] for role in ("actions", "rewards"))
        are_scalars = len(leading_shape(actions)) == len(leading_shape(rewards)) == 1 and len(actions) > 20
        if are_scalars and all(x == actions[0] for x in actions) and any(x != rewards[0] for x in rewards):
            raise ValueError(
                f"Part {names.index('actions')} of each step never changes, and so is hardly the action. Give "
                f"positions, for example actions={names.index('rewards')}, rewards={names.index('actions')}."
            )
    note = f"The parts were read as {', '.join(names)}. If not, give positions, as in actions=2, or actions=False."
    is_obvious = len(fields) == 2 and leading_shape(fields[0]) != leading_shape(fields[1])
    notes = () if is_obvious or hints.columns else (note,)
    return Columns.of(dict(zip(names, fields, strict=True)), "list", has_names=False, notes=notes, **details)


def _transposed(items: Sequence, hints: Hints) -> Columns:
    """A column for each key or position of the records."""
    mappings = [_as_mapping(item) for item in items]
    for index, (item, mapping) in enumerate(zip(items, mappings, strict=True)):
        is_alike = (mapping is None) == (mappings[0] is None)
        if not is_alike or (mapping is None and (not isinstance(item, list | tuple) or len(item) != len(items[0]))):
            raise ValueError(f"Item {index} is {brief(item)}, unlike those before it. Give them all the same parts.")
    if mappings[0] is None:
        return _by_position([list(field) for field in zip(*items, strict=True)], hints, from_list=True)

    def read(key: object) -> list:
        values = [mapping.get(key) for mapping in mappings if mapping is not None]
        if (missing := next((index for index, value in enumerate(values) if value is None), None)) is not None:
            raise ValueError(f"Item {missing} has no {key!r}, counting from 0. Repair it, or remove that episode.")
        return values

    keys = dict.fromkeys(key for mapping in mappings for key in mapping or ())
    return Columns({str(key): partial(read, key) for key in keys}, "list", is_table=True, from_list=True)


def _steps_within(item: Any) -> list | None:
    """The steps of an episode that is a list of them, or a dict with one such list; else ``None``."""
    if not isinstance(item, Mapping):
        return item if _are_records(item) and not _is_record(item) else None
    if any(plain_name(key) in ALIASES["observations"] for key in item):
        return None
    lists = [value for value in item.values() if isinstance(value, list) and _are_records(value)]
    return lists[0] if len(lists) == 1 else None


def _beside_steps(item: object) -> list[str]:
    return [str(key) for key, value in item.items() if not _are_records(value)] if isinstance(item, Mapping) else []


def _of_list(items: Sequence, hints: Hints) -> Columns:
    if not len(items):
        raise NoStepsError("The demonstrations are empty: there are no episodes.")
    if all(_steps_within(item) is not None for item in items):
        episodes = [_steps_within(item) or [] for item in items]
        steps = _transposed([step for episode in episodes for step in episode], hints)
        own: dict[str, Callable[[], object]] = {"episode_lengths": lambda: [len(episode) for episode in episodes]}
        others = {key for item in items for key in _beside_steps(item)}
        for key in [key for key in others if plain_name(key) in ALIASES["successes"] and key not in steps]:
            own[key] = partial(list, [item.get(key) for item in items])
        return replace(
            steps, readers={**steps.readers, **own}, batched=False, others=tuple(sorted(others - own.keys()))
        )
    if _are_records(items):
        return _transposed(items, hints)
    shapes = [leading_shape(item) for item in items[:_SAMPLE]]
    is_pair = len(items) == 2 and len(shapes[0]) > 1 and shapes[0] == shapes[1] and "actions" not in hints.columns
    if all(shapes) and (_is_record(items) or is_pair) and hints.columns.get("actions") is not False:
        return _by_position(list(items), hints, one_episode=True)
    are_episodes = len(shapes[0]) > 1 and (len(set(shapes)) > 1 or hasattr(items[0], "shape"))
    return _of_array(list(items) if are_episodes else as_arrays("the list", items), hints)


def _of_array(array: Any, hints: Hints) -> Columns:
    """One array, or one for each episode, whose last axis holds the columns."""
    is_list = isinstance(array, list)
    first = as_arrays("the array", array[0] if is_list else array)
    positions = list(range(first.shape[-1])) if first.ndim > 1 else []
    names = list(map(str, positions))
    chosen = {role: resolve_hint(role, hint, names) for role, hint in hints.columns.items() if hint is not False}

    def picked(choice: Choice) -> object:
        columns = np.array(choice, int)
        return [as_arrays("", part)[..., columns] for part in array] if is_list else first[..., columns]

    if "observations" in chosen:
        picks = {role: map_obs(picked, choice) for role, choice in chosen.items()}
        others = tuple(f"column {name}" for name in names if name not in names_in(chosen))
        return Columns.of(picks, has_names=False, roles={role: role for role in picks}, others=others)
    sample = first[:10_000] if first.ndim < 4 else first[:1]
    whole = sample % 1 == 0 if first.dtype.kind == "f" and first.ndim > 1 else np.ones(1, bool)
    if chosen or ("actions" not in hints.columns and whole[..., -1].all() and not whole.all()):
        raise ValueError(
            f"Found one array of shape {first.shape}, and cannot tell which of its columns are what. Say which, for "
            f"example observations={brief(positions[:-1])}, actions={len(positions) - 1}; or actions=False for states "
            "only."
        )
    note = "The array was read as states only. If not, pass observations=[...], actions=[...]."
    return Columns.of({"observations": array if is_list else first}, has_names=False, notes=(note,))


def _of_frame(frame: Any) -> Columns:
    if any(name is not None for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)

    def read(position: int) -> object:
        values = frame.iloc[:, position].to_numpy()
        if values.dtype.hasobject and len(values) and not np.isscalar(values[0]) and values[0] is not None:
            return list(values)
        return values.view(np.int64) if values.dtype.kind in "mM" else values

    names = ["_".join(filter(None, map(str, name))) if isinstance(name, tuple) else str(name) for name in frame.columns]
    return Columns(by_name(names, read), "DataFrame", is_table=True)


def _is_numbered(value: object) -> bool:
    return isinstance(value, dict) and bool(value) and all(str(key).isdigit() for key in value)


def _of_dict(mapping: dict, hints: Hints) -> Columns:
    """Also JSON that wraps its steps or episodes in a dict, and the layouts of ``DataFrame.to_json``."""
    if {"columns", "data"} <= mapping.keys() <= {"columns", "data", "index"}:
        return _transposed([dict(zip(mapping["columns"], row, strict=True)) for row in mapping["data"]], hints)
    if all(map(_is_numbered, mapping.values())):
        return Columns.of({name: list(rows.values()) for name, rows in mapping.items()}, is_table=True)
    is_hinted = any(isinstance(name, str) and name in mapping for name in names_in(hints.columns))
    if is_hinted or any(plain_name(key) in ALIASES["observations"] for key in mapping):
        return Columns.of(mapping)
    if (steps := _steps_within(mapping)) is not None:
        columns = _of_list(steps, hints)
        return replace(columns, others=(*columns.others, *_beside_steps(mapping)))
    if _is_numbered(mapping) or all(isinstance(value, list) and _are_records(value) for value in mapping.values()):
        return _of_list(list(mapping.values()), hints)
    return Columns.of(flattened(mapping))


def as_columns(source: object, hints: Hints) -> Columns:
    """For any source that is in memory."""
    if isinstance(source, dict) and source:
        return _of_dict(source, hints)
    if hasattr(source, "iloc") and hasattr(source, "columns"):
        return _of_frame(source)
    if isinstance(source, np.ndarray) and source.dtype.names:
        return Columns.of({name: source[name] for name in source.dtype.names})
    if hasattr(source, "next_obs") and hasattr(source, "acts"):  # imitation's Transitions
        fields = {name: getattr(source, name, None) for name in ("obs", "next_obs", "acts", "dones", "rews")}
        columns = {name: values for name, values in fields.items() if values is not None}
        others = tuple(name for name in attributes(source) if name not in columns)
        return Columns.of(columns, "trajectory objects", batched=False, others=others)
    if isinstance(source, np.ndarray) and source.dtype.hasobject:
        return as_columns(source.tolist(), hints)
    if isinstance(source, np.ndarray) or hasattr(source, "detach"):
        return _of_array(source, hints)
    if (mapping := _as_mapping(source)) is not None:
        return source if isinstance(source, Columns) else Columns.of(mapping)
    if isinstance(source, Sequence) and not isinstance(source, str | bytes):
        return _of_list(source if isinstance(source, list | tuple) else list(source), hints)
    raise NoStepsError(
        f"Cannot read demonstrations from a {type(source).__name__}. Give a path, a mapping of arrays, a DataFrame, a "
        "list of steps or of episodes, a Minari dataset, or a replay buffer."
    )
