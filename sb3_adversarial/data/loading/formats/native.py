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
from sb3_adversarial.data.episodes import NAMED_COLUMNS, Episodes
from sb3_adversarial.data.loading.containers.numpy_files import read_npz
from sb3_adversarial.data.loading.hints import Hints

_KIND = "demonstrations"
#: Each key of format 1, and the attribute of ``Episodes`` that holds it.
_SCHEMA = {
    "observations": "observations",
    "lengths": "lengths",
    "has_final": "has_final",
    "terminated": "terminated",
    "inferred": "inferred",
    "actions": "actions",
    "rewards": "rewards",
    "action_masks": "action_masks",
    "used": "used",
    "contexts": "contexts",
    "marked": "marked",
    "settled": "settled",
    "notes": "notes",
}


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
        fields = {attribute: content[key] for key, attribute in _SCHEMA.items()}
        fields["notes"] = tuple(fields["notes"])
        # Optional keys, which older versions neither write nor read.
        fields |= {key: tuple(content[key]) for key in NAMED_COLUMNS.values() if content.get(key)}
        return Episodes(**fields, successes=content.get("successes"))


def write(path: PathLike, episodes: Episodes) -> None:
    content = {key: getattr(episodes, attribute) for key, attribute in _SCHEMA.items()}
    names = {key: getattr(episodes, key) for key in NAMED_COLUMNS.values() if getattr(episodes, key)}
    successes = {} if episodes.successes is None else {"successes": episodes.successes}
    write_archive(path, _KIND, content | names | successes)
