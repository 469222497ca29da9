"""The imitation library's trajectories, and their look-alikes: objects, .npz files, Arrow folders and Parquet."""

import json
from collections.abc import Iterator, Mapping, Sized
from pathlib import Path
from typing import Any

import numpy as np

from sb3_adversarial.core.archive import naming_damage
from sb3_adversarial.core.extras import import_extra
from sb3_adversarial.core.observations import Obs
from sb3_adversarial.data.episodes import Episodes, join_episodes, one_episode
from sb3_adversarial.data.loading.columns import Columns
from sb3_adversarial.data.loading.containers.parquet import to_numpy
from sb3_adversarial.data.loading.hints import Hints
from sb3_adversarial.data.loading.selection import leading_shape
from sb3_adversarial.data.names import brief, unused_note
from sb3_adversarial.data.steps import as_arrays

_KEYS = ("obs", "acts", "rews", "terminal")


def _observations(values: object) -> Obs:
    # imitation's DictObs has items(), but is not a mapping.
    return as_arrays("obs", dict(values.items()) if hasattr(values, "items") else values)


def _episode(observations: object, actions: object, rewards: object, terminal: object) -> Episodes:
    """``terminal`` is true at a time-out too, and false only for an episode that was cut off."""
    columns = {"actions": as_arrays("acts", actions), "rewards": None if rewards is None else np.asarray(rewards)}
    return one_episode(_observations(observations), None if terminal else False, **columns)


def _has_fields(item: object) -> bool:
    return hasattr(item, "obs") and hasattr(item, "acts") and not hasattr(item, "iloc")


def are_transitions(source: object) -> bool:
    return _has_fields(source) and hasattr(source, "next_obs")


def transition_columns(source: Any) -> Columns:
    columns = {"observations": _observations(source.obs), "next_observations": _observations(source.next_obs)}
    others = {name: values for name in ("acts", "dones", "rews") if (values := getattr(source, name, None)) is not None}
    return Columns.of(columns | others, "trajectory objects", batched=False)


def are_trajectories(source: Any) -> bool:
    if _has_fields(source):
        return not are_transitions(source)
    is_sequence = isinstance(source, Sized) and hasattr(source, "__getitem__") and not hasattr(source, "keys")
    return is_sequence and getattr(source, "ndim", 1) == 1 and len(source) > 0 and _has_fields(source[0])


def read_trajectories(source: Any, hints: Hints) -> Episodes:
    items = [source] if _has_fields(source) else source
    return join_episodes(_episode(t.obs, t.acts, getattr(t, "rews", None), getattr(t, "terminal", True)) for t in items)


def is_npz(source: object) -> bool:
    return isinstance(source, Mapping) and all(key in source for key in ("obs", "acts", "indices", "terminal"))


def read_npz(source: Mapping, hints: Hints) -> Episodes:
    actions = np.asarray(source["acts"])
    ended = np.asarray(source["terminal"], bool)
    lengths = np.diff(np.asarray(source["indices"], np.int64), prepend=0, append=len(actions))
    rewards = np.asarray(source["rews"]) if "rews" in source else None
    return Episodes(
        np.asarray(source["obs"]),
        lengths,
        has_final=np.ones(len(lengths), bool),
        terminated=np.zeros(len(lengths), bool),
        inferred=ended,
        actions=actions,
        rewards=rewards,
        notes=unused_note(key for key in source if key not in (*_KEYS, "indices")),
    )


def is_table(source: object) -> bool:
    """A row an episode, as on the Hugging Face Hub."""
    if not (
        isinstance(source, Columns) and source.is_table and all(key in source for key in ("obs", "acts", "terminal"))
    ):
        return False
    observations, actions, terminal = (leading_shape(source[key]) for key in ("obs", "acts", "terminal"))
    if len(terminal) > 1 or len(actions) < 2 or observations[1:2] != (actions[1] + 1,):
        return False
    # A row a step looks the same if an observation has one number more than an action.
    return len(observations) > 2 or np.asarray(source["obs"][0]).dtype.kind != "f"


def read_table(source: Columns, hints: Hints) -> Episodes:
    columns = [source[key] if key in source else [None] * len(source["acts"]) for key in _KEYS]
    episodes = join_episodes(_episode(*row) for row in zip(*columns, strict=True))
    return episodes.noting(*unused_note(key for key in source if key not in _KEYS))


def is_arrow_folder(source: object) -> bool:
    return isinstance(source, Path) and (source / "state.json").is_file() and any(source.glob("*.arrow"))


def read_arrow_folder(source: Path, hints: Hints) -> Episodes:
    arrow = import_extra("pyarrow", "arrow", f"Reading {source}")
    with naming_damage(source / "state.json", ValueError, KeyError, TypeError):
        listed = json.loads((source / "state.json").read_bytes())["_data_files"]
        shards = [source / Path(shard["filename"]).name for shard in listed]

    def episodes(shard: Path) -> Iterator[Episodes]:
        hints.max_bytes.spend(shard, shard.stat().st_size)
        with naming_damage(shard, ValueError), shard.open("rb") as file:
            table = arrow.ipc.open_stream(file).read_all()
        if not {"obs", "acts", "terminal"} <= set(names := table.column_names):
            raise ValueError(f"{shard} has the columns {brief(names)}, not imitation's obs, acts and terminal.")
        for row in range(table.num_rows):
            parts = (to_numpy(key, table[key].slice(row, 1))[0] if key in names else None for key in _KEYS)
            yield _episode(*parts).noting(*unused_note(key for key in names if key not in _KEYS))

    return join_episodes(episode for shard in shards for episode in episodes(shard))
