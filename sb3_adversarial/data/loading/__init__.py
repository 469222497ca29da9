"""Demonstration formats. Each is a module with ``NAME``, ``matches(source)`` and ``read(source, hints)``.

A source is a path or an object. A file that no format claims is opened by ``containers``, and what it holds is
offered to the formats again.
"""

import os
import re
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from sb3_adversarial.data.episodes import Episodes, join_episodes
from sb3_adversarial.data.loading import (
    arrays,
    containers,
    imitation_arrow,
    imitation_npz,
    lerobot,
    minari_dataset,
    native,
    replay_buffer,
    robomimic,
    split_files,
    trajectories,
)
from sb3_adversarial.data.loading.hints import Hints


class Loaded(NamedTuple):
    """Episodes that have been read, and the name of their format. It is a source too."""

    episodes: Episodes
    format: str


class Format(Protocol):
    NAME: str

    def matches(self, source: Any) -> bool: ...

    def read(self, source: Any, hints: Hints) -> Episodes: ...


FORMATS: tuple[Format, ...] = (
    native,
    minari_dataset,
    imitation_arrow,
    lerobot,
    split_files,
    replay_buffer,
    trajectories,
    imitation_npz,
    robomimic,
    arrays,
)
_NOT_DATA = re.compile(r"\..*|~\$.*|__MACOSX|(readme|licen[cs]e)(\..*)?|thumbs\.db|desktop\.ini|.*\.md", re.IGNORECASE)


def read_source(source: Any, hints: Hints) -> tuple[Episodes, str]:
    """The episodes in ``source``, and the name of its format."""
    episodes, name = _read(source, hints)
    return hints.apply(episodes), name


def _read(source: Any, hints: Hints) -> tuple[Episodes, str]:
    if isinstance(source, Loaded):
        return source
    if isinstance(source, str | os.PathLike) and not minari_dataset.matches(source):
        path = Path(source).expanduser()
        if not path.exists():
            raise FileNotFoundError(f"There are no demonstrations at {path}: no such file or folder.")
        try:
            return _read_existing(path, hints)
        except ValueError as error:
            if str(path) in str(error):
                raise
            raise ValueError(f"{path}: {error}") from error
    return _read_existing(source, hints)


def _read_existing(source: Any, hints: Hints) -> tuple[Episodes, str]:
    for candidate in FORMATS:
        if candidate.matches(source):
            name = arrays.describe(source) if candidate is arrays else candidate.NAME
            return candidate.read(source, hints).checked(), name
    if isinstance(source, Path) and source.is_dir():
        files = [path for path in source.iterdir() if not _NOT_DATA.fullmatch(path.name)]
        if not files:
            raise ValueError("The folder is empty: it holds no demonstrations.")
        return _read_existing(sorted(files, key=containers.natural_order), hints)
    if isinstance(source, Path):
        with containers.opened(source, hints) as content:
            return _read(content, hints)
    if isinstance(source, list | tuple):
        parts = [_read(part, hints) for part in source]
        return join_episodes([episodes for episodes, _ in parts]), ", ".join(dict.fromkeys(name for _, name in parts))
    raise ValueError(
        f"Cannot read demonstrations from a {type(source).__name__}. Give a path, a mapping of arrays, a Minari "
        "dataset, a replay buffer, or a list of objects with .obs and .acts."
    )
