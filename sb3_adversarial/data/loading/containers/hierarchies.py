"""HDF5 files and zarr stores, as columns with names such as ``data/demo_0/actions``."""

import json
import math
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sb3_adversarial.core.archive import naming_damage
from sb3_adversarial.core.extras import import_extra
from sb3_adversarial.data import storage
from sb3_adversarial.data.loading.columns import Columns
from sb3_adversarial.data.loading.hints import Hints
from sb3_adversarial.data.loading.log import FLAGS
from sb3_adversarial.data.loading.roles import ALIASES
from sb3_adversarial.data.names import plain_name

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
        attributes = {name: item.attrs for name, item in items.items()}
        yield _with_attributes({name: partial(read, item) for name, item in datasets.items()}, attributes, "HDF5")


def _with_attributes(readers: dict[str, Callable], attributes: dict[str, Mapping], container: str) -> Columns:
    """An attribute that records success, as Isaac Lab's does, is a column. The others are only named."""
    others = []
    for name, values in attributes.items():
        for key in values:
            if plain_name(key) in ALIASES["successes"] and (path := f"{name}/{key}".lstrip("/")) not in readers:
                readers[path] = partial(values.__getitem__, key)
            else:
                others.append(f"attribute {key}")
    return Columns(readers, container, others=tuple(others))


def is_zarr(path: Path) -> bool:
    return any((path / mark).is_file() for mark in ZARR_MARKS)


def _zarr_metadata(path: Path) -> tuple[dict[str, list[dict]], dict[str, Mapping]]:
    """What describes each array, and all attributes. zarr lists arrays only if it can open them all."""
    if path.is_dir():
        names = [file.relative_to(path).as_posix() for file in path.rglob("*")]
    else:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    root = path if path.is_dir() else zipfile.Path(path)
    arrays: dict[str, list[dict]] = defaultdict(list)
    attributes = {}
    for name in sorted(names):
        owner, _, file = name.rpartition("/")
        if file in (".zarray", ".zattrs", "zarr.json"):
            content = json.loads((root / name).read_bytes())
            attributes[owner] = content if file == ".zattrs" else content.pop("attributes", None) or {}
            if file != ".zattrs" and "shape" in content:
                arrays[owner].append(content)
    return arrays, attributes


def read_zarr(path: Path, hints: Hints) -> Columns:
    zarr = import_extra("zarr", "zarr", f"Reading {path}")
    notes: list[str] = []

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
        if (n_missing := array.nchunks - array.nchunks_initialized) > 0:
            fault = f"The array {name!r} has {n_missing} missing chunks, which read as {array.fill_value}."
            # zarr does not write a chunk that holds only the fill value, as one of flags or rewards often does.
            is_sparse = any(plain_name(name.rpartition("/")[2]) in ALIASES[role] for role in _SPARSE_ROLES)
            if (n_missing < array.nchunks or array.dtype.kind == "f") and not (is_sparse or hints.allow_missing_chunks):
                raise ValueError(f"{fault} Copy the store whole, or if that is right, pass allow_missing_chunks=True.")
            notes.append(fault)
        with naming_damage(path, ValueError, RuntimeError):
            return storage.converted(array)

    with naming_damage(path, ValueError, KeyError, TypeError):
        metadata, attributes = _zarr_metadata(path)
        group = zarr.open_group(str(path) if path.is_dir() else zarr.storage.ZipStore(str(path), mode="r"), mode="r")
    return replace(_with_attributes({name: partial(read, name) for name in metadata}, attributes, "zarr"), notes=notes)
