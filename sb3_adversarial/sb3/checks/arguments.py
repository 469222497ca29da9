"""SB3 takes a model's arguments as they come, and fails on a wrong one only during training."""

import inspect
from collections.abc import Mapping
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

import torch as th
from stable_baselines3.common.utils import get_device

from sb3_adversarial.core import options

_DATA = {NoneType: "empty", bool: "True or False", int: "a whole number", float: "a number", str: "text"}
_DATA |= {list: "a list", tuple: "a list", dict: "'key: value' pairs"}
_COUNTS = ("n_steps", "n_epochs", "batch_size", "buffer_size")


def checked_arguments(algorithm: type, kwargs: Mapping[str, object]) -> dict[str, Any]:
    """``kwargs`` in the types that the constructor declares. Only plain data is checked, as YAML and flags give it."""
    parameters = inspect.signature(algorithm).parameters
    checked = dict(kwargs)
    for name, value in kwargs.items():
        if name in parameters and type(value) in _DATA:
            checked[name] = _converted(parameters[name], value)
            if name in _COUNTS and checked[name] is not None:
                options.integer(name, checked[name], low=1)
    return checked


def _converted(parameter: inspect.Parameter, value: object) -> object:
    annotation = parameter.annotation
    members = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)
    kinds = {get_origin(member) or member for member in members}
    if type(value) in kinds or kinds.isdisjoint(_DATA) or (parameter.name == "device" and type(value) is int):
        return value
    if (type(value) is int and float in kinds) or (value in (0, 1) and bool in kinds):
        return value
    if isinstance(value, bool | float) and int in kinds and float(value).is_integer():
        return int(value)
    if isinstance(value, list) and tuple in kinds:
        return tuple(value)
    if isinstance(value, str) and value.lower() == "none" and NoneType in kinds:
        return None
    wanted = " or ".join(text for kind, text in _DATA.items() if kind in kinds and kind is not NoneType)
    found = "an empty value" if value is None else f"the text {value!r}" if isinstance(value, str) else repr(value)
    raise ValueError(
        f"The model's {parameter.name} takes {wanted or 'a Python object'}, not {found}. Correct it, or leave it out."
    )


def is_usable_device(device: str) -> bool:
    try:
        th.zeros(0, device=get_device(device))
    except (RuntimeError, AssertionError, TypeError, ImportError):
        return False
    return True


def require_usable_device(device: str) -> None:
    if not is_usable_device(device):
        raise ValueError(
            f"device={device!r} cannot be used here. Give the model 'auto', 'cpu' or 'cuda': --model-arg device=cpu."
        )
