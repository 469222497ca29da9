"""CSV, TSV and other text tables, a row a step. pandas parses them; this keeps it from dropping or merging rows."""

import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from sb3_adversarial.data.loading import cells
from sb3_adversarial.data.loading.columns import Columns, by_name
from sb3_adversarial.data.loading.containers.table_layout import COMMENT, Layout, layout_of, quote_vectors
from sb3_adversarial.data.loading.hints import Hints
from sb3_adversarial.data.loading.roles import ALIASES, LABEL_ROLES, names_in, resolve_hint
from sb3_adversarial.data.loading.values import whole_as_integers
from sb3_adversarial.data.names import plain_name

_BLOCK_CHARACTERS = 2**18
_LINE_END = re.compile(r"\r\n|\r|\n|$")


class _DataLines:
    """The text from the first row of data on, for pandas to read. Comments and repeated headers become blank lines."""

    def __init__(self, text: str, layout: Layout):
        self._text = text
        self._layout = layout
        self._position = layout.start

    def read(self, _: int = -1) -> str:
        start = self._position
        layout = self._layout
        self._position = _LINE_END.search(self._text, start + _BLOCK_CHARACTERS).end()  # type: ignore[union-attr]
        block = self._text[start : self._position]
        if "\r" in block:
            block = block.replace("\r\n", "\n").replace("\r", "\n")
        if layout.delimiter != "\t" and "\t" in block:
            block = re.sub(r"(?m)^[ \t]+$", "", block)
        if layout.has_comments and "#" in block:
            block = re.sub(rf"(?m)^ *{COMMENT}.*", "", block)
        # Looking for a single letter is much faster than looking for the whole header.
        if layout.header_line and max(layout.header_line) in block:
            block = re.sub(rf"(?m)^\ufeff?{re.escape(layout.header_line)}$", "", block)
        return quote_vectors(block) if layout.delimiter == " " else block

    def __iter__(self) -> Iterator[str]:
        return iter(self.read, "")


def _label_positions(names: list[str], hints: Hints) -> list[int]:
    """The columns to keep as text, because as numbers ``1.1`` and ``1.10`` would be the same."""
    roles = [*LABEL_ROLES, *(["actions"] if hints.action_map else [])]
    aliases = {alias for role in roles for alias in ALIASES[role]}
    hinted = {role: hint for role in roles if (hint := hints.columns.get(role, False)) is not False}
    labels = names_in({role: resolve_hint(role, hint, names) for role, hint in hinted.items() if np.isscalar(hint)})
    return [position for position, name in enumerate(names) if name in labels or plain_name(name) in aliases]


def _open_quote(path: Path, row: int) -> ValueError:
    return ValueError(f"{path}, row {row}, opens a quote that swallows the rows after it. Close or remove it.")


def _wrong_width(path: Path, row: int, count: int, layout: Layout) -> ValueError:
    return ValueError(f"{path}, row {row}, has {count} cells, but the table has {layout.width} columns.")


def _read(path: Path, text: str, layout: Layout, labels: list[int]) -> Any:
    """Blank lines are rows of NaN, and the last column should be empty."""
    import pandas as pd

    # From pandas 3.1, the default parser is exact too.
    is_exact = tuple(map(int, pd.__version__.split(".")[:2])) >= (3, 1)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # A cell that is no number is reported later.
            return pd.read_csv(
                _DataLines(text, layout),
                sep=r"\s+" if layout.delimiter == " " else layout.delimiter,
                names=range(layout.n_fields + 1),
                index_col=False,
                dtype=dict.fromkeys(labels, object),
                decimal=layout.decimal or ".",
                keep_default_na=False,
                na_values=["", " ", "\t", "\u00a0"],
                skip_blank_lines=False,
                skipinitialspace=True,
                **{} if is_exact else {"float_precision": "round_trip"},
            )
    except pd.errors.ParserError as error:
        if quote := re.search(r"inside string starting at row (\d+)", str(error)):
            raise _open_quote(path, layout.first_line + int(quote[1])) from error
        if long := re.search(r"in line (\d+), saw (\d+)", str(error)):
            raise _wrong_width(path, layout.first_line + int(long[1]) - 1, int(long[2]), layout) from error
        raise ValueError(f"{path} is damaged ({error}).") from error


def _text_cells(columns: list[np.ndarray]) -> Iterator[tuple[int, str]]:
    texts = (enumerate(column) for column in columns if column.dtype.hasobject)
    return ((row, cell) for column in texts for row, cell in column if isinstance(cell, str))


def _require_closed_quotes(columns: list[np.ndarray], path: Path, layout: Layout) -> None:
    """A stray quote is closed by the next one, and the rows between them become one cell."""
    for row, cell in _text_cells(columns):
        if "\n" in cell and not cell.rstrip().endswith(("]", ")")):
            fields = cell.split("\n", 2)[1].split(layout.delimiter)
            if len(fields) >= layout.width - 1 and sum(map(cells.is_value, fields)) >= max(len(fields) / 2, 1):
                raise _open_quote(path, layout.first_line + row)


def parse(path: Path, text: str, hints: Hints) -> Columns:
    layout = layout_of(path, text, hints)
    names = layout.header or [f"column {position}" for position in range(layout.width)]
    frame = _read(path, text, layout, _label_positions(names, hints))
    columns = [column.to_numpy() for _, column in frame.items()]
    if '"' in text:
        _require_closed_quotes(columns, path, layout)
    is_filled = frame.notna().to_numpy()
    counts = is_filled.any(axis=1) * (len(columns) - is_filled[:, ::-1].argmax(axis=1))
    # Between spaces, a missing cell would move all that follow it.
    if (wrong := (counts > layout.width) | ((counts > 0) & (counts < layout.width) & (layout.delimiter == " "))).any():
        raise _wrong_width(path, layout.first_line + wrong.argmax(), counts[wrong][0], layout)
    kept = slice(None) if counts.all() else counts > 0
    decimal = layout.decimal
    if decimal is None:  # Its first lines hold only whole numbers.
        has_points = any(column.dtype.kind == "f" and (column % 1 > 0).any() for column in columns)
        decimal = "." if has_points else cells.decimal_mark(cell for _, cell in _text_cells(columns))
    # A spreadsheet's spacer and a step whose values are all missing look the same.
    starts_empty = re.search(rf'(^|[\r\n])(""|{re.escape(layout.delimiter)}+)\s*$', text[: layout.start])
    return Columns(
        by_name(names, lambda position: whole_as_integers(columns[position][kept]), plain_name),
        "table",
        is_table=True,
        has_names=layout.header is not None,
        decimal=decimal,
        row_numbers=layout.first_line + np.flatnonzero(counts),
        notes=(f"The empty row above row {layout.first_line} was skipped.",) if starts_empty else (),
    )
