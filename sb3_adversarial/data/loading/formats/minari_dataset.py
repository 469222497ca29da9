"""Minari datasets, read and written through the ``minari`` package."""

import inspect
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from sb3_adversarial.core.archive import naming_damage
from sb3_adversarial.core.extras import import_extra
from sb3_adversarial.core.observations import leaves, map_obs
from sb3_adversarial.core.spaces import require_supported
from sb3_adversarial.core.vec_envs import as_vec_env
from sb3_adversarial.data.episodes import Episodes, join_episodes, one_episode
from sb3_adversarial.data.expert import ExpertData
from sb3_adversarial.data.loading.hints import Hints


def _data_folder(path: Path) -> Path | None:
    for folder in (path / "data", path, *([path.parent] if path.name == "main_data.hdf5" else [])):
        if (folder / "metadata.json").is_file() and ((folder / "main_data.hdf5").exists() or (folder / "0").is_dir()):
            return folder
    return None


def matches(source: Any) -> bool:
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


def _episodes(dataset: Any, source: Any) -> Iterator[Episodes]:
    with naming_damage(source, KeyError, ValueError, RuntimeError):
        for e in dataset.iterate_episodes():
            observations = map_obs(np.asarray, e.observations)
            yield one_episode(observations, bool(e.terminations[-1]), actions=e.actions, rewards=e.rewards)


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


def _lossless_options(minari: Any, observation_space: Any) -> dict[str, bool]:
    if "jpeg_encoding" in inspect.signature(minari.create_dataset_from_buffers).parameters:
        return {"jpeg_encoding": False}
    # Python 3.10 gets no later version than 0.5.3.
    if any(map(minari.dataset.minari_storage.is_image_space, leaves(observation_space).values())):
        raise ValueError(
            "This version of Minari would store the images as lossy JPEG. "
            "Install minari>=0.5.4, which needs Python 3.11, or use Demonstrations.save."
        )
    return {}


def write(episodes: Episodes, dataset_id: str, env: Any) -> Any:
    minari = import_extra("minari", "minari", "Exporting to Minari")
    episodes.require_marked("Exporting to Minari")
    if episodes.actions is None or episodes.rewards is None or episodes.used is not None:
        raise ValueError("Minari holds whole episodes with actions and rewards, and these lack some or are subsampled.")
    vec_env: Any = as_vec_env(env)
    lossless = _lossless_options(minari, vec_env.observation_space)
    episodes = ExpertData(episodes, vec_env).episodes
    buffers = []
    for index in range(len(episodes.lengths)):
        episode = episodes.select(np.array([index]))
        # Without its final observation, an episode is cut off a step early.
        steps = int(episode.obs_lengths[0]) - 1
        is_last = np.arange(steps) == steps - 1
        terminated = bool(episode.terminated[0] and episode.has_final[0])
        if steps:
            buffer = minari.data_collector.EpisodeBuffer(
                observations=map_obs(
                    lambda part, space: part.astype(space.dtype), episode.observations, vec_env.observation_space
                ),
                actions=episode.actions[:steps].astype(vec_env.action_space.dtype),
                rewards=episode.rewards[:steps],
                terminations=is_last & terminated,
                truncations=is_last & (not terminated),
                infos={},
            )
            buffers.append(buffer)
    spaces = {"observation_space": vec_env.observation_space, "action_space": vec_env.action_space}
    spec = vec_env.get_attr("spec", [0])[0]
    return minari.create_dataset_from_buffers(dataset_id, buffers, env=spec, **lossless, **spaces)
