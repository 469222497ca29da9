"""The values in a table's cells, as people and programs spell them."""

import re
from collections.abc import Iterable, Sequence
from itertools import islice

import numpy as np

_WORDS = dict.fromkeys(("true", "yes", "y", "t", "wahr", "vrai", "verdadero"), 1.0)
_WORDS |= dict.fromkeys(("false", "no", "n", "f", "falsch", "faux", "falso"), 0.0)
_SPACES_IN_THOUSANDS = "'\u00a0\u202f\u2019"
_NUMBER = {
    decimal: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{other}{_SPACES_IN_THOUSANDS}]\d{{3}})+)(?:[{decimal}]\d+|\.)?|[{decimal}]\d+)"
        r"(?:\.?[eE][+-]?\d+)?"
    )
    for decimal, other in (".,", ",.")
}
_MAY_BE_THOUSANDS = {".": re.compile(r"[+-]?[1-9]\d{0,2},\d{3}"), ",": re.compile(r"[+-]?[1-9]\d{0,2}\.\d{3}")}
#: What programs write in place of a number.
MISSING = re.compile(r"nan|-?inf(inity)?|n/?a|null|none|#\D.*", re.IGNORECASE)
_WRAPPERS = re.compile(r",?\s*dtype=[\w.]+|(?:np\.|numpy\.)?(?:array|tensor|float\d+|int\d+)(?=\()")


def number(text: str, decimal: str) -> float:
    text = text.strip().lstrip("'").replace("\u2212", "-")
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if not _NUMBER[decimal].fullmatch(text):
        raise ValueError(text)
    separators = _SPACES_IN_THOUSANDS + ("," if decimal == "." else ".")
    return float(text.translate(dict.fromkeys(map(ord, separators))).replace(",", "."))


def _vector(text: str) -> list[float]:
    text = re.sub(r"[\[\]()]", " ", text).strip()
    # In "[0,5 1,5]" and "[0,5; 1,5]" the commas are decimal; in "[0,5]" and "[0, 5]" they separate.
    has_decimal_commas = "." not in text and re.search(r"\d,\d", text) and re.search(r"\d;|\d\s+[-+\d]", text)
    items = re.split(r"\s*;\s*|\s+" if has_decimal_commas else r"\s*[,;]\s*|\s+", text)
    return [number(item, "," if has_decimal_commas else ".") for item in items]


def value(text: str, decimal: str) -> float | list[float]:
    """A float, or a list of them. Raises ``ValueError`` for anything else."""
    text = text.strip()
    if re.fullmatch(r"\([\d.]+\)|\(\d+,\d+\)" if decimal == "," else r"\([\d.]+\)", text):
        raise ValueError(text)  # A spreadsheet's negative number, or a vector of one?
    text = _WRAPPERS.sub("", text) if "(" in text else text
    if re.fullmatch(r"\([^\s,\[]+\)", text):
        return number(text[1:-1], ".")
    is_bracketed = text[:1] + text[-1:] in ("[]", "()")
    if is_bracketed or re.search(r"\d\.\d*,?\s+[-+]?\d", text):
        return _vector(text)
    return number(text, decimal)


def is_value(text: str) -> bool:
    """Whether it is a number or a bracketed vector, in either decimal convention."""
    text = text.strip()
    if _NUMBER["."].fullmatch(text) or _NUMBER[","].fullmatch(text):
        return True
    if text[-1:] not in ("]", ")") and not text.startswith("'") and "\u2212" not in text:
        return len(text) > 1 and text.lower() in _WORDS  # "t" and "y" are column names more often than flags.
    for decimal in ".,":
        try:
            result = value(text, decimal)
        except ValueError:
            continue
        return not isinstance(result, list) or text[-1] in "])"
    return False


def is_doubtful(text: str, decimal: str) -> bool:
    """Whether it has a separator that would be a decimal mark in the other convention: ``1,250``."""
    return _MAY_BE_THOUSANDS[decimal].fullmatch(text.strip()) is not None


def decimal_mark(texts: Iterable[str]) -> str | None:
    """The mark that more of ``texts`` need; ``None`` if all can be read either way."""
    readings = ([mark for mark in ".," if _NUMBER[mark].fullmatch(text.strip())] for text in texts)
    certain = list(islice((marks[0] for marks in readings if len(marks) == 1), 200))
    return max(".,", key=certain.count) if certain else None


def plain_vectors(texts: Sequence[str]) -> np.ndarray | None:
    """All cells in one pass, if each is a bracketed vector with decimal points; else ``None``."""
    joined = "\0".join(texts)
    joined = _WRAPPERS.sub("", joined) if "(" in joined else joined
    if "." not in joined or not all(text.lstrip("( ")[:1] == "[" and text[-1] in "])" for text in joined.split("\0")):
        return None
    lines = joined.translate(str.maketrans("[](),;\n\r", " " * 8)).split("\0")
    try:
        values = np.loadtxt(lines, comments=None, ndmin=2)
    except ValueError:
        return None
    return values if len(values) == len(texts) and np.isfinite(values).all() else None
