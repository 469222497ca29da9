"""The names of columns and of dimensions: comparing them, and showing them in messages."""

import re
import reprlib
from collections.abc import Iterable, Sequence

import numpy as np

from sb3_adversarial.core.observations import Obs, leaves

Names = tuple[str, ...] | None
_BRIEF = reprlib.Repr()
_BRIEF.maxlist = _BRIEF.maxdict = 12
_BRIEF.maxstring = _BRIEF.maxother = 50
_BRIEF.maxlevel = 2


def brief(value: object) -> str:
    """``repr``, cut short enough for a message."""
    return _BRIEF.repr(value)


def unused_note(names: Iterable[str]) -> tuple[str, ...]:
    """The note that lists all that a source holds and loading did not read, if there is any."""
    listed = [name for name in dict.fromkeys(names) if name]
    return (f"Not used: {listed}.",) if listed else ()


def plain_name(name: object) -> str:
    """``"Next Obs [2]"`` and ``"nextObs.2"`` both become ``"next_obs_2"``."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])|(?<=[A-Za-z])(?=[0-9])", "_", str(name))
    return "_".join(re.findall(r"[^\W_]+", spaced.lower()))


def fitting(names: Names, values: object) -> Names:
    """``names``, if there is still one for each number in a row of ``values``."""
    return names if names and isinstance(values, np.ndarray) and values[0].size == len(names) else None


def vector_parts(values: Obs) -> dict[str, np.ndarray]:
    """The parts of a batch that are not images, with each row flat."""
    return {key: part.reshape(len(part), -1) for key, part in leaves(values).items() if np.ndim(part) in (1, 2, 3)}


def checked_names(role: str, names: Sequence[str], values: Obs) -> Names:
    count = sum(part.shape[1] for part in vector_parts(values).values())
    if isinstance(names, str) or len(names) != count or len(set(names)) != count or not all(names):
        raise ValueError(f"The {role} have {count} dimensions, so give {count} different names, not {names!r:.300}.")
    return tuple(map(str, names))


def column_order(names: Sequence[str], wanted: Sequence[str]) -> list[int] | None:
    """Where each of ``wanted`` stands in ``names``, or ``None`` if the columns need not move."""
    if names == wanted or len(names) != len(wanted):
        return None
    positions = {plain_name(name): position for position, name in enumerate(names)}
    order = [positions.get(plain_name(name), -1) for name in wanted]
    if len(positions) < len(names) or all(found in (-1, position) for position, found in enumerate(order)):
        return None
    if sorted(order) != list(range(len(order))):
        raise ValueError(
            f"The columns {list(names[:12])} are not those of {list(wanted[:12])}, and those that they share stand in "
            "other places. Give them the same names."
        )
    return order
