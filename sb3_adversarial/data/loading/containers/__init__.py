"""Opens a file by its first bytes, whatever its name, and within the limits that the hints set."""

import pickle
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sb3_adversarial.core.archive import naming_damage
from sb3_adversarial.data.loading.columns import NoStepsError
from sb3_adversarial.data.loading.containers import hierarchies, numpy_files, parquet, table, text, torch_files
from sb3_adversarial.data.loading.hints import Hints

_BINARY_SUFFIXES = {".npz", ".npy", ".hdf5", ".h5", ".parquet", ".zip", ".pt", ".pth"}


def require_fetched(path: Path) -> None:
    """In place of each file that it has not fetched, Git LFS leaves a pointer of under 1,024 bytes."""
    for file in (path, *path.rglob("*")):
        if file.is_file() and file.stat().st_size < 1024 and file.read_bytes().startswith(b"version https://git-lfs"):
            raise ValueError(f"{file} is a Git LFS pointer, not the data. Fetch it: git lfs install && git lfs pull")


@contextmanager
def opened(path: Path, hints: Hints) -> Iterator[object]:
    """Yields named ``Columns``, one array, or the lists, dicts and objects that were saved."""
    if path.is_dir():
        yield hierarchies.read_zarr(path, hints)
        return
    require_fetched(path)
    with path.open("rb") as file:
        magic = file.read(32)
    if magic.startswith(b"\x89HDF"):
        with hierarchies.opened_hdf5(path, hints) as columns:
            yield columns
    else:
        yield _content(path, magic, hints)


def _content(path: Path, magic: bytes, hints: Hints) -> object:
    if not magic:
        raise NoStepsError(f"{path} is empty.")
    if magic.startswith(b"PK\x03\x04"):
        return _zip_content(path, hints)
    if magic.startswith(b"\x93NUMPY"):
        return numpy_files.read_npy(path, hints)
    if magic.startswith(b"PAR1"):
        return parquet.read_columns([path], hints)
    hints.max_bytes.spend(path, path.stat().st_size)
    if torch_files.LEGACY_MAGIC in magic:
        return torch_files.read(path, hints, is_zip=False)
    if magic.startswith(b"\x80") or path.suffix.lower() in (".pkl", ".pickle"):
        hints.require_pickle_allowed(path)
        with naming_damage(path, pickle.UnpicklingError), path.open("rb") as file:
            return pickle.load(file)
    if magic.startswith(b"\x1f\x8b"):
        raise ValueError(f"{path} is compressed with gzip. Unpack it first.")
    try:
        content = text.read_text(path)
        return text.parse_json(path, content) if text.is_json(path, content) else table.parse(path, content, hints)
    except NoStepsError as error:
        if path.suffix.lower() not in _BINARY_SUFFIXES:
            raise
        raise ValueError(
            f"{path} is damaged: it does not begin as a {path.suffix} file does. Copy or write it again."
        ) from error


def _zip_content(path: Path, hints: Hints) -> object:
    with naming_damage(path), zipfile.ZipFile(path) as archive:
        sizes = {member.filename: member.file_size for member in archive.infolist()}
    if any(name.endswith("/data.pkl") for name in sizes):
        hints.max_bytes.spend(path, sum(sizes.values()))
        return torch_files.read(path, hints, is_zip=True)
    if any(name in sizes for name in hierarchies.ZARR_MARKS):
        return hierarchies.read_zarr(path, hints)
    return numpy_files.read_npz(path, hints)
