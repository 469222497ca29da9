"""CSV, TSV and other text tables, a row a step. pandas parses them; this keeps it from dropping or merging rows."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from sb3_adversarial.data.loading import cells
from sb3_adversarial.data.loading.columns import Columns
from sb3_adversarial.data.loading.containers.table_layout import COMMENT, Layout, layout_of, quote_vectors
from sb3_adversarial.data.loading.hints import Hints
from sb3_adversarial.data.loading.roles import ALIASES, LABEL_ROLES, names_in, resolve_hint
from sb3_adversarial.data.loading.values import whole_as_integers
from sb3_adversarial.data.names import plain_name

_BLOCK_CHARACTERS = 2**18
_CHUNK_CELLS = 2**19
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


def _chunks(path: Path, text: str, layout: Layout, labels: list[int]) -> Iterator[list[np.ndarray]]:
    """Some rows at a time, by column. Blank lines are rows of NaN, and the last column should be empty."""
    import pandas as pd

    # From pandas 3.1, the default parser is exact too.
    is_exact = tuple(map(int, pd.__version__.split(".")[:2])) >= (3, 1)
    try:
        with pd.read_csv(
            _DataLines(text, layout),
            sep=r"\s+" if layout.delimiter == " " else layout.delimiter,
            names=range(layout.n_fields + 1),
            index_col=False,
            dtype=dict.fromkeys(labels, object),
            decimal=layout.decimal or ".",
            keep_default_na=False,
            na_values=[""],
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=False,
            chunksize=max(_CHUNK_CELLS // layout.width, 2048),
            **{} if is_exact else {"float_precision": "round_trip"},
        ) as reader:
            for frame in reader:
                yield [column.to_numpy() for _, column in frame.items()]
    except pd.errors.ParserError as error:
        if quote := re.search(r"inside string starting at row (\d+)", str(error)):
            raise _open_quote(path, layout.first_line + int(quote[1])) from error
        if long := re.search(r"in line (\d+), saw (\d+)", str(error)):
            raise _wrong_width(path, layout.first_line + int(long[1]) - 1, int(long[2]), layout) from error
        raise ValueError(f"{path} is damaged ({error}).") from error


def _open_quote(path: Path, row: int) -> ValueError:
    return ValueError(f"{path}, row {row}, opens a quote that swallows the rows after it. Close or remove it.")


def _wrong_width(path: Path, row: int, count: int, layout: Layout) -> ValueError:
    return ValueError(f"{path}, row {row}, has {count} cells, but the table has {layout.width} columns.")


def _is_empty(column: np.ndarray) -> np.ndarray:
    if column.dtype.hasobject:
        return np.array([cell != cell or (isinstance(cell, str) and not cell.strip()) for cell in column], bool)
    return column != column


def _filled_rows(chunk: list[np.ndarray], numbers: np.ndarray, path: Path, layout: Layout) -> np.ndarray:
    """Which rows are not blank. Raises for one of the wrong width."""
    blank = np.arange(len(numbers))
    for column in sorted(chunk, key=lambda column: column.dtype.hasobject):
        if not len(blank := blank[_is_empty(column[blank])]):
            break
    filled = np.ones(len(numbers), bool)
    filled[blank] = False
    wrong = ~np.all([_is_empty(column) for column in chunk[layout.width :]], axis=0)
    if layout.delimiter == " ":  # Between spaces, a missing cell would move all that follow it.
        wrong |= filled & _is_empty(chunk[layout.width - 1])
    if wrong.any():
        row = slice(wrong.argmax(), wrong.argmax() + 1)
        count = max(position for position, column in enumerate(chunk) if not _is_empty(column[row])[0]) + 1
        raise _wrong_width(path, numbers[row][0], count, layout)
    return filled


def _require_closed_quotes(chunk: list[np.ndarray], numbers: np.ndarray, path: Path, layout: Layout) -> None:
    """A stray quote is closed by the next one, and the rows between them become one cell."""
    for column in (column for column in chunk if column.dtype.hasobject):
        for row, cell in enumerate(column):
            if isinstance(cell, str) and "\n" in cell and not cell.rstrip().endswith(("]", ")")):
                fields = cell.split("\n", 2)[1].split(layout.delimiter)
                if len(fields) >= layout.width - 1 and sum(map(cells.is_value, fields)) >= max(len(fields) / 2, 1):
                    raise _open_quote(path, numbers[row])


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    """The joined column replaces the parts in their list, which frees their memory."""
    parts[:] = [whole_as_integers(np.concatenate(parts))]
    return parts[0]


def _ambiguous(name: str) -> np.ndarray:
    raise ValueError(f"There is more than one column named {name!r}. Rename one.")


def _decimal_mark(columns: list[list[np.ndarray]]) -> str | None:
    """From the whole table, where its first lines hold only whole numbers."""
    parts = [part for column in columns for part in column]
    has_points = any(part.dtype.kind == "f" and (part % 1 > 0).any() for part in parts)
    texts = (cell for part in parts if part.dtype.hasobject for cell in part if isinstance(cell, str))
    return "." if has_points else cells.decimal_mark(texts)


def parse(path: Path, text: str, hints: Hints) -> Columns:
    layout = layout_of(path, text, hints)
    names = layout.header or [f"column {position}" for position in range(layout.width)]
    columns: list[list[np.ndarray]] = [[] for _ in names]
    row_numbers = []
    next_number = layout.first_line
    has_quotes = '"' in text
    for chunk in _chunks(path, text, layout, _label_positions(names, hints)):
        numbers = next_number + np.arange(len(chunk[0]))
        next_number += len(numbers)
        if has_quotes:
            _require_closed_quotes(chunk, numbers, path, layout)
        filled = _filled_rows(chunk, numbers, path, layout)
        kept = slice(None) if filled.all() else filled
        row_numbers.append(numbers[kept])
        for parts, column in zip(columns, chunk, strict=False):
            parts.append(column[kept])
    counts = Counter(map(plain_name, names))
    readers = {
        name: partial(_ambiguous, name) if name and counts[plain_name(name)] > 1 else partial(_joined, parts)
        for name, parts in zip(names, columns, strict=True)
    }
    # A spreadsheet's spacer and a step whose values are all missing look the same.
    starts_empty = re.search(rf'(^|[\r\n])(""|{re.escape(layout.delimiter)}+)\s*$', text[: layout.start])
    return Columns(
        readers,
        "table",
        is_table=True,
        has_names=layout.header is not None,
        decimal=layout.decimal or _decimal_mark(columns),
        row_numbers=np.concatenate(row_numbers),
        notes=(f"The empty row above row {layout.first_line} was skipped.",) if starts_empty else (),
    )
