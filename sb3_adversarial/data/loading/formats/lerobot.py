"""LeRobot datasets, v2 and v3: Parquet with a row a frame, and a video for each camera."""

import json
import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from sb3_adversarial.core.archive import naming_damage
from sb3_adversarial.core.observations import take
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


def _places(root: Path, info: dict, key: str, episodes: list[int], hints: Hints) -> dict[int, dict]:
    """For each episode, the fields of its video's path, and in v3 the seconds that it takes up there."""
    if not (files := sorted((root / "meta/episodes").rglob("*.parquet"))):
        return {n: {"episode_chunk": n // info.get("chunks_size", 1000), "episode_index": n} for n in episodes}
    meta = parquet.read_columns(files, hints)
    prefix = f"videos/{key}/"
    fields = {name.removeprefix(prefix): meta[name].tolist() for name in meta if name.startswith(prefix)}
    return {n: take(fields, row) for row, n in enumerate(meta["episode_index"].tolist())}


def _episode_rows(table: Columns) -> list[np.ndarray]:
    starts = changes(table["episode_index"].ravel()) | (np.diff(table["frame_index"].ravel(), prepend=0) < 0)
    return np.split(np.arange(len(starts)), np.flatnonzero(starts)[1:])


def _reached(table: Columns, name: str) -> np.ndarray:
    """LeRobot counts a success at any frame."""
    values = np.ravel(table[name])
    return np.concatenate([np.maximum.accumulate(values[rows]) for rows in _episode_rows(table)])


def _frames(root: Path, info: dict, table: Columns, key: str, hints: Hints) -> Iterator[np.ndarray]:
    episode_rows = _episode_rows(table)
    episodes = table["episode_index"].ravel()[[rows[0] for rows in episode_rows]].tolist()
    if len(set(episodes)) < len(episodes):
        raise ValueError("The episode numbers repeat, so their videos cannot be told apart. Number them afresh.")
    with naming_damage(root / "meta", KeyError):
        fps = info["fps"]
        feature = info["features"][key]
        seconds = np.ravel(table["timestamp"] if "timestamp" in table else table["frame_index"] / fps).astype(float)
        shape = (*hints.resize, 3) if hints.resize else feature["shape"]
        hints.max_bytes.spend(root / key, len(seconds) * math.prod(shape))
        places = _places(root, info, key, episodes, hints)
        encoding = feature.get("info") or feature.get("video_info") or {}
        is_depth = bool(encoding.get("is_depth_map") or encoding.get("video.is_depth_map"))
        for episode, rows in zip(episodes, episode_rows, strict=True):
            place = places[episode]
            path = root / info["video_path"].format(video_key=key, **place)
            start = place.get("from_timestamp", 0)
            span = round((place["to_timestamp"] - start) * fps) if "to_timestamp" in place else len(rows)
            span = media.count_frames(path) if "episode_chunk" in place else span
            if span != len(rows):
                raise ValueError(
                    f"Episode {episode} has {len(rows)} rows, but {span} frames in {path}, so they cannot be matched. "
                    "Repair or delete that episode, or leave the camera out."
                )
            for frame in media.video_frames(path, start + seconds[rows], fps, is_depth):
                is_coded = is_depth and frame.dtype == np.uint16
                yield resized(_depths(frame, encoding) if is_coded else frame, hints.resize)


def as_columns(source: Path, hints: Hints) -> Columns:
    if not (files := sorted((source / "data").rglob("*.parquet"))):
        raise ValueError("This LeRobot dataset has no Parquet files under data/. Download it whole.")
    table = parquet.read_columns(files, hints)
    with naming_damage(source, ValueError, AttributeError, KeyError):
        info = json.loads((source / "meta/info.json").read_bytes())
        features = info.get("features", {})
        n_frames = sum(map(len, _episode_rows(table)))

    def video(key: str) -> np.ndarray:
        return storage.collect(_frames(source, info, table, key, hints), key)

    cameras = [key for key, feature in features.items() if feature.get("dtype") in ("video", "image")]
    successes = {name: partial(_reached, table, name) for name in table if plain_name(name) in ALIASES["successes"]}
    readers = dict(table.readers) | successes | {key: partial(video, key) for key in cameras if key not in table}
    roles: dict[str, object] = {role: name for role, name in _STANDARD.items() if name in readers}
    states = [name for name in readers if plain_name(name) in ALIASES["observations"] and name not in cameras]
    if states or cameras:
        roles["observations"] = max(states, key=len) if states else {key: key for key in cameras}
    if not readers.keys() & {"next.truncated", "next.terminated"}:
        roles["dones"] = False  # Alone, next.done says nothing: every episode's last frame has it.
    roles |= hints.columns
    notes = []
    if (declared := info.get("total_frames", n_frames)) != n_frames:
        notes.append(f"meta/info.json declares {declared} frames, but {n_frames} are on disk.")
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
        dimension_names={key: _dimension_names(feature.get("names")) for key, feature in features.items()},
        notes=tuple(notes),
    )
