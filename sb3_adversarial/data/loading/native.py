"""What ``Demonstrations.save`` writes."""

import zipfile
from pathlib import Path
from typing import Any

from sb3_adversarial.core.archive import DESCRIPTION, PathLike, naming_damage, read_archive, write_archive
from sb3_adversarial.data.episodes import Episodes
from sb3_adversarial.data.loading.hints import Hints

NAME = "sb3_adversarial"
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


def matches(source: Any) -> bool:
    if not (isinstance(source, Path) and source.is_file() and zipfile.is_zipfile(source)):
        return False
    with naming_damage(source), zipfile.ZipFile(source) as archive:
        return f"{DESCRIPTION}.npy" in archive.namelist()


def read(source: Path, hints: Hints) -> Episodes:
    content = read_archive(source, "demonstrations", hints.max_bytes)
    with naming_damage(source, KeyError, TypeError, AttributeError):
        content["notes"] = tuple(content["notes"])
        return Episodes(**{attribute: content[key] for key, attribute in _SCHEMA.items()})


def write(path: PathLike, episodes: Episodes) -> None:
    write_archive(path, "demonstrations", {key: getattr(episodes, attribute) for key, attribute in _SCHEMA.items()})
