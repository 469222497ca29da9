"""Files hold no code. A class or function is saved by its name, and found again without importing anything."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from sb3_adversarial.core import options
from sb3_adversarial.core.archive import PathLike
from sb3_adversarial.discriminators.base import Discriminator
from sb3_adversarial.discriminators.catalog import BUILT_IN
from sb3_adversarial.discriminators.networks import ACTIVATIONS

#: A user's replacements for the options in a file, by name.
CustomObjects = Mapping[str, Any]


class _MissingCode(Exception):
    """A file names a class or function that has not been supplied."""


def _subclasses(base: type[object]) -> Iterator[type]:
    yield base
    for subclass in base.__subclasses__():
        yield from _subclasses(subclass)


def _name(value: object) -> str:
    # Short names for our own classes and torch's, so that files outlive a move between modules.
    if isinstance(value, type) and value in (*BUILT_IN.values(), Discriminator, *ACTIVATIONS.values()):
        return value.__name__
    named = value if hasattr(value, "__qualname__") else type(value)
    return f"{named.__module__}.{named.__qualname__}"


def code_to_names(value: object) -> Any:
    """Replace each class or function in nested options by its name."""
    if isinstance(value, Mapping):
        return {key: code_to_names(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [code_to_names(item) for item in value]
    return value if isinstance(value, str | int | float | np.ndarray | np.generic | None) else {"$code": _name(value)}


def names_to_code(value: object, custom_objects: CustomObjects, option: str = "") -> Any:
    """The reverse. Nothing is imported: a name must be a class that is already defined, or be in ``custom_objects``."""
    if option in custom_objects:
        return custom_objects[option]
    if isinstance(value, list):
        return [names_to_code(item, custom_objects, option) for item in value]
    if not isinstance(value, dict):
        return value
    if "$code" not in value:
        return {key: names_to_code(item, custom_objects, key) for key, item in value.items()}
    classes = [*ACTIVATIONS.values(), *_subclasses(Discriminator), *_subclasses(BaseFeaturesExtractor)]
    defined = {_name(known): known for known in classes}
    if value["$code"] not in defined:
        raise _MissingCode(
            f"was made with {option}={value['$code']}, and files hold no code. Pass custom_objects={{{option!r}: ...}}."
        )
    return defined[value["$code"]]


def defined_subclass(saved: dict[str, str], base: type) -> type:
    """The subclass of ``base`` that ``code_to_names`` gave as ``saved``."""
    defined = {_name(known): known for known in _subclasses(base)}
    if (name := saved["$code"]) not in defined:
        raise _MissingCode(f"was made with {name}, and files hold no code. Import that class before loading it.")
    return defined[name]


def require_replaceable(custom_objects: Iterable[str], saved: Mapping[str, object]) -> None:
    """Each key must name one of the saved options, or an option inside one."""

    def keys(value: object) -> list[str]:
        items = value.items() if isinstance(value, dict) and "$code" not in value else ()
        return [found for key, item in items for found in (key, *keys(item))]

    options.require_known("key of custom_objects", custom_objects, dict.fromkeys(keys(saved)))


@contextmanager
def naming_load_errors(path: PathLike) -> Iterator[None]:
    try:
        yield
    except _MissingCode as error:
        raise ValueError(f"{path} {error}") from None
    except (KeyError, TypeError, RuntimeError) as error:
        raise ValueError(f"{path} is damaged, or does not match the classes that it names ({error!r}).") from error
