"""The values in a table's cells, as people and programs spell them."""

import re
from collections.abc import Iterable
from typing import Any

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


def value(text: str, decimal: str) -> Any:
    """A float, or a list of them. Raises ``ValueError`` for anything else."""
    text = text.strip()
    if re.fullmatch(r"\([\d.]+\)|\(\d+,\d+\)" if decimal == "," else r"\([\d.]+\)", text):
        raise ValueError(text)  # A spreadsheet's negative number, or a vector of one?
    text = _WRAPPERS.sub("", text)
    if re.fullmatch(r"\([^\s,\[]+\)", text):
        return number(text[1:-1], ".")
    is_bracketed = text[:1] + text[-1:] in ("[]", "()")
    if is_bracketed or re.search(r"\d\.\d*,?\s+[-+]?\d", text):
        return _vector(text)
    return number(text, decimal)


def is_value(text: str) -> bool:
    """Whether it is a number or a bracketed vector, in either decimal convention."""
    text = text.strip()
    if len(text) == 1 and text.isalpha():  # "t" and "y" are column names more often than flags.
        return False
    for decimal in ".,":
        try:
            result = value(text, decimal)
        except ValueError:
            continue
        return not isinstance(result, list) or text[-1] in "])"
    return False


def decimal_mark(texts: Iterable[str]) -> str:
    """Raises where ``1,234`` could be read either way and nothing else settles it."""
    readings = {text: {mark for mark in ".," if _NUMBER[mark].fullmatch(text)} for text in map(str.strip, texts)}
    certain = [marks.pop() for marks in map(set, readings.values()) if len(marks) == 1]
    if certain:
        return max(".,", key=certain.count)
    if doubtful := [text for text, marks in readings.items() if marks and "," in text]:
        raise ValueError(
            f"The comma in {doubtful[0]!r} may mark decimals or thousands. Pass decimal=',' or decimal='.'."
        )
    return "."
