"""Minari datasets, read through the ``minari`` package."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sb3_adversarial.core.archive import naming_damage
from sb3_adversarial.core.extras import import_extra
from sb3_adversarial.core.observations import leaves, map_obs
from sb3_adversarial.core.spaces import require_supported
from sb3_adversarial.data.episodes import Episodes, join_episodes, one_episode
from sb3_adversarial.data.loading.hints import Hints
from sb3_adversarial.data.loading.roles import ALIASES
from sb3_adversarial.data.names import unused_note


def _data_folder(path: Path) -> Path | None:
    for folder in (path / "data", path, *([path.parent] if path.name == "main_data.hdf5" else [])):
        if (folder / "metadata.json").is_file() and ((folder / "main_data.hdf5").exists() or (folder / "0").is_dir()):
            return folder
    return None


def matches(source: object) -> bool:
    if isinstance(source, str):
        return re.fullmatch(r"\w[\w\-/]*-v\d+", source) is not None and not os.path.exists(source)
    return _data_folder(source) is not None if isinstance(source, Path) else hasattr(source, "iterate_episodes")


def _opened(source: str | Path, hints: Hints) -> Any:
    minari = import_extra("minari", "minari", f"Reading the Minari dataset {source}")
    folder = _data_folder(Path(minari.storage.get_dataset_path(source)) if isinstance(source, str) else source)
    if folder is not None and not hints.allow_pickle:
        with naming_damage(source, ValueError, TypeError):
            has_spaces = {"observation_space", "action_space"} <= set(
                json.loads((folder / "metadata.json").read_bytes())
            )
        if not has_spaces:
            raise ValueError(
                f"{source} does not state its spaces, so Minari would run the code that its env_spec names. If you "
                "trust it, pass allow_pickle=True."
            )
    with naming_damage(source, ValueError, KeyError, AssertionError):
        return minari.load_dataset(source) if folder is None else minari.MinariDataset(folder)


def _episodes(dataset: Any, source: str | Path) -> Iterator[Episodes]:
    with naming_damage(source, KeyError, ValueError, RuntimeError):
        for episode in dataset.iterate_episodes():
            observations = map_obs(np.asarray, episode.observations)
            terminated = bool(episode.terminations[-1])
            found = one_episode(observations, terminated, actions=episode.actions, rewards=episode.rewards)
            infos = dict(episode.infos or {})
            if name := next((name for name in infos if name in ALIASES["successes"]), None):
                found = replace(found, successes=np.ravel(infos.pop(name))[-1:].astype(bool))
            yield found.noting(*unused_note(f"infos/{name}" for name in infos))


def read(source: Any, hints: Hints) -> Episodes:
    dataset = _opened(source, hints) if isinstance(source, str | Path) else source
    require_supported(dataset.observation_space, dataset.action_space)
    spaces = [*leaves(dataset.observation_space).values(), dataset.action_space]
    step_bytes = sum(int(np.prod(space.shape)) * space.dtype.itemsize for space in spaces)
    hints.max_bytes.spend(source, int(dataset.total_steps) * step_bytes)
    episodes = join_episodes(_episodes(dataset, source))
    if hasattr(dataset, "storage") and getattr(dataset.storage, "jpeg_encoding", True):
        storage = import_extra("minari.dataset.minari_storage", "minari", "Reading a Minari dataset")
        if any(map(storage.is_image_space, spaces)):
            return episodes.noting(
                "Minari stored the images as lossy JPEG. A discriminator can tell them from the environment's by "
                "that alone: record them again with jpeg_encoding=False."
            )
    return episodes
