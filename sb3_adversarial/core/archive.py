"""Our own files: a versioned .npz of arrays and one JSON description, written atomically and never pickled."""

import json
import math
import os
import uuid
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from sb3_adversarial.core import files
from sb3_adversarial.core.version import __version__

DESCRIPTION = "sb3_adversarial"
FORMAT_VERSIONS = {"demonstrations": 1, "reward": 3, "callback": 3, "encoder": 2}
MAX_BYTES = 64 * 2**30
_DAMAGE: tuple[type[Exception], ...] = (zipfile.BadZipFile, zlib.error, EOFError, OSError, NotImplementedError)

PathLike = str | os.PathLike


@contextmanager
def atomic_write(path: PathLike) -> Iterator[IO[bytes]]:
    """A file that takes the place of ``path`` only once it is whole and on disk."""
    path = files.real_path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with files.naming_full_disk(path):
            with partial.open("wb") as file:
                yield file
            files.flush(partial)
        files.rename(partial, path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def naming_damage(path: PathLike, *also: type[Exception]) -> Iterator[None]:
    """Turn what a reader raises on a broken file into an error that names the file."""
    try:
        yield
    except (FileNotFoundError, PermissionError, IsADirectoryError):
        raise
    except _DAMAGE + also as error:
        raise ValueError(f"{path} is damaged or cut off ({error}). Copy or write it again.") from error


def require_within_limit(path: PathLike, declared_bytes: int, max_bytes: int) -> None:
    if declared_bytes > max_bytes:
        raise ValueError(
            f"{path} declares {declared_bytes:,} bytes of data, above the limit of {max_bytes:,}. "
            "If it really is that large, raise max_bytes."
        )


def array_header(file: IO[bytes]) -> tuple[int, np.dtype]:
    """The size in bytes and the dtype that a .npy stream declares."""
    major, _ = np.lib.format.read_magic(file)
    read_header = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
    shape, _, dtype = read_header(file)
    return math.prod(shape) * dtype.itemsize, dtype


def npz_dtypes(path: PathLike, max_bytes: int) -> dict[str, np.dtype]:
    """The dtype of each array in a .npz, once the headers show that all of them fit the limit."""
    headers = {}
    stored = {}
    with naming_damage(path, Exception), zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            if member.filename.endswith(".npy"):
                with archive.open(member) as file:
                    headers[member.filename[:-4]] = array_header(file)
                stored[member.filename[:-4]] = member.file_size
    require_within_limit(path, sum(size for size, _ in headers.values()), max_bytes)
    for key, (size, dtype) in headers.items():
        if size > stored[key] and not dtype.hasobject:
            raise ValueError(f"{path} is damaged or cut off: {key!r} declares more data than it holds.")
    return {key: dtype for key, (_, dtype) in headers.items()}


def write_archive(path: PathLike, kind: str, content: Mapping[str, object]) -> None:
    """Save nested dicts and lists of JSON values and arrays."""
    arrays: dict[str, Any] = {}

    def set_aside(value: object) -> object:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray) or value.dtype.hasobject:
            raise TypeError(f"Cannot save {value!r}: files hold only numbers, text and arrays.")
        arrays[key := f"array_{len(arrays)}"] = value
        return {"$array": key}

    description = {"kind": kind, "version": FORMAT_VERSIONS[kind], "written_by": __version__, "content": content}
    text = json.dumps(description, default=set_aside)
    arrays[DESCRIPTION] = np.frombuffer(text.encode(), np.uint8)
    with atomic_write(path) as file:
        np.savez(file, **arrays)


def read_archive(path: PathLike, kind: str, max_bytes: int = MAX_BYTES) -> Any:
    """The content, in the schema that its writer declares."""
    path = Path(path).expanduser()
    if DESCRIPTION not in npz_dtypes(path, max_bytes):
        raise ValueError(f"{path} is not a {kind} file of sb3_adversarial.")
    with naming_damage(path, ValueError, KeyError, TypeError), np.load(path, allow_pickle=False) as arrays:
        description = json.loads(
            arrays[DESCRIPTION].tobytes(),
            object_hook=lambda item: arrays[item["$array"]] if list(item) == ["$array"] else item,
        )
        found = description["kind"]
        version = int(description["version"])
        content = description["content"]
    if found != kind:
        raise ValueError(f"{path} is a {found} file, but a {kind} file is needed here.")
    if version > FORMAT_VERSIONS[kind]:
        raise ValueError(
            f"{path} is from a newer version of sb3_adversarial ({description.get('written_by')}, {kind} format "
            f"{version}); this one reads up to format {FORMAT_VERSIONS[kind]}. Upgrade sb3_adversarial."
        )
    return content
