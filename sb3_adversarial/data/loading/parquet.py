"""Arrow tables and Parquet files as NumPy columns."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sb3_adversarial.core.archive import naming_damage, require_within_limit
from sb3_adversarial.core.extras import import_extra
from sb3_adversarial.data.loading.columns import Columns
from sb3_adversarial.data.loading.hints import Hints


def to_numpy(name: str, array: Any) -> Any:
    """Nested lists become axes, and a struct becomes a dict."""
    array = array.combine_chunks() if hasattr(array, "combine_chunks") else array
    array = getattr(array, "storage", array)
    if array.null_count:
        raise ValueError(f"Column {name!r} has missing values, first at position {array.is_null().index(True)}.")
    if hasattr(array, "field"):
        return {field.name: to_numpy(name, array.field(field.name)) for field in array.type}
    if not hasattr(array, "value_lengths"):
        values = array.to_numpy(zero_copy_only=False)
        return values.astype(str) if values.dtype.hasobject else values
    if len(widths := np.unique(array.value_lengths())) > 1:
        raise ValueError(f"The rows of column {name!r} differ in length: {widths[:5].tolist()}.")
    values = to_numpy(name, array.flatten())
    return values.reshape(len(array), widths.sum(), *values.shape[1:])


def read_columns(paths: list[Path], hints: Hints) -> Columns:
    """Files with the same columns, end to end. A column is read only when it is asked for."""
    parquet = import_extra("pyarrow.parquet", "arrow", f"Reading {paths[0]}")
    declared, names = 0, []
    for path in paths:
        with naming_damage(path, ValueError):
            metadata = parquet.read_metadata(path)
            names = metadata.schema.to_arrow_schema().names
        for group in map(metadata.row_group, range(metadata.num_row_groups)):
            values = sum(group.column(index).num_values for index in range(group.num_columns))
            declared += max(group.total_byte_size, 8 * values)
        require_within_limit(path, declared, hints.max_bytes)

    def read(name: str) -> np.ndarray:
        parts = []
        for path in paths:
            with naming_damage(path, ValueError, KeyError), parquet.ParquetFile(path) as file:
                column = file.read([name])[name]
            parts.append(to_numpy(name, column))
        return np.concatenate(parts)

    return Columns({name: partial(read, name) for name in names}, "Parquet", is_table=True)
