"""What ``Demonstrations.save`` writes."""

import json
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from sb3_adversarial.core.archive import (
    DESCRIPTION,
    FORMAT_VERSIONS,
    PathLike,
    naming_damage,
    read_archive,
    write_archive,
)
from sb3_adversarial.data import storage
from sb3_adversarial.data.episodes import Episodes
from sb3_adversarial.data.loading.containers.numpy_files import read_npz
from sb3_adversarial.data.loading.hints import Hints

_KIND = "demonstrations"
#: The keys of format 1, which are also attributes of ``Episodes``.
_KEYS = (
    *("observations", "lengths", "has_final", "terminated", "inferred", "actions", "rewards", "action_masks"),
    *("used", "contexts", "marked", "settled", "notes"),
)
#: Older versions neither write nor read these.
_OPTIONAL_KEYS = ("observation_names", "action_names", "successes")


def matches(source: object) -> bool:
    if not (isinstance(source, Path) and source.is_file() and zipfile.is_zipfile(source)):
        return False
    with naming_damage(source), zipfile.ZipFile(source) as archive:
        return f"{DESCRIPTION}.npy" in archive.namelist()


def _content(source: Path, hints: Hints) -> dict[str, Any]:
    """As ``read_archive`` gives it, except that the arrays of a large file stay on disk."""
    arrays = read_npz(source, replace(hints, allow_pickle=False))
    if storage.is_large(source.stat().st_size):
        with naming_damage(source, ValueError, KeyError, TypeError):
            description = json.loads(
                arrays[DESCRIPTION].tobytes(),
                object_hook=lambda item: arrays[item["$array"]] if list(item) == ["$array"] else item,
            )
            if description["kind"] == _KIND and description["version"] <= FORMAT_VERSIONS[_KIND]:
                return description["content"]
    return read_archive(source, _KIND, hints.max_bytes.most)


def read(source: Path, hints: Hints) -> Episodes:
    content = _content(source, hints)
    with naming_damage(source, KeyError, TypeError, AttributeError):
        fields = {key: content[key] for key in (*_KEYS, *content.keys() & _OPTIONAL_KEYS)}
        fields |= {key: tuple(value) for key, value in fields.items() if isinstance(value, list)}
        return Episodes(**fields)


def write(path: PathLike, episodes: Episodes) -> None:
    keys = (*_KEYS, *(key for key in _OPTIONAL_KEYS if getattr(episodes, key) is not None))
    write_archive(path, _KIND, {key: getattr(episodes, key) for key in keys})
