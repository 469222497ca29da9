"""The columns that were chosen for each role: their shapes, their values, and the names of their dimensions."""

from collections.abc import Mapping

import numpy as np

from sb3_adversarial.core.observations import Nested, Obs, leaves, map_obs
from sb3_adversarial.data import storage
from sb3_adversarial.data.loading import values
from sb3_adversarial.data.loading.columns import Columns, OnDemand
from sb3_adversarial.data.loading.hints import Hints
from sb3_adversarial.data.loading.roles import OPTIONAL_ROLES, Choice, names_in
from sb3_adversarial.data.names import brief
from sb3_adversarial.data.steps import flattened


def leading_shape(item: object) -> tuple[int, ...]:
    """The shape of an array, or what it would be if nested lists were regular. A dict has its simplest part's."""
    if isinstance(item, Mapping):
        return min(map(leading_shape, item.values()), key=len, default=())
    if isinstance(item, list | tuple | OnDemand):
        return (len(item), *leading_shape(item[0])) if len(item) else (0,)
    return tuple(getattr(item, "shape", ()))


class Selection:
    """The chosen columns of a source, read once."""

    def __init__(self, source: Columns, chosen: dict[str, Choice], hints: Hints):
        self.source = source
        self.hints = hints
        self.raw = {name: source[name] for name in dict.fromkeys(names_in(chosen))}
        count = self._shape_of(chosen["observations"])[:1]
        # A key such as "env" or "steps" may be a setting, and not a column.
        self.chosen = {
            role: choice
            for role, choice in chosen.items()
            if role not in OPTIONAL_ROLES
            or role in hints.columns
            or self._is_column(role, self.raw[str(choice)], count)
        }
        self.names: dict[str, tuple[str, ...]] = {}

    @staticmethod
    def _is_column(role: str, raw: object, count: tuple[int, ...]) -> bool:
        shape = () if isinstance(raw, Mapping) else leading_shape(raw)
        return bool(shape) and (role == "episode_lengths" or shape[:1] == count)

    def _shape_of(self, choice: Choice) -> tuple[int, ...]:
        return min((leading_shape(self.raw[name]) for name in names_in(choice)), key=len)

    def shape(self, role: str) -> tuple[int, ...]:
        return self._shape_of(self.chosen[role]) if role in self.chosen else ()

    def first_column(self, role: str) -> Nested:
        raw = self.raw[names_in(self.chosen[role])[0]]
        return next(iter(flattened(raw).values())) if isinstance(raw, Mapping) and raw else raw

    def is_ragged(self, role: str) -> bool:
        column = self.first_column(role)
        return isinstance(column, list | tuple) and len({leading_shape(item)[:1] for item in column[:100]}) > 1

    def assemble(self, role: str, flat: Mapping[str, Obs], choice: Choice | None = None) -> Nested:
        """Parse the columns of a role, and join those of a list into one vector a row."""
        choice = self.chosen[role] if choice is None else choice
        if isinstance(choice, Mapping):
            return flattened({key: self.assemble(role, flat, part) for key, part in choice.items()})
        parts = {name: self._parsed(role, name, flat[name]) for name in names_in(choice)}
        if choice is self.chosen[role] and (names := self._dimension_names(parts, isinstance(choice, list))):
            self.names[role] = names
        first = next(iter(parts.values()))
        if not isinstance(choice, list) or (
            len(choice) == 1 and len(leading_shape(flat[choice[0]])) == 1 and first.ndim == 4
        ):
            return first  # A list of one column of paths gives images, and not their pixels in a row.
        joined = [part for name in choice for part in leaves(parts[name]).values()]
        if len(set(map(len, joined))) > 1:
            raise ValueError(f"{brief(choice)} differ in length, so they cannot be joined.")
        return _side_by_side(joined)

    def _parsed(self, role: str, name: str, column: Obs) -> Nested:
        try:
            return map_obs(lambda part: values.parse(part, role, self.source, name, self.hints), column)
        except ValueError:
            if role in OPTIONAL_ROLES and role not in self.hints.columns and role != "env_ids":
                return None
            raise

    def _dimension_names(self, parts: Mapping[str, object], is_list: bool) -> tuple[str, ...]:
        names: list[str] = []
        for name, part in parts.items():
            if not isinstance(part, np.ndarray) or part.ndim > 2 or not self.source.has_names:
                return ()
            width = part[:1].size
            if len(given := self.source.dimension_names.get(name, ())) == width:
                names += given
            elif is_list or (self.source.is_table and width == 1):
                names += [name] if width == 1 else [f"{name}[{index}]" for index in range(width)]
        return tuple(names)


def _side_by_side(parts: list[np.ndarray]) -> np.ndarray:
    widths = [part[:1].size for part in parts]
    dtype = np.result_type(*{part.dtype for part in parts})
    columns = [part.reshape(len(part), width) for part, width in zip(parts, widths, strict=True)]
    if storage.is_large(len(parts[0]) * sum(widths) * dtype.itemsize):
        slices = storage.pieces({str(index): part for index, part in enumerate(columns)})
        return storage.collect(np.hstack([column[piece] for column in columns]) for piece in slices)
    joined = np.empty((len(parts[0]), sum(widths)), dtype)
    # A few rows at a time stay in the processor's cache, which is several times as fast.
    for start in range(0, len(joined), 2048):
        np.concatenate([column[start : start + 2048] for column in columns], 1, joined[start : start + 2048])
    return joined
