"""The folders that the imitation library saves through Hugging Face datasets: a row an episode."""

import json
from pathlib import Path
from typing import Any

from sb3_adversarial.core.archive import naming_damage, require_within_limit
from sb3_adversarial.core.extras import import_extra
from sb3_adversarial.data.episodes import Episodes, join_episodes
from sb3_adversarial.data.loading import trajectories
from sb3_adversarial.data.loading.hints import Hints
from sb3_adversarial.data.loading.parquet import to_numpy

NAME = "imitation (Arrow)"


def matches(source: Any) -> bool:
    return isinstance(source, Path) and (source / "state.json").is_file()


def read(source: Path, hints: Hints) -> Episodes:
    ipc = import_extra("pyarrow.ipc", "arrow", f"Reading {source}")
    with naming_damage(source / "state.json", ValueError, KeyError, TypeError):
        shards = [
            source / Path(shard["filename"]).name
            for shard in json.loads((source / "state.json").read_bytes())["_data_files"]
        ]
    require_within_limit(source, sum(shard.stat().st_size for shard in shards), hints.max_bytes)
    episodes = []
    for shard in shards:
        with naming_damage(shard, ValueError), shard.open("rb") as file:
            table = ipc.open_stream(file).read_all()
        if not {"obs", "acts", "terminal"} <= set(table.column_names):
            raise ValueError(f"{shard} has the columns {table.column_names}, not imitation's obs, acts and terminal.")
        for row in range(table.num_rows):
            arrays = (
                to_numpy(name, table[name].slice(row, 1))[0] if name in table.column_names else None
                for name in ("obs", "acts", "rews", "terminal")
            )
            episodes.append(trajectories.episode(*arrays))
    return join_episodes(episodes)
