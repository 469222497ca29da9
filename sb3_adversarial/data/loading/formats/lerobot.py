"""LeRobot datasets, v2 and v3: Parquet with a row a frame, and a video for each camera."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from sb3_adversarial.core.archive import naming_damage
from sb3_adversarial.core.observations import Obs, take
from sb3_adversarial.data import storage
from sb3_adversarial.data.loading import media
from sb3_adversarial.data.loading.columns import Columns
from sb3_adversarial.data.loading.containers import parquet
from sb3_adversarial.data.loading.hints import Hints
from sb3_adversarial.data.loading.log import changes
from sb3_adversarial.data.loading.roles import ALIASES, names_in
from sb3_adversarial.data.names import brief, plain_name
from sb3_adversarial.data.repairs import resized

_STANDARD = {"actions": "action", "episode_ids": "episode_index", "step_numbers": "frame_index"}
#: The ``info`` of a depth video, where it does not say otherwise. Depths are in metres.
_DEPTH = {"video.depth_min": 0.01, "video.depth_max": 10.0, "video.shift": 3.5, "video.use_log": True}


def matches(source: object) -> bool:
    return isinstance(source, Path) and (source / "meta/info.json").is_file()


def _dimension_names(names: object) -> list[str]:
    """From a list, a dict of lists such as ``{"motors": [...]}``, or a dict of positions."""
    if isinstance(names, dict) and all(isinstance(position, int) for position in names.values()):
        return sorted(names, key=names.__getitem__)
    return [str(name) for name in names_in(names or [])]


def _depths(codes: np.ndarray, info: dict) -> np.ndarray:
    """The 12-bit codes are evenly spaced in depth or in its logarithm. The result is in the unit that was recorded."""
    low, high, shift, is_log = ((_DEPTH | info)[key] for key in _DEPTH)
    metres = np.geomspace(low + shift, high + shift, 4096) - shift if is_log else np.linspace(low, high, 4096)
    return (metres * (1 if info.get("depth_unit") == "m" else 1000)).astype(np.float32)[codes]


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
        with naming_damage(root / "data", KeyError):
            frames = self.table["frame_index"].ravel()
            episodes = self.table["episode_index"].ravel()
        self.order = np.lexsort((frames, episodes))
        self._numbers_repeat = not (changes(episodes[self.order]) | changes(frames[self.order])).all()
        if self._numbers_repeat:  # Sorting would interleave the takes. The pipeline reports them.
            self.order = np.arange(len(frames))
        self._episodes = episodes[self.order]
        self._frames = frames[self.order]
        self._starts = np.flatnonzero(changes(self._episodes) | np.append(True, np.diff(self._frames) <= 0))

    def column(self, name: str) -> Obs:
        values = self.table[name]
        if isinstance(values, list):
            raise ValueError(f"The rows of column {name!r} differ in length.")
        if plain_name(name) in ALIASES["successes"]:  # LeRobot counts a success at any frame.
            reached = np.maximum.reduceat(values.ravel()[self.order], self._starts)
            return np.repeat(reached, np.diff(self._starts, append=len(values)))
        return take(values, self.order)

    def _places(self, key: str) -> dict[int, dict]:
        """For each episode, the fields of its video's path, and in v3 the seconds that it takes up there."""
        if not (files := sorted((self._root / "meta/episodes").rglob("*.parquet"))):
            size = self.info.get("chunks_size", 1000)
            return {n: {"episode_chunk": n // size, "episode_index": n} for n in set(self._episodes.tolist())}
        meta = parquet.read_columns(files, self._hints)
        prefix = f"videos/{key}/"
        fields = {name.removeprefix(prefix): meta[name].tolist() for name in meta if name.startswith(prefix)}
        return {n: take(fields, row) for row, n in enumerate(meta["episode_index"].tolist())}

    def _decoded(self, key: str) -> Iterator[np.ndarray]:
        fps = self.info["fps"]
        places = self._places(key)
        info = self.features[key].get("info") or self.features[key].get("video_info") or {}
        is_depth = bool(info.get("is_depth_map") or info.get("video.is_depth_map"))
        seconds = self.table["timestamp"].ravel()[self.order] if "timestamp" in self.table else self._frames / fps
        for episode, times in zip(
            self._episodes[self._starts].tolist(), np.split(seconds, self._starts[1:]), strict=True
        ):
            place = places[episode]
            path = self._root / self.info["video_path"].format(video_key=key, **place)
            start = place.get("from_timestamp", 0)
            span = round((place["to_timestamp"] - start) * fps) if "to_timestamp" in place else len(times)
            span = media.count_frames(path) if "episode_chunk" in place else span
            if span != len(times):
                raise ValueError(
                    f"Episode {episode} has {len(times)} rows, but {span} frames in {path}, so they cannot be matched. "
                    "Repair or delete that episode, or leave the camera out."
                )
            for frame in media.video_frames(path, start + times.astype(float), fps, is_depth):
                pixels = _depths(frame, info) if is_depth and frame.dtype == np.uint16 else frame
                yield resized(pixels, self._hints.resize)

    def video(self, key: str) -> np.ndarray:
        if self._numbers_repeat:
            raise ValueError("The episode numbers repeat, so their videos cannot be told apart. Number them afresh.")
        with naming_damage(self._root / "meta", KeyError):
            shape = (*self._hints.resize, 3) if self._hints.resize else self.features[key]["shape"]
            self._hints.max_bytes.spend(self._root / key, len(self.order) * int(np.prod(shape)))
            return storage.collect(self._decoded(key), key)


def as_columns(source: Path, hints: Hints) -> Columns:
    dataset = _Dataset(source, hints)
    cameras = [key for key, feature in dataset.features.items() if feature.get("dtype") in ("video", "image")]
    readers = {name: partial(dataset.column, name) for name in dataset.table}
    readers |= {key: partial(dataset.video, key) for key in cameras if dataset.features[key]["dtype"] == "video"}
    roles: dict[str, object] = {role: name for role, name in _STANDARD.items() if name in readers}
    states = [name for name in readers if plain_name(name) in ALIASES["observations"] and name not in cameras]
    if states or cameras:
        roles["observations"] = max(states, key=len) if states else {key: key for key in cameras}
    if not readers.keys() & {"next.truncated", "next.terminated"}:
        roles["dones"] = False  # Alone, next.done says nothing: every episode's last frame has it.
    roles |= hints.columns
    notes = []
    if (declared := dataset.info.get("total_frames", len(dataset.order))) != len(dataset.order):
        notes.append(f"meta/info.json declares {declared} frames, but {len(dataset.order)} are on disk.")
    if unread := [key for key in cameras if key not in names_in(roles)]:
        example = {"state": "observation.state", "camera": unread[0]}
        notes.append(f"Cameras not read: {brief(unread)}. To read one, pass observations={example}.")
    return Columns(
        readers,
        "LeRobot",
        roles=roles,
        batched=False,
        whole_episodes=True,
        folder=source,
        dimension_names={key: _dimension_names(feature.get("names")) for key, feature in dataset.features.items()},
        notes=tuple(notes),
    )
