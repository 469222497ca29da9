"""CSV, TSV and other text tables, a row a step. Read in chunks, so that the text is never all in memory."""

import csv
from array import array
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from sb3_adversarial.core.archive import naming_damage
from sb3_adversarial.data.loading import cells
from sb3_adversarial.data.loading.columns import Columns, plain_name
from sb3_adversarial.data.loading.hints import Hints
from sb3_adversarial.data.loading.table_layout import Layout, Row, layout_of, rows, trimmed

_CHUNK_ROWS = 4096


class _Column:
    """Keeps its first bad cell to itself until it is read: a column of remarks may hold anything."""

    def __init__(self, path: Path, name: str, position: int, decimal: str):
        self._path, self._title, self._decimal = path, f"{name!r} (number {position + 1})", decimal
        # One buffer that grows. Many small chunks would stay in the heap after they were joined.
        self._values = array("d")
        self._cell_shape: tuple[int, ...] | None = None
        self._texts: list[np.ndarray] | None = None
        self.error: str | None = None
        self._blank: str | None = None

    def add(self, texts: Sequence[str], line_numbers: Sequence[int]) -> None:
        if self.error is None:
            values = self._plain_numbers(texts)
            values = self._any_values(texts, line_numbers) if values is None else values
            if values is not None:
                self.add_values(values)
            elif self._cell_shape is None and not cells.is_value(texts[0]):
                self._texts = []
        if self._texts is not None:
            self._texts.append(np.char.strip(np.array(texts)))
            if self._blank is None and (blank := self._texts[-1] == "").any():
                self._blank = f"{self._at(line_numbers[blank.argmax()])} is missing."

    def add_values(self, values: np.ndarray) -> None:
        self._values.frombytes(values.tobytes())
        self._cell_shape = values.shape[1:]

    def numbers(self) -> np.ndarray:
        if self.error is not None:
            raise ValueError(self.error)
        values = np.frombuffer(self._values).reshape(-1, *self._cell_shape or ())
        return values.astype(np.int64) if (values % 1 == 0).all() and np.abs(values).max() < 2**53 else values

    def labels(self) -> np.ndarray:
        if self._blank is not None:
            raise ValueError(self._blank)
        return self.numbers() if self._texts is None else np.concatenate(self._texts)

    def _at(self, line_number: int) -> str:
        return f"{self._path}, row {line_number}, column {self._title}"

    def _plain_numbers(self, texts: Sequence[str]) -> np.ndarray | None:
        if self._decimal == ",":
            if "." in (joined := "\0".join(texts)):
                return None
            texts = joined.replace(",", ".").split("\0")
        try:
            values = np.fromiter(map(float, texts), float, len(texts))
        except ValueError:
            return None
        return values if np.isfinite(values).all() and not self._cell_shape else None

    def _any_values(self, texts: Sequence[str], line_numbers: Sequence[int]) -> np.ndarray | None:
        known: dict[str, object] = {}
        shape = self._cell_shape
        for text, line_number in zip(texts, line_numbers, strict=True):
            if text in known:
                continue
            try:
                known[text] = value = cells.value(text, self._decimal)
            except ValueError:
                problem = f"holds {text.strip()!r}, which is not a number" if text.strip() else "is missing"
                self.error = f"{self._at(line_number)} {problem}. Repair it, or remove that episode."
                return None
            found = (len(value),) if isinstance(value, list) else ()
            if found != (shape := found if shape is None else shape):
                self.error = (
                    f"{self._at(line_number)} holds {text.strip()!r}, unlike the shape {shape} of the rows above."
                )
                return None
        return np.array([known[text] for text in texts], float)


def looks_like_one(path: Path) -> bool:
    try:
        return layout_of(path, Hints({})).header is not None
    except ValueError:
        return False


def _fitted(chunk: list[Row], layout: Layout, path: Path) -> list[Row]:
    """Rows of the table's width. A header that comes again, where files were joined, is dropped."""
    fitted, header = [], layout.header
    for line_number, row in chunk:
        if row[0].startswith("#") or (header and row[0].strip() == header[0] and trimmed(row) == header):
            continue
        if len(row) != layout.width:
            row = trimmed(row)
            # Between spaces, a missing cell would move all that follow it.
            if len(row) > layout.width or (len(row) < layout.width and layout.delimiter == " "):
                raise ValueError(
                    f"{path}, row {line_number}, has {len(row)} cells, but the table has {layout.width} columns."
                )
            row = row + [""] * (layout.width - len(row))
        fitted.append((line_number, row))
    return fitted


def _read_plain_start(path: Path, layout: Layout, columns: list[_Column]) -> int:
    """Read with NumPy's faster parser for as long as rows hold only plain numbers. Returns the lines used up, or 0."""
    # A header of numbers would pass for data where it comes again.
    if layout.decimal != "." or (layout.header and cells.is_value(layout.header[0])):
        return 0
    done, delimiter = 0, None if layout.delimiter == " " else layout.delimiter
    with path.open(encoding=layout.encoding, errors="replace") as file:
        lines = islice(file, layout.first_line - 1, None)
        while any(map(str.strip, chunk := list(islice(lines, _CHUNK_ROWS)))):
            try:
                values = np.loadtxt(chunk, delimiter=delimiter, comments=None, ndmin=2)
            except ValueError:
                break
            if values.shape[1] != layout.width or not np.isfinite(values).all():
                break
            for column, column_values in zip(columns, values.T, strict=True):
                column.add_values(column_values)
            done += len(chunk)
    return done and done + layout.first_line - 1


def read_columns(path: Path, hints: Hints) -> Columns:
    layout = layout_of(path, hints)
    names = layout.header or [f"column {position}" for position in range(layout.width)]
    columns = [_Column(path, name, position, layout.decimal) for position, name in enumerate(names)]
    done = _read_plain_start(path, layout, columns)
    with naming_damage(path, csv.Error), path.open(encoding=layout.encoding, errors="replace") as file:
        rest = ((done + number, row) for number, row in rows(islice(file, done, None), layout.delimiter))
        data = (row for row in rest if row[0] >= layout.first_line)
        while chunk := list(islice(data, _CHUNK_ROWS)):
            if chunk := _fitted(chunk, layout, path):
                line_numbers, texts = zip(*chunk, strict=True)
                for column, column_texts in zip(columns, zip(*texts, strict=True), strict=True):
                    column.add(column_texts, line_numbers)
    by_name = dict(zip(names, columns, strict=True))
    plain = list(map(plain_name, names))
    for name, column in by_name.items():
        if name and plain.count(plain_name(name)) > 1:
            column.error = f"{path} has more than one column named {name!r}. Rename one."
    return Columns(
        {name: column.numbers for name, column in by_name.items()},
        "table",
        is_table=True,
        labels={name: column.labels for name, column in by_name.items()},
        has_names=layout.header is not None,
    )
