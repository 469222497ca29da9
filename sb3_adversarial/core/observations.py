"""An observation is an array or a dict of arrays. These functions treat both alike."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar, overload

import numpy as np
import torch as th
from gymnasium import spaces

Obs: TypeAlias = np.ndarray | dict[str, np.ndarray]
TensorObs: TypeAlias = th.Tensor | dict[str, th.Tensor]
#: Any value, or a dict of such parts. Where the parts are known to be arrays or tensors, use Obs or TensorObs.
Nested: TypeAlias = Any
Rows: TypeAlias = np.ndarray | slice
Index: TypeAlias = Rows | int | np.integer | Sequence[object]
Shapes: TypeAlias = tuple[int, ...] | dict[str, tuple[int, ...]]
#: For a result of the same kind as the argument, such as an array for an array, and ``None`` for ``None``.
Values = TypeVar("Values", bound=Obs | TensorObs | None)
_WITH_PARTS = (Mapping, spaces.Dict)
_VALUES_PER_PASS = 2**23


@overload
def leaves(obs: Obs) -> dict[str, np.ndarray]: ...
@overload
def leaves(obs: TensorObs) -> dict[str, th.Tensor]: ...
@overload
def leaves(obs: object) -> dict[str, Any]: ...
def leaves(obs: object) -> dict[str, Any]:
    """The parts of an observation or space by key; the only part of a plain one has the key ""."""
    return dict(obs.items()) if isinstance(obs, _WITH_PARTS) else {"": obs}


def map_obs(function: Callable[..., object], obs: object, *others: Nested) -> Nested:
    """Apply ``function`` to matching parts of observations or spaces. ``None`` stays ``None``."""
    # Arrays are ruled out first: this runs at every environment step, and asking an abstract class is slow.
    if type(obs) is not np.ndarray and isinstance(obs, _WITH_PARTS):
        return {key: function(part, *(other[key] for other in others)) for key, part in obs.items()}
    return None if obs is None else function(obs, *others)


def map_space(function: Callable[..., spaces.Space], space: spaces.Space, *others: object) -> spaces.Space:
    mapped = map_obs(function, space, *others)
    return spaces.Dict(mapped) if isinstance(mapped, dict) else mapped


def take(obs: Values, rows: Index) -> Values:
    return map_obs(lambda part: part[rows], obs)


def put(obs: Obs, rows: Index, values: object) -> None:
    map_obs(lambda part, value: part.__setitem__(rows, value), obs, values)


def stack(observations: Sequence[Values]) -> Values:
    return map_obs(lambda *parts: np.array(parts), *observations)


def concatenate(observations: Sequence[Values]) -> Values:
    return map_obs(lambda *parts: np.concatenate(parts), *observations)


def n_rows(obs: Obs | TensorObs) -> int:
    return len(next(iter(leaves(obs).values())))


def passes(count: int, space: spaces.Space) -> list[slice]:
    """``count`` rows, cut into slices small enough for one forward pass, even if they are images."""
    size = max(_VALUES_PER_PASS // sum(math.prod(part.shape) for part in leaves(space).values()), 1)
    return [slice(start, start + size) for start in range(0, count, size)]


def spread_rows(count: int, size: int) -> np.ndarray:
    """``size`` of ``count`` rows, evenly spread. A stride of the golden ratio cannot lock on to periodic data."""
    return (np.arange(size) * 0.6180339887498949 % 1 * count).astype(np.int64)


def at_most(rows: np.ndarray, count: int) -> np.ndarray:
    """All of ``rows``, or ``count`` of them that are evenly spread."""
    return rows if len(rows) <= count else rows[spread_rows(len(rows), count)]


def row_shapes(obs: Obs) -> Shapes:
    return map_obs(lambda part: tuple(part.shape[1:]), obs)


def space_shapes(space: spaces.Space) -> Shapes:
    return map_obs(lambda part: part.shape, space)


def as_batch(values: Values, space: spaces.Space) -> Values:
    """Give each row the shape of ``space``: SB3's buffers flatten actions and add an axis to discrete values."""
    return map_obs(lambda part, subspace: part.reshape(-1, *subspace.shape), values, space)


def rows_equal(first: Obs, second: Obs) -> np.ndarray:
    equal = map_obs(lambda a, b: (a == b).all(axis=tuple(range(1, a.ndim))), first, second)
    return np.logical_and.reduce(list(leaves(equal).values()))
