"""Arrays of any size: small ones in memory, large ones mapped from disk, and copied a piece at a time."""

import math
import mmap
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO, Any

import numpy as np

from sb3_adversarial.core.observations import Nested, Obs, Values, leaves, map_obs, row_shapes, rows_equal, take

#: An array above this size stays on disk.
IN_MEMORY_BYTES = 2**29
_PIECE_BYTES = 2**23


def is_large(n_bytes: int) -> bool:
    return n_bytes > IN_MEMORY_BYTES


def row_bytes(values: Nested) -> int:
    """Of all parts together. An HDF5 or zarr array is not read."""
    return sum(math.prod(part.shape[1:]) * part.dtype.itemsize for part in leaves(values).values())


def pieces(like: Nested, count: int) -> list[slice]:
    """Slices that cover ``count`` rows like those of ``like``, a few megabytes at a time."""
    size = max(_PIECE_BYTES // max(row_bytes(like), 1), 1)
    return [slice(start, min(start + size, count)) for start in range(0, max(count, 1), size)]


def mapped(path: Path, offset: int, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """A read-only array that lies in a file."""
    return np.asarray(np.memmap(path, dtype, "r", offset, shape))


class Collector:
    """Joins arrays end to end. Once they are large they go to a temporary file, which lives as long as the result."""

    def __init__(self) -> None:
        self._held: list[np.ndarray] = []
        self._file: IO[bytes] | None = None
        self._count = 0
        self._like = np.empty(0)

    def add(self, rows: np.ndarray) -> None:
        is_first = not self._held and self._file is None
        dtype = rows.dtype if is_first else np.result_type(self._like, rows)
        if self._file is not None and dtype != self._like.dtype:
            self._held = [self.finish()]
            self._file = None
        self._like = np.empty((0, *rows.shape[1:]), dtype)
        self._held.append(rows)
        self._count += len(rows)
        if not is_first and not dtype.hasobject and is_large(self._count * row_bytes(self._like)):
            self._write_held()

    def finish(self) -> np.ndarray:
        if self._file is None:
            return self._held[0] if len(self._held) == 1 else np.concatenate(self._held)
        with self._file:
            self._file.flush()
            return np.asarray(np.memmap(self._file, self._like.dtype, "r+", shape=(self._count, *self._like.shape[1:])))

    def _write_held(self) -> None:
        try:
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            for rows in self._held:
                for piece in pieces(rows, len(rows)):
                    self._file.write(np.ascontiguousarray(rows[piece], self._like.dtype).data)
        except OSError as error:
            raise ValueError(
                f"Cannot keep large demonstrations in {tempfile.gettempdir()} ({error}). Free some space there, or "
                "set TMPDIR to a folder on a larger disk."
            ) from error
        self._held = []


def collect(batches: Iterable[Obs], name: str = "observations") -> Nested:
    """Join batches of rows, holding only one of them at a time if the whole is large."""
    collectors = None
    shapes = None
    for number, batch in enumerate(batches):
        if collectors is None:
            collectors = map_obs(lambda _: Collector(), batch)
            shapes = row_shapes(batch)
        elif row_shapes(batch) != shapes:
            raise ValueError(
                f"Cannot join: {name} have shape {shapes} in part 0 but {row_shapes(batch)} in part {number}."
            )
        map_obs(Collector.add, collectors, batch)
    return map_obs(Collector.finish, collectors)


def built(rows_of: Callable[[slice], np.ndarray], like: Nested, count: int) -> np.ndarray:
    """``rows_of(slice(count))``. If that many rows of ``like`` are large, it is built on disk, a piece at a time."""
    return collect(map(rows_of, pieces(like, count))) if is_large(count * row_bytes(like)) else rows_of(slice(count))


def converted(array: Any, function: Callable[[np.ndarray], np.ndarray] = np.asarray) -> np.ndarray:
    """``function(array)``, for a function that treats each row alone, and any array that can be sliced."""
    return built(lambda piece: function(array[piece]), array, array.shape[0]) if array.shape else function(array[...])


def gather(values: Values, rows: np.ndarray) -> Values:
    """``values[rows]``, for an array of row numbers."""
    return map_obs(lambda part: built(lambda piece: part[rows[piece]], part, len(rows)), values)


def equal_rows(first: Obs, rows: np.ndarray, second: Obs, other_rows: np.ndarray) -> np.ndarray:
    """Whether each of ``first[rows]`` equals that of ``second[other_rows]``."""
    slices = pieces(first, len(rows))
    return np.concatenate([rows_equal(take(first, rows[piece]), take(second, other_rows[piece])) for piece in slices])


def scattered_rows(values: Obs, rows: np.ndarray) -> Obs:
    """``values[rows]`` for a batch. From disk, all rows are asked for at once, and none of their neighbours."""

    def fetched(part: np.ndarray) -> np.ndarray:
        owner: object = part
        while isinstance(owner, np.ndarray):
            owner = owner.base
        if isinstance(owner, mmap.mmap) and hasattr(mmap, "MADV_WILLNEED") and part.strides[0] == row_bytes(part):
            offset = part.ctypes.data - np.frombuffer(owner, np.uint8).ctypes.data
            for start in (offset + np.ravel(rows) * part.strides[0]).tolist():
                lead = start % mmap.PAGESIZE
                owner.madvise(mmap.MADV_WILLNEED, start - lead, lead + part.strides[0])
        return part[rows]

    return map_obs(fetched, values)
