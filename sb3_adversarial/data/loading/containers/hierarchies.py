"""HDF5 files and zarr stores, as columns with names such as ``data/demo_0/actions``."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sb3_adversarial.core.archive import naming_damage
from sb3_adversarial.core.extras import import_extra
from sb3_adversarial.data import storage
from sb3_adversarial.data.loading.columns import Columns
from sb3_adversarial.data.loading.hints import Hints

ZARR_MARKS = (".zgroup", "zarr.json")


def _declared_bytes(arrays: dict[str, Any]) -> int:
    return sum(math.prod(array.shape or ()) * array.dtype.itemsize for array in arrays.values())


@contextmanager
def opened_hdf5(path: Path, hints: Hints) -> Iterator[Columns]:
    h5py = import_extra("h5py", "hdf5", f"Reading {path}")

    def read(dataset: Any) -> np.ndarray:
        if storage.is_large(dataset.nbytes) and dataset.dtype.kind in "iuf" and (offset := dataset.id.get_offset()):
            return storage.mapped(path, offset, dataset.shape, dataset.dtype)
        return storage.converted(dataset)

    with naming_damage(path, RuntimeError), h5py.File(path, "r") as file:
        datasets: dict[str, Any] = {}
        file.visititems(lambda name, item: datasets.update({name: item}) if isinstance(item, h5py.Dataset) else None)
        hints.max_bytes.spend(path, _declared_bytes(datasets))
        if any(item.external or item.is_virtual for item in datasets.values()):
            raise ValueError(f"{path} keeps data in other files. Copy them into one, for example with h5repack.")
        yield Columns({name: partial(read, item) for name, item in datasets.items()}, "HDF5")


def is_zarr(path: Path) -> bool:
    return any((path / mark).is_file() for mark in ZARR_MARKS)


def _zarr_arrays(group: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    yield from ((prefix + name, array) for name, array in group.arrays())
    for name, inner in group.groups():
        yield from _zarr_arrays(inner, f"{prefix}{name}/")


def read_zarr(path: Path, hints: Hints) -> Columns:
    zarr = import_extra("zarr", "zarr", f"Reading {path}")

    def read(name: str) -> np.ndarray:
        array = arrays[name]
        codecs = array.metadata if hasattr(array, "metadata") else (array.filters, array.compressor)
        if "pickle" in repr(codecs).lower():
            hints.require_pickle_allowed(f"{name!r} in {path}")
        with naming_damage(path, ValueError, RuntimeError):
            return storage.converted(array)

    with naming_damage(path, ValueError, KeyError, TypeError):
        store = str(path) if path.is_dir() else zarr.storage.ZipStore(str(path), mode="r")
        arrays = dict(sorted(_zarr_arrays(zarr.open_group(store, mode="r")), key=lambda pair: pair[0]))
    hints.max_bytes.spend(path, _declared_bytes(arrays))
    return Columns({name: partial(read, name) for name in arrays}, "zarr")
