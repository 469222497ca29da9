"""How a discriminator is built: from a user's options, and again from a file that holds no code."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from sb3_adversarial.core import options
from sb3_adversarial.core.archive import PathLike
from sb3_adversarial.core.spaces import space_from_data, space_to_data
from sb3_adversarial.discriminators.airl import AIRL
from sb3_adversarial.discriminators.amp import AMP
from sb3_adversarial.discriminators.base import Discriminator, keyword_options
from sb3_adversarial.discriminators.gail import GAIL
from sb3_adversarial.discriminators.networks import ACTIVATIONS

BUILT_IN: dict[str, type[Discriminator]] = {"AIRL": AIRL, "GAIL": GAIL, "AMP": AMP}
_IMPORTABLE = {"features", "features_extractor_class"}


class _MissingCode(Exception):
    """A file names a class or function that has not been supplied."""


def resolve_class(discriminator: Any) -> type[Discriminator]:
    if isinstance(discriminator, str) and "." not in discriminator:
        options.require_known("discriminator", [discriminator.upper()], BUILT_IN)
        return BUILT_IN[discriminator.upper()]
    discriminator = options.imported("discriminator", discriminator)
    if not (isinstance(discriminator, type) and issubclass(discriminator, Discriminator)):
        raise ValueError(
            f"discriminator must be 'AIRL', 'GAIL', 'AMP' or a Discriminator subclass, not {discriminator!r}."
        )
    return discriminator


def resolve_kwargs(discriminator_class: type[Discriminator], kwargs: Any) -> dict[str, Any]:
    if not isinstance(kwargs, Mapping | None):
        raise ValueError(f"discriminator_kwargs must be a dict, not {kwargs!r}.")
    kwargs = dict(kwargs or {})
    options.require_known("discriminator_kwargs option", kwargs, keyword_options(discriminator_class))
    for name in _IMPORTABLE & kwargs.keys():
        kwargs[name] = options.imported(name, kwargs[name])
    return kwargs


def _subclasses(base: Any) -> Iterator[type]:
    yield base
    for subclass in base.__subclasses__():
        yield from _subclasses(subclass)


def _name(value: Any) -> str:
    # Short names for our own classes and torch's, so that files outlive a move between modules.
    if any(value is known for known in (*BUILT_IN.values(), Discriminator, *ACTIVATIONS.values())):
        return value.__name__
    named = value if hasattr(value, "__qualname__") else type(value)
    return f"{named.__module__}.{named.__qualname__}"


def code_to_names(value: Any) -> Any:
    """Replace each class or function in nested options by its name."""
    if isinstance(value, Mapping):
        return {key: code_to_names(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [code_to_names(item) for item in value]
    return value if isinstance(value, str | int | float | np.ndarray | np.generic | None) else {"$code": _name(value)}


def names_to_code(value: Any, custom_objects: Mapping[str, Any], option: str = "") -> Any:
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


def require_no_import_paths(arguments: dict[str, Any]) -> None:
    """Users may name code by an import path. A file may not: opening it would run that code."""
    values = [arguments["discriminator"], *(arguments["discriminator_kwargs"].get(name) for name in _IMPORTABLE)]
    if paths := [value for value in values if isinstance(value, str)]:
        raise TypeError(f"{paths[0]!r} is text where a class or function belongs")


@contextmanager
def naming_load_errors(path: PathLike) -> Iterator[None]:
    try:
        yield
    except _MissingCode as error:
        raise ValueError(f"{path} {error}") from None
    except (KeyError, TypeError, RuntimeError) as error:
        raise ValueError(f"{path} is damaged, or does not match the classes that it names ({error!r}).") from error


@dataclass(frozen=True)
class Blueprint:
    discriminator: type[Discriminator]
    kwargs: dict[str, Any]
    observation_space: spaces.Space
    action_space: spaces.Space
    gamma: float

    def build(self) -> Discriminator:
        return self.discriminator(self.observation_space, self.action_space, self.gamma, **self.kwargs)

    def rebuild(self) -> Discriminator:
        """For weights that are about to be overwritten: draws nothing from the user's random stream."""
        with th.random.fork_rng(devices=[]):
            return self.build()

    def to_data(self) -> dict[str, Any]:
        return {
            "discriminator": code_to_names(self.discriminator),
            "kwargs": code_to_names(self.kwargs),
            "observation_space": space_to_data(self.observation_space),
            "action_space": space_to_data(self.action_space),
            "gamma": self.gamma,
        }

    @classmethod
    def from_data(cls, data: dict[str, Any], custom_objects: Mapping[str, Any]) -> "Blueprint":
        raw = cls(**names_to_code(data, custom_objects))
        return replace(
            raw,
            observation_space=space_from_data(data["observation_space"]),
            action_space=space_from_data(data["action_space"]),
        )
