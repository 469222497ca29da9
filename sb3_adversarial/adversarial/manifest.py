"""A checkpoint's list of its own files, by which a damaged or incomplete one is known."""

import json
import pickle
import zipfile
import zlib
from collections.abc import Collection
from pathlib import Path

from sb3_adversarial.sb3.saving import MODEL

MANIFEST = "manifest.json"
_CHUNK = 2**22


def write_manifest(folder: Path) -> None:
    checksums = {path.name: _checksum(path) for path in sorted(folder.iterdir())}
    (folder / MANIFEST).write_text(json.dumps({"crc32": checksums}, indent=2))


def find_damage(folder: Path, required: Collection[str] = (), unused: Collection[str] = ()) -> str | None:
    """What is wrong with the set, if anything.

    :param required: Files that it must have, even if it is from before sets had a manifest.
    :param unused: Files that do not matter to the caller.
    """
    checksums: dict[str, int | None]
    if (folder / MANIFEST).exists():
        try:
            checksums = dict(json.loads((folder / MANIFEST).read_bytes())["crc32"])
        except (ValueError, KeyError, TypeError):
            return f"{MANIFEST} is damaged"
    else:
        checksums = dict.fromkeys(path.name for pattern in ("*.zip", "*.pkl") for path in folder.glob(pattern))
    for name, checksum in (dict.fromkeys([MODEL, *required]) | checksums).items():
        if name in unused:
            continue
        if not (path := folder / name).is_file():
            return f"{name} is missing"
        if not (_looks_whole(path) if checksum is None else _checksum(path) == checksum):
            return f"{name} is damaged"
    return None


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK):
            checksum = zlib.crc32(chunk, checksum)
    return checksum


def _looks_whole(path: Path) -> bool:
    if path.suffix == ".pkl":
        with path.open("rb") as file:
            file.seek(max(path.stat().st_size - 1, 0))
            return file.read() == pickle.STOP
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, NotImplementedError):
        return False
