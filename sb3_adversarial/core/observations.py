"""An observation is an array or a dict of arrays. These functions treat both alike."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces

Obs: TypeAlias = Any  # np.ndarray | dict[str, np.ndarray], or the same with tensors or spaces
Rows: TypeAlias = np.ndarray | slice
_WITH_PARTS = (Mapping, spaces.Dict)
_VALUES_PER_PASS = 2**23


def leaves(obs: Obs) -> dict[str, Any]:
    """The parts of an observation or space by key; the only part of a plain one has the key ""."""
    return dict(obs.items()) if isinstance(obs, _WITH_PARTS) else {"": obs}


def map_obs(function: Callable[..., Any], obs: Obs, *others: Obs) -> Obs:
    """Apply ``function`` to matching parts of observations or spaces. ``None`` stays ``None``."""
    # Arrays are ruled out first: this runs at every environment step, and asking an abstract class is slow.
    if type(obs) is not np.ndarray and isinstance(obs, _WITH_PARTS):
        return {key: function(part, *(other[key] for other in others)) for key, part in obs.items()}
    return None if obs is None else function(obs, *others)


def map_space(function: Callable[[Any], spaces.Space], space: spaces.Space) -> spaces.Space:
    mapped = map_obs(function, space)
    return spaces.Dict(mapped) if isinstance(mapped, dict) else mapped


def take(obs: Obs, rows: Any) -> Obs:
    return map_obs(lambda part: part[rows], obs)


def put(obs: Obs, rows: Any, values: Obs) -> None:
    map_obs(lambda part, value: part.__setitem__(rows, value), obs, values)


def stack(observations: Sequence[Obs]) -> Obs:
    return map_obs(lambda *parts: np.array(parts), *observations)


def concatenate(observations: Sequence[Obs]) -> Obs:
    return map_obs(lambda *parts: np.concatenate(parts), *observations)


def n_rows(obs: Obs) -> int:
    return len(next(iter(leaves(obs).values())))


def passes(count: int, space: spaces.Space) -> list[slice]:
    """``count`` rows, cut into slices small enough for one forward pass, even if they are images."""
    size = max(_VALUES_PER_PASS // sum(math.prod(part.shape) for part in leaves(space).values()), 1)
    return [slice(start, start + size) for start in range(0, count, size)]


def row_shapes(obs: Obs) -> Any:
    return map_obs(lambda part: tuple(part.shape[1:]), obs)


def space_shapes(space: spaces.Space) -> Any:
    return map_obs(lambda part: part.shape, space)


def as_batch(values: Obs, space: spaces.Space) -> Obs:
    """Give each row the shape of ``space``: SB3's buffers flatten actions and add an axis to discrete values."""
    return map_obs(lambda part, subspace: part.reshape(-1, *subspace.shape), values, space)


def rows_equal(first: Obs, second: Obs) -> np.ndarray:
    equal = map_obs(lambda a, b: (a == b).all(axis=tuple(range(1, a.ndim))), first, second)
    return np.logical_and.reduce(list(leaves(equal).values()))
