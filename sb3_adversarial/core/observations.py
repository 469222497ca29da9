"""An observation is an array or a dict of arrays. These functions treat both alike."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch as th
from gymnasium import spaces

Obs: TypeAlias = np.ndarray | dict[str, np.ndarray]
TensorObs: TypeAlias = th.Tensor | dict[str, th.Tensor]
#: An array, a tensor, a space or ``None``, or a dict of such parts.
Nested: TypeAlias = Any
Rows: TypeAlias = np.ndarray | slice
_WITH_PARTS = (Mapping, spaces.Dict)
_VALUES_PER_PASS = 2**23


def leaves(obs: Nested) -> dict[str, Any]:
    """The parts of an observation or space by key; the only part of a plain one has the key ""."""
    return dict(obs.items()) if isinstance(obs, _WITH_PARTS) else {"": obs}


def map_obs(function: Callable[..., Any], obs: Nested, *others: Nested) -> Nested:
    """Apply ``function`` to matching parts of observations or spaces. ``None`` stays ``None``."""
    # Arrays are ruled out first: this runs at every environment step, and asking an abstract class is slow.
    if type(obs) is not np.ndarray and isinstance(obs, _WITH_PARTS):
        return {key: function(part, *(other[key] for other in others)) for key, part in obs.items()}
    return None if obs is None else function(obs, *others)


def map_space(function: Callable[[Any], spaces.Space], space: spaces.Space) -> spaces.Space:
    mapped = map_obs(function, space)
    return spaces.Dict(mapped) if isinstance(mapped, dict) else mapped


def take(obs: Nested, rows: Any) -> Nested:
    return map_obs(lambda part: part[rows], obs)


def put(obs: Nested, rows: Any, values: Nested) -> None:
    map_obs(lambda part, value: part.__setitem__(rows, value), obs, values)


def stack(observations: Sequence[Nested]) -> Nested:
    return map_obs(lambda *parts: np.array(parts), *observations)


def concatenate(observations: Sequence[Nested]) -> Nested:
    return map_obs(lambda *parts: np.concatenate(parts), *observations)


def n_rows(obs: Nested) -> int:
    return len(next(iter(leaves(obs).values())))


def passes(count: int, space: spaces.Space) -> list[slice]:
    """``count`` rows, cut into slices small enough for one forward pass, even if they are images."""
    size = max(_VALUES_PER_PASS // sum(math.prod(part.shape) for part in leaves(space).values()), 1)
    return [slice(start, start + size) for start in range(0, count, size)]


def spread_rows(count: int, size: int) -> np.ndarray:
    """``size`` of ``count`` rows. Steps of the golden ratio cover them evenly, and never fall in with a period."""
    return (np.arange(size) * 0.6180339887498949 % 1 * count).astype(np.int64)


def row_shapes(obs: Nested) -> Any:
    return map_obs(lambda part: tuple(part.shape[1:]), obs)


def space_shapes(space: spaces.Space) -> Any:
    return map_obs(lambda part: part.shape, space)


def as_batch(values: Nested, space: spaces.Space) -> Nested:
    """Give each row the shape of ``space``: SB3's buffers flatten actions and add an axis to discrete values."""
    return map_obs(lambda part, subspace: part.reshape(-1, *subspace.shape), values, space)


def rows_equal(first: Nested, second: Nested) -> np.ndarray:
    equal = map_obs(lambda a, b: (a == b).all(axis=tuple(range(1, a.ndim))), first, second)
    return np.logical_and.reduce(list(leaves(equal).values()))
