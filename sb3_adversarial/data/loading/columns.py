"""What every container is opened into: named columns that are read on demand."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np


class NoStepsError(ValueError):
    """Nothing in a source looks like steps. Beside files that do, it may be a log or settings."""


def natural_order(name: object) -> list[int | str]:
    """Sorts ``demo_2`` before ``demo_10``."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", str(name)))]


def by_name(names: Sequence[str], read: Callable[[int], object], key: Callable = str) -> dict[str, Callable]:
    """A reader for each column. Two whose names have the same ``key`` are an error only if they are needed."""
    counts = Counter(map(key, names))

    def read_unique(position: int) -> object:
        if names[position] and counts[key(names[position])] > 1:
            raise ValueError(f"There is more than one column named {names[position]!r}. Rename one.")
        return read(position)

    return {name: partial(read_unique, position) for position, name in enumerate(names)}


class OnDemand(Sequence):
    """A list whose items are read when they are asked for, so that large episodes pass through memory one by one."""

    def __init__(self, read: Callable[[str], object], keys: Sequence[str]):
        self._read = read
        self._keys = keys

    def __getitem__(self, index: int | slice) -> Any:
        return OnDemand(self._read, self._keys[index]) if isinstance(index, slice) else self._read(self._keys[index])

    def __len__(self) -> int:
        return len(self._keys)


@dataclass(eq=False)
class Columns(Mapping[str, Any]):
    """Reading on demand means that a pickled or broken column which nobody needs does no harm.

    :param is_table: Whether a vector may be spread over columns: ``obs_0``, ``obs_1``.
    :param has_names: False where columns are known only by position.
    :param roles: The columns of those roles that the format settles, in place of the user's hints.
    :param from_list: Whether each row was an item of a list: a step, or a whole episode.
    :param batched: Whether each row is an episode; ``None`` if the container does not say.
    :param one_episode: Whether the rows are one episode unless something in them says otherwise.
    :param whole_episodes: Whether the format's episodes go on to their last row, whatever flags are set before it.
    :param decimal: The decimal mark of numbers that are text; ``None`` if nothing settles it.
    :param row_numbers: What a person would call each row of a file.
    :param folder: Where paths in its cells start from.
    :param dimension_names: For a column of vectors, the name of each number.
    :param notes: For the summary. Reading a column may add to them.
    :param others: The names of what else the source holds, such as attributes.
    """

    readers: Mapping[str, Callable[[], object]]
    container: str
    is_table: bool = False
    has_names: bool = True
    roles: Mapping[str, object] = field(default_factory=dict)
    from_list: bool = False
    batched: bool | None = None
    one_episode: bool = False
    whole_episodes: bool = False
    decimal: str | None = None
    row_numbers: np.ndarray | None = None
    folder: Path = Path()
    dimension_names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    others: tuple[str, ...] = ()
    notes: Sequence[str] = ()

    @classmethod
    def of(cls, mapping: Mapping, container: str = "arrays", **details: Any) -> "Columns":
        return cls({str(name): partial(mapping.__getitem__, name) for name in mapping}, container, **details)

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
