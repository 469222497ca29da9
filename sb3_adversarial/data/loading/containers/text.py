"""Text files, and the JSON or JSON Lines in them."""

import json
import re
from pathlib import Path

import charset_normalizer

from sb3_adversarial.data.loading.columns import NoStepsError

# What Python, spreadsheets and Windows shells write.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "cp1252"]
_SPACE = re.compile(r"\s*")
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")


def read_text(path: Path) -> str:
    # By default, a file of nothing but digits and signs may be rejected as noise.
    match = charset_normalizer.from_path(
        path, cp_isolation=_ENCODINGS, threshold=1.0, preemptive_behaviour=False
    ).best()
    if match is None:
        raise NoStepsError(f"{path} is not text, and is in no binary format that is known here.")
    return str(match)


def is_json(path: Path, text: str) -> bool:
    """A table's rows may begin with a bracket too, so lists of numbers are JSON by their suffix or their depth."""
    if path.suffix.lower() in _JSON_SUFFIXES:
        return re.match(r"\s*[\[{/`]", text) is not None
    return re.match(r'\s*((\[\s*)*\{\s*"|(\[\s*){3})', text) is not None


def parse_json(path: Path, text: str) -> object:
    """The one value in the file, or a list of the values on its lines."""
    decoder = json.JSONDecoder()
    values = []
    position = 0
    try:
        while (position := _SPACE.match(text, position).end()) < len(text):  # type: ignore[union-attr]
            value, position = decoder.raw_decode(text, position)
            values.append(value)
    except json.JSONDecodeError as error:
        raise ValueError(
            f"{path} is not valid JSON at line {error.lineno}, column {error.colno} ({error.msg}). Repair it there."
        ) from error
    return values[0] if len(values) == 1 else values
