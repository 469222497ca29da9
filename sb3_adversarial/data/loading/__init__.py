"""Reading demonstrations: container → named columns → roles → log of steps → episodes.

``containers`` opens files, and ``formats`` knows the layouts that names alone do not explain. Both end in ``Columns``,
which ``pipeline`` turns into episodes. Only formats that store whole episodes skip the pipeline.
"""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sb3_adversarial.data.episodes import Episodes, join_episodes
from sb3_adversarial.data.loading import containers, pipeline
from sb3_adversarial.data.loading.arrays import leading_shape
from sb3_adversarial.data.loading.columns import Columns, NoStepsError
from sb3_adversarial.data.loading.formats import (
    folders,
    groups,
    imitation,
    lerobot,
    minari_dataset,
    native,
    ready,
    records,
    replay_buffer,
)
from sb3_adversarial.data.loading.hints import Hints
from sb3_adversarial.data.names import brief


class Loaded(NamedTuple):
    """Episodes that have been read, and the name of their format. It is a source too.

    :param used_hints: Whether it went through the pipeline, where hints about columns and layout take effect.
    """

    episodes: Episodes
    format: str
    used_hints: bool = False


_WHOLE_EPISODES: tuple[tuple[str, Callable[[object], bool], Callable[..., Episodes]], ...] = (
    ("sb3_adversarial", native.matches, native.read),
    ("Minari", minari_dataset.matches, minari_dataset.read),
    ("imitation (Arrow)", imitation.is_arrow_folder, imitation.read_arrow_folder),
    ("SB3 replay buffer", replay_buffer.matches, replay_buffer.read),
    ("trajectory objects", imitation.are_trajectories, imitation.read_trajectories),
    ("imitation (.npz)", imitation.is_npz, imitation.read_npz),
    ("imitation (Parquet)", imitation.is_table, imitation.read_table),
)


def read_source(source: object, hints: Hints) -> tuple[Episodes, str]:
    """The episodes in ``source``, and the name of its format."""
    episodes, name, used_hints = _read(source, hints)
    return hints.apply(episodes if used_hints else ready.apply(episodes, hints, name)), name


def _read(source: object, hints: Hints) -> Loaded:
    if isinstance(source, Loaded):
        return source
    if not isinstance(source, str | os.PathLike) or (isinstance(source, str) and minari_dataset.matches(source)):
        return _read_content(source, hints, Path())
    path = Path(source).expanduser()
    if not path.exists():
        raise FileNotFoundError(f"There are no demonstrations at {path}: no such file or folder.")
    try:
        return _read_content(path, hints, path.parent)
    except ValueError as error:
        containers.require_fetched(path)
        if str(path) in str(error):
            raise
        kind = NoStepsError if isinstance(error, NoStepsError) else ValueError
        raise kind(f"{path}{',' if str(error).startswith('row ') else ':'} {error}") from error


def _read_content(source: Any, hints: Hints, folder: Path) -> Loaded:
    for name, matches, read in _WHOLE_EPISODES:
        if matches(source):
            return Loaded(read(source, hints).checked(), name)
    if lerobot.matches(source):
        return _read_columns(lerobot.as_columns(source, hints), hints)
    if isinstance(source, folders.FileSet):
        return _read_columns(folders.file_set_columns(source, hints), hints)
    if isinstance(source, Path) and source.is_dir() and not containers.hierarchies.is_zarr(source):
        if not (parts := folders.parts_of(source)):
            raise NoStepsError("The folder is empty: it holds no demonstrations.")
        return _read_several(parts, hints, in_folder=True)
    if isinstance(source, Path):
        with containers.opened(source, hints) as content:
            return _read_content(content, hints, folder)
    if _are_sources(source, hints):
        if all(isinstance(item, str | os.PathLike) and Path(item).expanduser().exists() for item in source):
            source = folders.with_file_sets([Path(item).expanduser() for item in source])
        return _read_several(source, hints, in_folder=False)
    return _read_columns(groups.regrouped(replace(records.as_columns(source, hints), folder=folder), hints), hints)


def _read_columns(columns: Columns, hints: Hints) -> Loaded:
    return Loaded(pipeline.read(columns, hints), pipeline.describe(columns), used_hints=True)


def _are_sources(items: object, hints: Hints) -> bool:
    """Whether a list holds things that could each be loaded alone, and not the steps or episodes of one recording."""
    if not isinstance(items, list | tuple) or not items:
        return False
    for item in items[:100]:
        is_source = isinstance(item, str | os.PathLike | Loaded) or hasattr(item, "iloc")
        if is_source or any(matches(item) for _, matches, _ in _WHOLE_EPISODES):
            return True
    if isinstance(items, list) and all(
        isinstance(x, np.ndarray) and x.ndim == 3 and x.dtype != np.uint8 for x in items
    ):
        return len({item.shape[-1] for item in items}) == 1  # Each is a batch of episodes.
    if not all(isinstance(item, Mapping) for item in items[:100]):
        return False
    columns = [value for value in items[0].values() if not isinstance(value, Mapping)]
    if not columns or not all(leading_shape(value) for value in columns):
        return False
    # Dicts of arrays are the episodes of one recording, unless their keys differ or each marks its own episodes.
    is_alike = all(item.keys() == items[0].keys() for item in items) and hints.episode_length is None
    return not is_alike or pipeline.stands_alone(Columns.of(items[0]), hints)


def _read_several(parts: Sequence, hints: Hints, in_folder: bool) -> Loaded:
    used_hints: dict[str, bool] = {}
    stepless: dict[Path, NoStepsError] = {}

    def episodes() -> Iterator[Episodes]:
        for part in parts:
            try:
                loaded = _read(part, hints)
                used_hints[loaded.format] = loaded.used_hints
                yield loaded.episodes
            except NoStepsError as error:
                if not in_folder:
                    raise
                stepless[part] = error
        folders.require_settings(stepless, parts)

    joined = join_episodes(episodes())
    if not joined.marked and len(parts) - len(stepless) > 1:
        joined = joined.noting("If each file or part is one episode, pass single_episode=True.")
    if stepless:
        joined = joined.noting(f"Passed over, because they hold no steps: {brief([path.name for path in stepless])}.")
    if len(set(used_hints.values())) > 1 and (unused := ready.unused(hints)):
        joined = joined.noting(f"The hints {unused} have no effect on the parts that came as whole episodes.")
    return Loaded(joined, ", ".join(used_hints), any(used_hints.values()))
