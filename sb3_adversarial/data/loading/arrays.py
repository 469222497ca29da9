"""NumPy arrays from tensors, nested lists and dicts, and the shapes that those would have."""

from collections.abc import Mapping

import numpy as np

from sb3_adversarial.core.observations import Nested, leaves, map_obs
from sb3_adversarial.data.loading.columns import OnDemand
from sb3_adversarial.data.names import brief


def _as_array(values: object) -> np.ndarray:
    if isinstance(values, list | tuple) and values and hasattr(values[0], "detach"):
        values = [_as_array(value) for value in values]
    return np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)


def flattened(mapping: Mapping) -> dict:
    """Dicts within dicts, as one dict with keys such as ``"arm/position"``."""
    flat: dict = {}
    for key, value in mapping.items():
        is_nested = isinstance(value, Mapping) and len(value) > 0
        flat |= {f"{key}/{inner}": part for inner, part in flattened(value).items()} if is_nested else {key: value}
    return flat


def as_arrays(name: str, values: Nested) -> Nested:
    """Arrays from arrays, tensors, nested lists, a dict of those, or a list of dicts."""
    try:
        if isinstance(values, list | tuple) and values and isinstance(values[0], Mapping):
            values = map_obs(lambda *parts: parts, *map(flattened, values))
        has_keys = hasattr(values, "items") and not hasattr(values, "iloc")  # imitation's DictObs is no mapping.
        arrays = map_obs(_as_array, flattened(values) if has_keys else values)
    except (ValueError, KeyError, AttributeError) as error:
        raise ValueError(f"The rows of {name} differ in shape. Give one row a step, all alike.") from error
    if arrays is not None and (not leaves(arrays) or any(part.ndim == 0 for part in leaves(arrays).values())):
        raise ValueError(f"{name} must have one row a step, but is {brief(values)}.")
    return arrays


def attributes(item: object) -> list[str]:
    """The names of the public attributes in which an object holds something."""
    names = getattr(item, "_fields", None) or getattr(item, "__dict__", ())
    return [name for name in names if not name.startswith("_") and getattr(item, name) is not None]


def leading_shape(item: object) -> tuple[int, ...]:
    """The shape of an array, or what it would be if nested lists were regular. A dict has its simplest part's."""
    if isinstance(item, Mapping):
        return min(map(leading_shape, item.values()), key=len, default=())
    if isinstance(item, list | tuple | OnDemand):
        return (len(item), *leading_shape(item[0])) if len(item) else (0,)
    return tuple(getattr(item, "shape", ()))
