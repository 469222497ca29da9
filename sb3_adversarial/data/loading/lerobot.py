"""LeRobot datasets, v2 and v3: the state and action columns. Cameras are separate videos, and are not read."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from sb3_adversarial.core.archive import naming_damage
from sb3_adversarial.core.observations import take
from sb3_adversarial.data.episodes import Episodes
from sb3_adversarial.data.loading import arrays, parquet
from sb3_adversarial.data.loading.columns import gather, resolve_hint
from sb3_adversarial.data.loading.hints import Hints

NAME = "LeRobot"
_COLUMNS = {
    "observations": "observation.state",
    "actions": "action",
    "episode_ids": "episode_index",
    "step_numbers": "frame_index",
}


def matches(source: Any) -> bool:
    return isinstance(source, Path) and (source / "meta/info.json").is_file()


def read(source: Path, hints: Hints) -> Episodes:
    if not (files := sorted((source / "data").rglob("*.parquet"))):
        raise ValueError("This LeRobot dataset has no Parquet files under data/. Download it whole.")
    table = parquet.read_columns(files, hints)
    wanted = _COLUMNS | ({"rewards": "next.reward"} if "next.reward" in table else {}) | hints.columns
    columns = {
        role: gather(table, resolve_hint(role, hint, list(table))) for role, hint in wanted.items() if hint is not False
    }
    order = np.lexsort((columns["step_numbers"].ravel(), table["episode_index"].ravel()))
    episodes = arrays.from_flat({role: take(values, order) for role, values in columns.items()}, hints)
    with naming_damage(source / "meta/info.json", ValueError, AttributeError):
        declared = json.loads((source / "meta/info.json").read_bytes()).get("total_frames", len(order))
    return (
        episodes if declared == len(order) else episodes.noting(f"Only {len(order)} of {declared} frames are on disk.")
    )
