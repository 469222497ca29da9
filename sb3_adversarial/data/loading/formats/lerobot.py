"""LeRobot datasets, v2 and v3: Parquet with a row a frame, and a video for each camera."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sb3_adversarial.core.archive import naming_damage
from sb3_adversarial.core.observations import take
from sb3_adversarial.data import storage
from sb3_adversarial.data.loading import media
from sb3_adversarial.data.loading.columns import Columns, brief
from sb3_adversarial.data.loading.containers import parquet
from sb3_adversarial.data.loading.hints import Hints
from sb3_adversarial.data.loading.log import before, changes
from sb3_adversarial.data.loading.roles import names_in, resolve_hint

_STATE = "observation.state"
_ROLES = {"actions": "action", "episode_ids": "episode_index", "rewards": "next.reward"}


def matches(source: object) -> bool:
    return isinstance(source, Path) and (source / "meta/info.json").is_file()


def _dimension_names(feature: dict[str, Any]) -> list[str]:
    names = feature.get("names") or []
    return [str(name) for name in (next(iter(names.values())) if isinstance(names, dict) else names)]


class _Dataset:
    def __init__(self, root: Path, hints: Hints):
        if not (files := sorted((root / "data").rglob("*.parquet"))):
            raise ValueError("This LeRobot dataset has no Parquet files under data/. Download it whole.")
        self._root = root
        self._hints = hints
        self.table = parquet.read_columns(files, hints)
        with naming_damage(root / "meta/info.json", ValueError, AttributeError):
            self.info = json.loads((root / "meta/info.json").read_bytes())
            self.features = self.info.get("features", {})
        frames, episodes = (
            self.table[resolve_hint(key, key, list(self.table))] for key in ("frame_index", "episode_index")
        )
        self.order = np.lexsort((frames.ravel(), episodes.ravel()))
        self._episodes = episodes.ravel()[self.order]
        self._frames = frames.ravel()[self.order]

    def column(self, name: str) -> Any:
        values = self.table[name]
        if isinstance(values, list):
            raise ValueError(f"The rows of column {name!r} differ in length.")
        return take(values, self.order)

    def at_last_frames(self, name: str) -> np.ndarray:
        """Some datasets set a flag on the frame before the last too."""
        return self.column(name).ravel().astype(bool) & before(changes(self._episodes))

    def _places(self, key: str) -> dict[int, tuple[dict[str, int], float]]:
        """For each episode: what the path of its video is made of, and at which second it starts there."""
        if not (files := sorted((self._root / "meta/episodes").rglob("*.parquet"))):
            size = self.info.get("chunks_size", 1000)
            return {n: ({"episode_chunk": n // size, "episode_index": n}, 0) for n in set(self._episodes.tolist())}
        meta = parquet.read_columns(files, self._hints)
        columns = [meta[f"videos/{key}/{name}"].tolist() for name in ("chunk_index", "file_index", "from_timestamp")]
        return {
            episode: ({"chunk_index": chunk, "file_index": file}, start)
            for episode, chunk, file, start in zip(meta["episode_index"].tolist(), *columns, strict=True)
        }

    def _decoded(self, key: str) -> Iterator[np.ndarray]:
        fps = self.info["fps"]
        places = self._places(key)
        starts = np.flatnonzero(changes(self._episodes))
        seconds = self.column("timestamp").ravel() if "timestamp" in self.table else self._frames / fps
        for episode, times in zip(self._episodes[starts].tolist(), np.split(seconds, starts[1:]), strict=True):
            fields, start = places[episode]
            path = self._root / self.info["video_path"].format(video_key=key, **fields)
            yield from media.video_frames(path, start + times.astype(float), fps)

    def video(self, key: str) -> np.ndarray:
        with naming_damage(self._root / "meta", KeyError):
            self._hints.max_bytes.spend(self._root / key, len(self.order) * int(np.prod(self.features[key]["shape"])))
            return storage.collect(self._decoded(key), key)


def as_columns(source: Path, hints: Hints) -> tuple[Columns, dict[str, Any]]:
    """Its columns, and the role of each."""
    dataset = _Dataset(source, hints)
    cameras = [key for key, feature in dataset.features.items() if feature.get("dtype") in ("video", "image")]
    readers = {name: partial(dataset.column, name) for name in dataset.table}
    readers |= {key: partial(dataset.video, key) for key in cameras if dataset.features[key]["dtype"] == "video"}
    roles: dict[str, Any] = {role: name for role, name in _ROLES.items() if name in readers}
    roles["observations"] = _STATE if _STATE in readers or not cameras else {key: key for key in cameras}
    # Alone, next.done says nothing: every episode's last frame has it.
    if flags := {r: n for r, n in (("timeouts", "next.truncated"), ("terminals", "next.terminated")) if n in readers}:
        flags |= {"dones": "next.done"} if "next.done" in readers else {}
        readers |= {name: partial(dataset.at_last_frames, name) for name in flags.values()}
    roles = {role: hint for role, hint in (roles | flags | hints.columns).items() if hint is not False}
    roles = {role: resolve_hint(role, hint, list(readers)) for role, hint in roles.items()}
    notes = []
    if (declared := dataset.info.get("total_frames", len(dataset.order))) != len(dataset.order):
        notes.append(f"Only {len(dataset.order)} of {declared} frames are on disk.")
    if unread := [key for key in cameras if key not in names_in(roles)]:
        example = {"state": _STATE, "camera": unread[0]}
        notes.append(f"Cameras not read: {brief(unread)}. To read one, pass observations={example}.")
    used = {name: readers[name] for name in names_in(roles)}
    names = {key: _dimension_names(feature) for key, feature in dataset.features.items()}
    return Columns(used, "LeRobot", batched=False, folder=source, dimension_names=names, notes=tuple(notes)), roles
