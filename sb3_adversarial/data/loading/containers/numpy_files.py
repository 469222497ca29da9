"""NumPy's .npy and .npz files. Large arrays are mapped where they lie, or unpacked to disk if they are compressed."""

import math
import pickle
import struct
import zipfile
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from sb3_adversarial.core.archive import array_header, naming_damage, npz_dtypes
from sb3_adversarial.data import storage
from sb3_adversarial.data.loading.columns import Columns, NoStepsError
from sb3_adversarial.data.loading.hints import Hints


def _read_array(file: IO[bytes], path: Path, offset: int | None) -> object:
    """:param offset: Where the .npy stream starts in ``path``; ``None`` if it is compressed."""
    major, _ = np.lib.format.read_magic(file)
    read_header = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
    shape, is_fortran, dtype = read_header(file)
    is_large = storage.is_large(math.prod(shape) * dtype.itemsize) and bool(shape) and not dtype.hasobject
    if is_large and offset is not None:
        array = storage.mapped(path, offset + file.tell(), shape[::-1] if is_fortran else shape, dtype)
        return array.T if is_fortran else array
    if is_large and not is_fortran:
        like = np.broadcast_to(np.zeros((), dtype), shape)
        return storage.collect(
            np.frombuffer(file.read(like[piece].nbytes), dtype).reshape(like[piece].shape)
            for piece in storage.pieces(like, len(like))
        )
    file.seek(0)
    array = np.lib.format.read_array(file, allow_pickle=dtype.hasobject)
    # NumPy saves a dict or a ragged list as an array of objects.
    return array.tolist() if dtype.hasobject else array


def _member_offset(path: Path, member: zipfile.ZipInfo) -> int | None:
    if member.compress_type != zipfile.ZIP_STORED:
        return None
    # A member's own header is 30 bytes, and ends with the lengths of the two fields that follow it.
    with path.open("rb") as file:
        file.seek(member.header_offset)
        return member.header_offset + 30 + sum(struct.unpack("<26xHH", file.read(30)))


def read_npz(path: Path, hints: Hints) -> Columns:
    def read(key: str) -> object:
        if dtypes[key].hasobject:
            hints.require_pickle_allowed(f"{key!r} in {path}")
        with naming_damage(path, ValueError, pickle.UnpicklingError), zipfile.ZipFile(path) as archive:
            member = archive.getinfo(f"{key}.npy")
            with archive.open(member) as file:
                return _read_array(file, path, _member_offset(path, member))

    if not (dtypes := npz_dtypes(path, hints.max_bytes.most)):
        raise NoStepsError(
            f"{path} is a zip file with no arrays in it. Save a spreadsheet as CSV; a model needs record()."
        )
    with zipfile.ZipFile(path) as archive:
        hints.max_bytes.spend(path, sum(member.file_size for member in archive.infolist()))
    return Columns({key: partial(read, key) for key in dtypes}, ".npz")


def read_npy(path: Path, hints: Hints) -> object:
    with naming_damage(path, Exception), path.open("rb") as file:
        size, dtype = array_header(file)
    hints.max_bytes.spend(path, size)
    if dtype.hasobject:
        hints.require_pickle_allowed(path)
    elif size > path.stat().st_size:
        raise ValueError(f"{path} is damaged or cut off: it declares more data than it holds.")
    with naming_damage(path, ValueError, pickle.UnpicklingError), path.open("rb") as file:
        return _read_array(file, path, 0)
