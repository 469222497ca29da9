"""Arrow tables and Parquet files as NumPy columns."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sb3_adversarial.core.archive import naming_damage
from sb3_adversarial.core.extras import import_extra
from sb3_adversarial.core.observations import Obs, map_obs, take
from sb3_adversarial.data import storage
from sb3_adversarial.data.loading.arrays import as_arrays
from sb3_adversarial.data.loading.columns import Columns
from sb3_adversarial.data.loading.hints import Hints


def to_numpy(name: str, array: Any) -> Any:
    """Nested lists become axes, and a struct becomes a dict. Rows that differ in length come as a list."""
    array = array.combine_chunks() if hasattr(array, "combine_chunks") else array
    array = getattr(array, "storage", array)
    if array.null_count:
        raise ValueError(f"Column {name!r} has missing values, first at position {array.is_null().index(True)}.")
    if hasattr(array, "field"):
        keys = [field.name for field in array.type]
        if sorted(keys) == ["bytes", "path"]:  # An image, as Hugging Face datasets store it
            return to_numpy(name, array.field("path" if array.field("bytes").null_count else "bytes"))
        return {key: to_numpy(name, array.field(key)) for key in keys}
    if not hasattr(array, "value_lengths"):
        return array.to_numpy(zero_copy_only=False)
    values = to_numpy(name, array.flatten())
    widths = array.value_lengths().to_numpy()
    if isinstance(values, list):
        raise ValueError(f"The steps in column {name!r} differ in length.")
    if (widths != widths[:1]).any():
        return [take(values, slice(end - width, end)) for width, end in zip(widths, np.cumsum(widths), strict=True)]
    return map_obs(lambda part: part.reshape(len(array), widths[:1].sum(), *part.shape[1:]), values)


def read_columns(paths: list[Path], hints: Hints) -> Columns:
    """Files with the same columns, end to end. A column is read only when it is asked for."""
    parquet = import_extra("pyarrow.parquet", "arrow", f"Reading {paths[0]}")
    arrow = import_extra("pyarrow", "arrow", f"Reading {paths[0]}")
    for path in paths:
        with naming_damage(path, ValueError):
            metadata = parquet.read_metadata(path)
            names = metadata.schema.to_arrow_schema().names
        groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
        n_values = sum(group.column(index).num_values for group in groups for index in range(group.num_columns))
        hints.max_bytes.spend(path, max(sum(group.total_byte_size for group in groups), 8 * n_values))

    def row_groups(name: str) -> Iterator[Obs]:
        for path in paths:
            with naming_damage(path, arrow.ArrowException, KeyError), parquet.ParquetFile(path) as file:
                yield from (to_numpy(name, file.read_row_group(i, [name])[name]) for i in range(file.num_row_groups))

    def read(name: str) -> object:
        with suppress(ValueError):  # Rows that differ in shape come as a list. Any other fault is raised again.
            if (values := storage.collect(as_arrays(name, part) for part in row_groups(name))) is not None:
                return values
        return [row for part in row_groups(name) for row in part]

    return Columns({name: partial(read, name) for name in names}, "Parquet", is_table=True)
