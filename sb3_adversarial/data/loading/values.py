"""The cells of the chosen columns as numbers, labels or images, whichever container they came from."""

import re
from collections.abc import Mapping
from functools import partial

import numpy as np

from sb3_adversarial.core.observations import Nested, leaves, map_obs
from sb3_adversarial.data import storage
from sb3_adversarial.data.loading import cells, media
from sb3_adversarial.data.loading.arrays import as_arrays, flattened
from sb3_adversarial.data.loading.columns import Columns
from sb3_adversarial.data.loading.hints import Hints
from sb3_adversarial.data.loading.roles import LABEL_ROLES, Choice, names_in
from sb3_adversarial.data.names import Names, brief

_WHOLE_NUMBER = re.compile(r"-?(0|(?!0)\d+)(\.0+)?")
_WORD = re.compile(r"(?!(nan|inf|infinity|n/a)$)[^\W\d][\w +/.'-]*", re.IGNORECASE)
_PACKED_BY_RLLIB = "BCJNG"


def whole_as_integers(values: np.ndarray) -> np.ndarray:
    """Text does not say whether 1 is an integer, and actions and labels need to be."""
    if values.dtype.kind == "b":
        return values.astype(np.int64)
    if values.dtype.kind != "f" or not values.size or (values[:64] != np.rint(values[:64])).any():
        return values
    return values.astype(np.int64) if (values == np.rint(values)).all() and np.abs(values).max() < 2**53 else values


def require_unpacked(name: str, value: object) -> None:
    if isinstance(value, str) and value.startswith(_PACKED_BY_RLLIB):
        raise ValueError(f"RLlib has pickled and compressed {name}. Write them with output_compress_columns=[].")


class _Cells:
    """A column that is not all numbers. Each different cell is parsed once."""

    def __init__(self, values: np.ndarray, source: Columns, name: str):
        import pandas as pd

        self._source = source
        self._name = name
        self._shape = values.shape
        flat = (values.astype(str) if values.dtype.kind == "S" else values).ravel()
        try:
            self._codes, distinct = pd.factorize(flat, use_na_sentinel=False)
        except TypeError as error:
            raise ValueError(f"The rows of {name!r} differ in shape. Give one row a step, all alike.") from error
        distinct = np.where(pd.isna(distinct), "", distinct.astype(object))
        self.texts = [(cell.decode() if isinstance(cell, bytes) else str(cell)).strip() for cell in distinct]
        self._parsed = [None if isinstance(cell, str | bytes) else cell for cell in distinct]

    def _spread(self, distinct: np.ndarray | list) -> np.ndarray:
        return np.asarray(distinct)[self._codes.reshape(self._shape)]

    def _error(self, index: int, problem: str) -> ValueError:
        row = np.unravel_index(np.argmax(self._codes == index), self._shape)[0]
        return ValueError(f"{self._source.row_name(int(row))}, column {self._name!r} {problem}")

    def _bad_cell(self, index: int) -> ValueError:
        text = self.texts[index]
        require_unpacked(self._name, text)
        fault = "whose decimal mark is not the table's" if cells.is_value(text) else "which is not a number"
        problem = f"holds {brief(text)}, {fault}" if text else "is missing"
        return self._error(index, f"{problem}. Repair it, or remove that episode.")

    def numbers(self, hints: Hints) -> np.ndarray:
        if self.texts[0][-1:] in ("]", ")") and (vectors := cells.plain_vectors(self.texts)) is not None:
            return whole_as_integers(self._spread(vectors))
        decimal = hints.decimal or self._source.decimal or cells.decimal_mark(self.texts)
        values: list[float | list[float]] = []
        for index, (text, parsed) in enumerate(zip(self.texts, self._parsed, strict=True)):
            try:
                values.append(cells.value(text, decimal or ".") if parsed is None else float(parsed))
            except (ValueError, TypeError):
                raise self._bad_cell(index) from None
            if isinstance(values[-1], float) and not np.isfinite(values[-1]):
                raise self._bad_cell(index)
            if np.shape(values[-1]) != np.shape(values[0]):
                raise self._error(index, f"holds {brief(text)}, unlike the shape {np.shape(values[0])} of those above.")
        numbers = whole_as_integers(np.array(values))
        if hints.decimal is None and numbers.ndim == 1:
            self._require_clear_separators(numbers, decimal)
        return self._spread(numbers)

    def _require_clear_separators(self, numbers: np.ndarray, decimal: str | None) -> None:
        """``1,250`` is 1250 only if the decimal mark is known, and its column counts in whole numbers or thousands."""
        doubtful = [index for index, text in enumerate(self.texts) if cells.is_doubtful(text, decimal or ".")]
        has_thousands = any("," in text and "." in text for text in self.texts)
        if doubtful and not (decimal and (numbers.dtype.kind == "i" or has_thousands)):
            raise self._error(
                doubtful[0],
                f"holds {self.texts[doubtful[0]]!r}, whose separator may mark decimals or thousands. Pass decimal=',' "
                "or decimal='.'.",
            )

    def labels(self, role: str) -> np.ndarray:
        """Numbers, unless that would change a label or make two the same."""
        if "" in self.texts:
            raise self._bad_cell(self.texts.index(""))
        if role == "contexts" and self._source.row_numbers is None and self._parsed[0] is None:
            return self._spread(self.texts)  # Outside a text file, text was meant as text.
        is_whole = np.array([_WHOLE_NUMBER.fullmatch(text) is not None for text in self.texts])
        counts = np.bincount(self._codes)
        if role != "contexts" and counts[is_whole].sum() > counts.sum() / 2:
            # Among numbers, a stray word would cut an episode in two.
            for index in np.flatnonzero(~is_whole).tolist():
                text = self.texts[index]
                if cells.MISSING.fullmatch(text) or (counts[index] == 1 and not cells.is_value(text)):
                    raise self._bad_cell(index)
        if is_whole.all():
            whole = np.array([int(text.partition(".")[0]) for text in self.texts])
            return self._spread(whole if whole.dtype.kind == "i" else self.texts)
        if role != "contexts":
            return self._spread(np.unique(self.texts, return_inverse=True)[1])
        if all(cells.is_value(text) and not re.match(r"0\d", text) for text in self.texts):
            numbers = self.numbers(Hints({}))
            if numbers.ndim > len(self._shape) or len(np.unique(numbers)) == len(set(self.texts)):
                return numbers
        return self._spread(self.texts)

    def actions(self, hints: Hints) -> np.ndarray:
        if hints.action_map is not None:
            for index, text in enumerate(self.texts):
                if text not in hints.action_map:
                    raise self._error(index, f"holds {brief(text)}, which is not in action_map. Add it there.")
            return self._spread([hints.action_map[text] for text in self.texts])
        words = sorted({text for text in self.texts if _WORD.fullmatch(text)})
        are_flags = {word.lower() for word in words} in ({"y", "n"}, {"t", "f"}) or all(map(cells.is_value, words))
        if not are_flags and not any(cells.is_value(text) for text in self.texts if text not in words):
            example = {word: index for index, word in enumerate(words)}
            raise ValueError(
                f"The actions in column {self._name!r} are words. Give each its number in the environment, for "
                f"example action_map={brief(example)}."
            )
        return self.numbers(hints)


def _parsed(values: np.ndarray, role: str, source: Columns, name: str, hints: Hints) -> np.ndarray:
    is_mapped = role == "actions" and hints.action_map is not None
    if not values.size or (values.dtype.kind not in "OUS" and not is_mapped):
        # Where rows are episodes, NaN may be padding.
        is_cells = source.is_table and not source.batched and values.dtype.kind == "f" and values.ndim == 1
        return _Cells(values, source, name).numbers(hints) if is_cells and not np.isfinite(values).all() else values
    may_be_images = role.endswith("observations") and values.dtype.kind != "S" and values.ndim == 1
    if may_be_images and (isinstance(values[0], bytes) or media.is_image_file(str(values[0]).strip())):
        return media.images(values, source.folder, hints)
    column = _Cells(values, source, name)
    if role in LABEL_ROLES:
        return column.labels(role)
    return column.actions(hints) if role == "actions" else column.numbers(hints)


def _dimension_names(parts: Mapping[str, Nested], is_list: bool, source: Columns) -> Names:
    names: list[str] = []
    for name, part in parts.items():
        if not isinstance(part, np.ndarray) or part.ndim > 2 or not source.has_names:
            return None
        width = part[:1].size
        if len(given := source.dimension_names.get(name, ())) == width:
            names += given
        elif is_list or (source.is_table and width == 1):
            names += [name] if width == 1 else [f"{name}[{index}]" for index in range(width)]
    return tuple(names) or None


def assemble(columns: Mapping, role: str, choice: Choice, source: Columns, hints: Hints) -> tuple[Nested, Names]:
    """The values of a role, with a list of columns joined into one vector a row, and the names of its numbers."""
    if isinstance(choice, Mapping):
        return flattened({key: assemble(columns, role, part, source, hints)[0] for key, part in choice.items()}), None
    parse = partial(_parsed, role=role, source=source, hints=hints)
    parts = {name: map_obs(partial(parse, name=name), as_arrays(role, columns[name])) for name in names_in(choice)}
    names = _dimension_names(parts, isinstance(choice, list), source)
    joined = [part for column in parts.values() for part in leaves(column).values()]
    # A list of one column of paths gives images, and not their pixels in a row.
    if not isinstance(choice, list) or (len(joined) == 1 and joined[0].ndim == 4 and np.ndim(columns[choice[0]]) == 1):
        return next(iter(parts.values())), names
    if len(set(map(len, joined))) > 1:
        raise ValueError(f"{brief(choice)} differ in length, so they cannot be joined.")
    flat = {str(index): part.reshape(len(part), part[:1].size) for index, part in enumerate(joined)}
    return storage.built(lambda piece: np.hstack([part[piece] for part in flat.values()]), flat, len(joined[0])), names
