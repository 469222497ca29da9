"""What every container is opened into: named columns that are read on demand."""

import re
import reprlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

_BRIEF = reprlib.Repr()
_BRIEF.maxlist = _BRIEF.maxdict = 12
_BRIEF.maxstring = _BRIEF.maxother = 50
_BRIEF.maxlevel = 2


class NoStepsError(ValueError):
    """Nothing in a source looks like steps. Beside files that do, it may be a log or settings."""


def brief(value: object) -> str:
    """``repr``, cut short enough for a message."""
    return _BRIEF.repr(value)


def natural_order(name: object) -> list[int | str]:
    """Sorts ``demo_2`` before ``demo_10``."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", str(name)))]


class OnDemand(Sequence[Any]):
    """A list whose items are read when they are asked for, so that large episodes pass through memory one by one."""

    def __init__(self, read: Callable[[Any], Any], keys: Sequence[Any]):
        self._read = read
        self._keys = keys

    def __getitem__(self, index: Any) -> Any:
        return OnDemand(self._read, self._keys[index]) if isinstance(index, slice) else self._read(self._keys[index])

    def __iter__(self) -> Iterator[Any]:
        return map(self._read, self._keys)

    def __len__(self) -> int:
        return len(self._keys)


@dataclass(eq=False)
class Columns(Mapping[str, Any]):
    """Reading on demand means that a pickled or broken column which nobody needs does no harm.

    :param is_table: Whether a vector may be spread over columns: ``obs_0``, ``obs_1``.
    :param has_names: False where columns are known only by position.
    :param named_by_role: Whether the hints have been used already, to give each column the name of its role.
    :param from_list: Whether each row was an item of a list: a step, or a whole episode.
    :param batched: Whether each row is an episode; ``None`` if the container does not say.
    :param one_episode: Whether the rows are one episode unless something in them says otherwise.
    :param decimal: The decimal mark of numbers that are text; ``None`` if nothing settles it.
    :param row_numbers: What a person would call each row of a file.
    :param folder: Where paths in its cells start from.
    :param dimension_names: For a column of vectors, the name of each number.
    """

    readers: Mapping[str, Callable[[], Any]]
    container: str
    is_table: bool = False
    has_names: bool = True
    named_by_role: bool = False
    from_list: bool = False
    batched: bool | None = None
    one_episode: bool = False
    decimal: str | None = None
    row_numbers: np.ndarray | None = None
    folder: Path = Path()
    dimension_names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, mapping: Mapping[Any, Any], container: str = "arrays", **details: Any) -> "Columns":
        return cls({name: partial(mapping.__getitem__, name) for name in mapping}, container, **details)

    def row_name(self, row: int) -> str:
        return f"row {row if self.row_numbers is None else self.row_numbers[row]}"

    def __getitem__(self, name: str) -> Any:
        return self.readers[name]()

    def __contains__(self, name: object) -> bool:
        return name in self.readers

    def __iter__(self) -> Iterator[str]:
        return iter(self.readers)

    def __len__(self) -> int:
        return len(self.readers)
