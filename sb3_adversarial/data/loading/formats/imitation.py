"""The imitation library's trajectories, and their look-alikes: objects, .npz files, Arrow folders and Parquet."""

import json
from collections.abc import Mapping, Sized
from pathlib import Path
from typing import Any

import numpy as np

from sb3_adversarial.core.archive import naming_damage
from sb3_adversarial.core.extras import import_extra
from sb3_adversarial.data.episodes import Episodes, join_episodes, one_episode
from sb3_adversarial.data.loading.arrays import as_arrays, attributes, leading_shape
from sb3_adversarial.data.loading.columns import Columns
from sb3_adversarial.data.loading.containers.parquet import to_numpy
from sb3_adversarial.data.loading.hints import Hints
from sb3_adversarial.data.names import brief, unused_note

_KEYS = ("obs", "acts", "rews", "terminal")


def _episode(observations: object, actions: object, rewards: object, terminal: object) -> Episodes:
    """``terminal`` is true at a time-out too, and false only for an episode that was cut off."""
    columns = {"actions": as_arrays("acts", actions), "rewards": as_arrays("rews", rewards)}
    return one_episode(as_arrays("obs", observations), None if terminal else False, **columns)


def _is_trajectory(item: object) -> bool:
    return hasattr(item, "obs") and hasattr(item, "acts") and not (hasattr(item, "iloc") or hasattr(item, "next_obs"))


def are_trajectories(source: Any) -> bool:
    is_sequence = isinstance(source, Sized) and hasattr(source, "__getitem__") and not hasattr(source, "keys")
    has_items = is_sequence and not hasattr(source, "obs") and getattr(source, "ndim", 1) == 1 and len(source) > 0
    return _is_trajectory(source[0] if has_items else source)


def read_trajectories(source: Any, hints: Hints) -> Episodes:
    def episode(item: Any) -> Episodes:
        found = _episode(item.obs, item.acts, getattr(item, "rews", None), getattr(item, "terminal", True))
        return found.noting(*unused_note(name for name in attributes(item) if name not in _KEYS))

    return join_episodes(map(episode, [source] if _is_trajectory(source) else source))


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
    if not isinstance(source, Columns) or not source.is_table or not {"obs", "acts", "terminal"} <= source.keys():
        return False
    observations, actions, terminal = (leading_shape(source[key]) for key in ("obs", "acts", "terminal"))
    if len(terminal) > 1 or len(actions) < 2 or observations[1:2] != (actions[1] + 1,):
        return False
    # A row a step looks the same if an observation has one number more than an action.
    return len(observations) > 2 or np.asarray(source["obs"][0]).dtype.kind != "f"


def read_table(source: Mapping, hints: Hints) -> Episodes:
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

    def episodes(shard: Path) -> Episodes:
        hints.max_bytes.spend(shard, shard.stat().st_size)
        with naming_damage(shard, ValueError), shard.open("rb") as file:
            table = arrow.ipc.open_stream(file).read_all()
        if not {"obs", "acts", "terminal"} <= set(names := table.column_names):
            raise ValueError(f"{shard} has the columns {brief(names)}, not imitation's obs, acts and terminal.")
        return read_table({key: to_numpy(key, table[key]) if key in _KEYS else None for key in names}, hints)

    return join_episodes(map(episodes, shards))
