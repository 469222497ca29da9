"""Finds a text table's separator, header and decimal mark from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from sb3_adversarial.data.loading import cells
from sb3_adversarial.data.loading.columns import NoStepsError
from sb3_adversarial.data.loading.hints import Hints
from sb3_adversarial.data.loading.roles import ALIASES, IMAGE_NAMES, names_in
from sb3_adversarial.data.names import plain_name

#: A line that starts with "#", but not with a spreadsheet's error or its "####" for a narrow column.
COMMENT = r"#(?!N/A|NV\b|[A-Z/0]+[!?]|#+[,;\t])"
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_KNOWN_NAMES = {alias for aliases in (*ALIASES.values(), IMAGE_NAMES) for alias in aliases}
_MOST_LINES = 200
_MOST_CELLS = 40
_LONGEST_CELL = 10_000


class _Row(NamedTuple):
    line: int
    cells: list[str]
    n_fields: int


@dataclass
class Layout:
    """:param first_line: The number of the first line of data, and ``start`` where in the text that begins."""

    delimiter: str
    decimal: str | None
    header: list[str] | None
    header_line: str | None
    width: int
    n_fields: int
    first_line: int
    start: int
    has_comments: bool


def quote_vectors(text: str) -> str:
    """Between spaces, ``[0.1 0.2]`` is one cell."""
    if "[" in text:
        text = re.sub(r'"[^"]*"|(\[[^\]]*\]+)', lambda match: f'"{match[0]}"' if match[1] else match[0], text)
    return text.replace("\t", " ")


def _sample(lines: list[str], delimiter: str) -> list[_Row]:
    """The rows that are not blank, without their trailing empty cells."""
    lines = [quote_vectors(line).strip() + "\n" for line in lines] if delimiter == " " else lines
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows = []
    line = 1
    with suppress(csv.Error):
        for fields in reader:
            row = [field.strip() for field in fields]
            while row and not row[-1]:
                row.pop()
            rows += [_Row(line, row, len(fields))] if row else []
            line = reader.line_num + 1
    return rows


def _n_values(row: list[str]) -> int:
    return sum(len(cell) < _LONGEST_CELL and cells.is_value(cell) for cell in row[:_MOST_CELLS])


def _is_data(row: list[str], width: int) -> bool:
    filled = [cell for cell in row if cell]
    are_values = 2 * (_n_values(filled) + sum(map(bool, map(cells.MISSING.fullmatch, filled[:_MOST_CELLS]))))
    return not re.match(COMMENT, row[0]) and len(filled) > (width - 1) / 2 and are_values >= len(filled[:_MOST_CELLS])


def _n_known(row: list[str], known: Collection[str]) -> int:
    names = [plain_name(cell[:100]) for cell in (*row[:_MOST_CELLS], *row[_MOST_CELLS:][-_MOST_CELLS:])]
    return sum(name in known or name.rstrip("_0123456789") in known for name in names)


def _has_value(row: list[str]) -> bool:
    """Such a row may be data with gaps, which must be reported and not passed over as a title."""
    return not re.match(COMMENT, row[0]) and (_n_values(row) > 0 or any(map(cells.MISSING.fullmatch, row)))


def _header_position(rows: list[_Row], width: int, known: Collection[str]) -> int:
    """The index of the header; -1 if the data come first."""
    looked_at = rows if width > 1 else rows[:_MOST_CELLS]
    start = next((index for index, row in enumerate(looked_at) if _is_data(row.cells, width)), len(rows))
    # A title may hold numbers too, but it comes before a row of names that we know.
    for index, (_, row, _) in enumerate(rows[:20]):
        if index > start and len(rows[index - 1].cells) == width:
            break
        if len(row) >= width - 1 and _n_known(row, known) > (width > 1) and not _is_data(row, width):
            return index
    first = rows[start].cells if start < len(rows) else []
    counted = [str(index) for index in range(width)]
    has_fractions = any(re.search(r"[.,]", cell) for row in rows[start + 1 : start + 3] for cell in row.cells)
    if width > 1 and (first == ["", *counted[:-1]] or (first == counted and has_fractions)):
        return start  # pandas names columns 0, 1, 2, … by default.
    while start > 1 and rows[start - 1].n_fields >= width > 1 and _has_value(rows[start - 1].cells):
        start -= 1
    if start == 1 and rows[0].n_fields >= width > 1 and _n_values(rows[0].cells) == sum(map(bool, rows[0].cells)):
        return -1
    return start - 1


def _split(rows: list[_Row], known: Collection[str]) -> tuple[_Row | None, list[_Row], int]:
    """The header, the rows of data, and their width."""
    width = Counter(len(row.cells) for row in rows[len(rows) // 2 :]).most_common(1)[0][0]
    position = _header_position(rows, width, known)
    data = rows[position + 1 :]
    if position < 0:
        return None, data, width
    # numpy.savetxt writes its header as a comment.
    names = rows[position].cells
    names = names[1:] if names[0] == "#" else [names[0].lstrip("# "), *names[1:]]
    indices = ([str(first + index) for index in range(len(data))] for first in (0, 1))
    if len(names) == width - 1 > 1 and _n_known(names, known) and [row.cells[0] for row in data] in indices:
        names = ["", *names]  # R leaves its index column out of the header.
    # Units, or a rule, may stand under the header.
    data = data[next((index for index, row in enumerate(data[:4]) if width == 1 or _has_value(row.cells)), 0) :]
    if len(names) != width and not _n_known(names, known) and len(names) not in {row.n_fields for row in data}:
        return None, data, width
    return rows[position]._replace(cells=names), data, len(names)


def layout_of(path: Path, text: str, hints: Hints) -> Layout:
    lines = [match[0] for match in islice(_LINE.finditer(text), _MOST_LINES)]
    # Fewer lines are enough where they are long.
    shown = lines[: max(25, 400_000 * len(lines) // max(sum(map(len, lines)), 1))]
    hinted = {plain_name(name) for name in names_in(hints.columns) if isinstance(name, str)}
    known = _KNOWN_NAMES | hinted
    scored = []
    # The comma is always tried, so that a table of one column has a separator too.
    marks = [mark for mark in ",;\t| " if mark == "," or any(mark in line for line in shown)]
    for delimiter in hints.delimiter or marks:
        if rows := _sample(shown, delimiter):
            header, data, width = _split(rows, known)
            values = sum(_n_values(row.cells) for row in data[:20])
            is_named = header is not None and _n_known(header.cells, known) > 0
            if data and (values or is_named):
                fits = sum(width in (len(row.cells), row.n_fields) for row in data) > len(data) / 2
                share = round(values / sum(len(row.cells[:_MOST_CELLS]) for row in data[:20]), 1)
                scored.append(
                    ((fits, is_named and width > 1, share, header is not None, width), delimiter, header, data)
                )
    if not scored:
        raise NoStepsError(f"{path} holds no table of numbers, and is in no other format that is known here.")
    (*_, width), delimiter, header, data = max(scored, key=lambda entry: entry[0])
    return Layout(
        delimiter,
        hints.decimal or cells.decimal_mark(cell for row in data for cell in row.cells[:_MOST_CELLS]),
        header and header.cells,
        header and lines[header.line - 1].strip("\r\n"),
        width,
        max(width, *(row.n_fields for row in data)),
        data[0].line,
        sum(map(len, lines[: data[0].line - 1])),
        has_comments=sum(row.cells[0].startswith("#") for row in data) < len(data) * 0.9,
    )
