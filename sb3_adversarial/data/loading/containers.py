"""Opens a file by its first bytes, whatever its name, and within the limits that the hints set."""

import pickle
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sb3_adversarial.core.archive import array_header, naming_damage, npz_dtypes, require_within_limit
from sb3_adversarial.core.extras import import_extra
from sb3_adversarial.data.loading import parquet, table
from sb3_adversarial.data.loading.columns import Columns
from sb3_adversarial.data.loading.hints import Hints

_BINARY_SUFFIXES = {".npz", ".npy", ".hdf5", ".h5", ".parquet", ".zip"}


def natural_order(name: Any) -> list[Any]:
    """Sorts ``demo_2`` before ``demo_10``."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", str(name)))]


def _require_pickle_allowed(what: Any, hints: Hints) -> None:
    if not hints.allow_pickle:
        raise ValueError(f"{what} is pickled, and opening a pickle runs code. If you trust it, pass allow_pickle=True.")


@contextmanager
def opened(path: Path, hints: Hints) -> Iterator[Any]:
    """Yields named ``Columns``, one array, or an unpickled object."""
    with path.open("rb") as file:
        magic = file.read(8)
    if magic.startswith(b"PK\x03\x04"):
        yield _npz(path, hints)
    elif magic.startswith(b"\x93NUMPY"):
        yield _npy(path, hints)
    elif magic.startswith(b"\x89HDF"):
        h5py = import_extra("h5py", "hdf5", f"Reading {path}")
        with naming_damage(path, RuntimeError), h5py.File(path, "r") as file:
            yield _hdf5(path, file, hints)
    elif magic.startswith(b"PAR1"):
        yield parquet.read_columns([path], hints)
    elif magic.startswith(b"\x80") or path.suffix.lower() in (".pkl", ".pickle"):
        _require_pickle_allowed(path, hints)
        with naming_damage(path, pickle.UnpicklingError), path.open("rb") as file:
            content = pickle.load(file)
        yield content
    elif not magic:
        raise ValueError(f"{path} is empty.")
    elif path.suffix.lower() in _BINARY_SUFFIXES and not table.looks_like_one(path):
        raise ValueError(f"{path} is damaged: it does not begin as a {path.suffix} file does. Copy or write it again.")
    else:
        require_within_limit(path, path.stat().st_size, hints.max_bytes)
        yield table.read_columns(path, hints)


def _unwrapped(array: np.ndarray) -> Any:
    """NumPy saves a dict or a ragged list as an array of objects."""
    return array.tolist() if array.dtype.hasobject else array


def _npz(path: Path, hints: Hints) -> Columns:
    def read(key: str) -> Any:
        if dtypes[key].hasobject:
            _require_pickle_allowed(f"{key!r} in {path}", hints)
        with (
            naming_damage(path, ValueError, pickle.UnpicklingError),
            np.load(path, allow_pickle=hints.allow_pickle) as file,
        ):
            return _unwrapped(file[key])

    if not (dtypes := npz_dtypes(path, hints.max_bytes)):
        raise ValueError(
            f"{path} is a zip file with no arrays in it. Save a spreadsheet as CSV; a model needs record()."
        )
    return Columns({key: partial(read, key) for key in dtypes}, ".npz")


def _npy(path: Path, hints: Hints) -> Any:
    with naming_damage(path, Exception), path.open("rb") as file:
        size, dtype = array_header(file)
    require_within_limit(path, size, hints.max_bytes)
    if dtype.hasobject:
        _require_pickle_allowed(path, hints)
    elif size > path.stat().st_size:
        raise ValueError(f"{path} is damaged or cut off: it declares more data than it holds.")
    with naming_damage(path, ValueError, pickle.UnpicklingError):
        return _unwrapped(np.load(path, allow_pickle=hints.allow_pickle))


def _hdf5(path: Path, file: Any, hints: Hints) -> Columns:
    datasets: dict[str, Any] = {}
    file.visititems(lambda name, item: datasets.update({name: item}) if hasattr(item, "dtype") else None)
    require_within_limit(
        path, sum((item.size or 0) * item.dtype.itemsize for item in datasets.values()), hints.max_bytes
    )
    if any(item.external or item.is_virtual for item in datasets.values()):
        raise ValueError(f"{path} keeps data in other files. Copy them into one, for example with h5repack.")
    return Columns({name: partial(item.__getitem__, ()) for name, item in datasets.items()}, "HDF5")
