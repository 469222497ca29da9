"""Works out a text table's encoding, separator, header and decimal mark from its first lines."""

import codecs
import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from sb3_adversarial.data.loading import cells
from sb3_adversarial.data.loading.columns import ALIASES, plain_name
from sb3_adversarial.data.loading.hints import Hints

_SAMPLE_LINES = 200
_KNOWN_NAMES = {alias for aliases in ALIASES.values() for alias in aliases}
_SPACED_CELL = re.compile(r'"([^"]*)"|(\[[^\]]*\]+|\S+)')

Row = tuple[int, list[str]]


@dataclass
class Layout:
    """:param first_line: The line number of the first row of data."""

    encoding: str
    delimiter: str
    decimal: str
    header: list[str] | None
    width: int
    first_line: int


def encoding_of(path: Path) -> str:
    with path.open("rb") as file:
        head = file.read(2**16)
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if head[1:200:2].count(0) > len(head[:200]) / 3:
        return "utf-16-le"
    if b"\0" in head:
        raise ValueError(f"{path} is not text, and is in no binary format that is known here.")
    try:
        codecs.getincrementaldecoder("utf-8")().decode(head)
    except UnicodeDecodeError:
        return "cp1252"
    return "utf-8-sig"


def rows(lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    """The rows that are not blank, each with its line number."""
    if delimiter == " ":
        for line_number, line in enumerate(lines, 1):
            is_plain = '"' not in line and "[" not in line
            if row := line.split() if is_plain else [quoted or bare for quoted, bare in _SPACED_CELL.findall(line)]:
                yield line_number, row
        return
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    yield from ((reader.line_num, row) for row in reader if row and (row[0].strip() or any(map(str.strip, row))))


def trimmed(row: list[str]) -> list[str]:
    row = [cell.strip() for cell in row]
    while row and not row[-1]:
        row.pop()
    return row


def _is_data(row: list[str], width: int) -> bool:
    filled = [cell for cell in row if cell]
    return not row[0].startswith("#") and 2 * sum(map(cells.is_value, filled)) >= len(filled) > (width - 1) / 2


def _known_names(row: list[str]) -> int:
    return sum(plain_name(cell).rstrip("_0123456789") in _KNOWN_NAMES for cell in row)


def _uncommented(row: list[str]) -> list[str]:
    """``numpy.savetxt`` writes its header as a comment."""
    return row[1:] if row[0] == "#" else [row[0].lstrip("# "), *row[1:]]


def _split_off_header(sample: list[Row]) -> tuple[list[str] | None, list[Row], int]:
    """The header, the rows of data, and their width."""
    width = Counter(len(row) for _, row in sample[len(sample) // 2 :]).most_common(1)[0][0]
    start = next((index for index, (_, row) in enumerate(sample) if _is_data(row, width)), len(sample))
    # A title may hold numbers too, but it comes before a row of names that we know.
    named = [i for i, (_, row) in enumerate(sample[:20]) if len(row) >= width - 1 and _known_names(row) > (width > 1)]
    named = [index for index in named if not _is_data(sample[index][1], width)]
    if named and (named[0] < start or sum(len(row) == width for _, row in sample[start : named[0]]) == 0):
        start = named[0] + 1
    else:
        first = sample[start][1] if start < len(sample) else []
        counted = [str(index) for index in range(width)]
        has_fractions = any(re.search(r"[.,]", cell) for _, row in sample[start + 1 : start + 3] for cell in row)
        if width > 1 and (first == ["", *counted[:-1]] or (first == counted and has_fractions)):
            start += 1  # pandas names columns 0, 1, 2, … by default.
    header = _uncommented(sample[start - 1][1]) if start else None
    if header is not None and len(header) == width - 1 and width > 2 and _known_names(header):
        numbers = [row[0] for _, row in sample[start:]]
        if numbers in ([str(first + index) for index in range(len(numbers))] for first in (0, 1)):
            header = ["", *header]  # R leaves its index column out of the header.
    if header is not None and len(header) != width and not _known_names(header):
        header = None
    data = sample[start:]
    while data and not any(map(cells.is_value, data[0][1])) and len(data) > 1 and width > 1:
        data = data[1:]  # A row of units, or a rule
    return header, data, width if header is None else len(header)


def layout_of(path: Path, hints: Hints) -> Layout:
    encoding = encoding_of(path)
    with path.open(encoding=encoding, errors="replace") as file:
        lines = list(islice(file, _SAMPLE_LINES))
    scored = []
    for delimiter in hints.delimiter or ",;\t| ":
        try:
            sample = [(number, trimmed(row)) for number, row in rows(lines, delimiter)]
        except csv.Error:
            continue
        if sample := [(number, row) for number, row in sample if row]:
            header, data, width = _split_off_header(sample)
            texts = [cell for _, row in data[:20] for cell in row]
            if values := sum(map(cells.is_value, texts)):
                fits = sum(len(row) == width for _, row in data) > len(data) / 2
                scored.append(
                    ((fits, round(values / len(texts), 1), header is not None, width), delimiter, header, data)
                )
    if not scored:
        raise ValueError(f"{path} holds no table of numbers, and is in no other format that is known here.")
    (*_, width), delimiter, header, data = max(scored, key=lambda entry: entry[0])
    decimal = hints.decimal or cells.decimal_mark(cell for _, row in data for cell in row)
    return Layout(encoding, delimiter, decimal, header, width, data[0][0])
