"""HDF5 files and zarr stores, as columns with names such as ``data/demo_0/actions``."""

import json
import math
import zipfile
from collections.abc import Callable, Iterator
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
from sb3_adversarial.data.loading.roles import ALIASES
from sb3_adversarial.data.names import plain_name
from sb3_adversarial.data.steps import FLAGS

ZARR_MARKS = (".zgroup", "zarr.json")
_SPARSE_ROLES = (*FLAGS, "rewards", "successes", "episode_ids", "env_ids", "contexts")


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
        items = {"": file}
        file.visititems(items.__setitem__)
        datasets = {name: item for name, item in items.items() if isinstance(item, h5py.Dataset)}
        hints.max_bytes.spend(path, _declared_bytes(datasets))
        if any(item.external or item.is_virtual for item in datasets.values()):
            raise ValueError(f"{path} keeps data in other files. Copy them into one, for example with h5repack.")
        yield _with_attributes({name: partial(read, item) for name, item in datasets.items()}, items, "HDF5")


def _with_attributes(readers: dict[str, Callable[[], object]], items: dict[str, Any], container: str) -> Columns:
    """An attribute that records success, as Isaac Lab's does, is a column. The others are only named."""
    others = []
    for name, item in items.items():
        for key in item.attrs:
            if plain_name(key) in ALIASES["successes"] and (path := f"{name}/{key}".lstrip("/")) not in readers:
                readers[path] = partial(item.attrs.__getitem__, key)
            else:
                others.append(f"attribute {key}")
    return Columns(readers, container, others=tuple(others))


def is_zarr(path: Path) -> bool:
    return any((path / mark).is_file() for mark in ZARR_MARKS)


def _zarr_files(path: Path) -> tuple[list[str], dict[str, dict]]:
    """The names of a store's files, and each array's metadata. zarr lists arrays only if it can open them all."""
    if path.is_dir():
        names = [file.relative_to(path).as_posix() for file in path.rglob("*") if file.is_file()]
    else:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    root = path if path.is_dir() else zipfile.Path(path)
    described = sorted(name for name in names if name.endswith(("/.zarray", "/zarr.json")))
    metadata = {name.rpartition("/")[0]: json.loads((root / name).read_bytes()) for name in described}
    return names, {name: found for name, found in metadata.items() if "shape" in found}


def _missing_chunks(name: str, metadata: dict, files: list[str]) -> tuple[int, int]:
    """How many chunks an array lacks, and how many it has."""
    chunk_shape = metadata["chunks"] if "chunks" in metadata else metadata["chunk_grid"]["configuration"]["chunk_shape"]
    n_stored = len({file for file in files if file.startswith(f"{name}/") and file[-1].isdigit()})
    return int(np.prod(np.ceil(np.divide(metadata["shape"], chunk_shape)))) - n_stored, n_stored


def read_zarr(path: Path, hints: Hints) -> Columns:
    zarr = import_extra("zarr", "zarr", f"Reading {path}")

    def read(name: str) -> np.ndarray:
        if "pickle" in str(metadata[name]).lower():
            hints.require_pickle_allowed(f"{name!r} in {path}")
        try:
            array = group[name]
        except (ValueError, KeyError) as error:
            raise ValueError(
                f"{name!r} in {path} is in a codec that zarr cannot read here ({error}). Install and register that "
                "codec, such as imagecodecs' for Diffusion Policy's images, or leave the array out with a hint."
            ) from error
        hints.max_bytes.spend(f"{name!r} in {path}", _declared_bytes({name: array}))
        n_missing, n_stored = chunks[name]
        # zarr does not write a chunk that holds only the fill value, as one of flags or rewards often does.
        is_sparse = any(plain_name(name.rpartition("/")[2]) in ALIASES[role] for role in _SPARSE_ROLES)
        if n_missing > 0 and (n_stored or array.dtype.kind == "f") and not (is_sparse or hints.allow_missing_chunks):
            raise ValueError(
                f"{name!r} in {path} has {n_missing} missing chunks, which would read as {array.fill_value}. Copy the "
                "store whole, or if that is their true value, pass allow_missing_chunks=True."
            )
        with naming_damage(path, ValueError, RuntimeError):
            return storage.converted(array)

    with naming_damage(path, ValueError, KeyError, TypeError):
        files, metadata = _zarr_files(path)
        chunks = {name: _missing_chunks(name, found, files) for name, found in metadata.items()}
        group = zarr.open_group(str(path) if path.is_dir() else zarr.storage.ZipStore(str(path), mode="r"), mode="r")
    columns = _with_attributes({name: partial(read, name) for name in metadata}, {"": group}, "zarr")
    if gaps := [name for name, (n_missing, _) in chunks.items() if n_missing > 0]:
        columns.notes = (f"Chunks of {gaps} are missing from the store, and read as the fill value.",)
    return columns
