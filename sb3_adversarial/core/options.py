"""Checks for the values that users give as options, in code or in YAML."""

import difflib
import importlib
import math
import numbers
from collections.abc import Callable, Collection, Iterable
from typing import Any

import numpy as np
from stable_baselines3.common.utils import LinearSchedule

#: Keyword arguments that a user or a file gives to some class.
Kwargs = dict[str, Any]
Schedule = float | str | list[float] | Callable[[float], float]


def require_known(kind: str, given: Iterable[object], known: Collection[str]) -> None:
    for name in given:
        if not isinstance(name, str) or name not in known:
            close = difflib.get_close_matches(str(name), known, n=1)
            guess = f" Did you mean {close[0]!r}?" if close else ""
            raise ValueError(f"Unknown {kind} {name!r}.{guess} Choose from: {', '.join(known)}.")


def number(name: str, value: object, low: float = -math.inf, high: float = math.inf) -> float:
    """Takes text too, because PyYAML reads ``3e-4`` as a string."""
    try:
        result = float(value) if isinstance(value, str | numbers.Real) and not isinstance(value, bool) else math.nan
    except ValueError:
        result = math.nan
    if not (math.isfinite(result) and low <= result <= high):
        bounds = f" from {low} to {high}" if high < math.inf else f" of at least {low}" if low > -math.inf else ""
        raise ValueError(f"{name} must be a finite number{bounds}, not {value!r}.")
    return result


def integer(name: str, value: object, low: float = -math.inf) -> int:
    result = number(name, value, low)
    if not result.is_integer():
        raise ValueError(f"{name} must be a whole number, not {value!r}.")
    return int(value) if isinstance(value, numbers.Integral) else int(result)


def boolean(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def schedule(name: str, value: object, low: float = -math.inf, high: float = math.inf) -> Schedule:
    """Check a schedule and reduce it to a number, the user's own function, or a list with ``end_fraction``."""
    if isinstance(value, LinearSchedule):
        value = [value.start, value.end, value.end_fraction]
    if isinstance(value, str) and value.startswith("lin_"):  # RL Zoo's spelling
        value = [value[4:], 0.0]
    if callable(value):
        return value
    if not isinstance(value, list | tuple):
        return number(name, value, low, high)
    if len(value) not in (2, 3, 4):
        raise ValueError(
            f"A linear schedule for {name} is [start, end], then optionally end_fraction and start_fraction, "
            f"not {value!r}."
        )
    ends = [number(name, end, low, high) for end in value[:2]]
    end_fraction = number("end_fraction", value[2], 1e-9, 1) if len(value) > 2 else 1.0
    return [*ends, end_fraction, *(number("start_fraction", start, 0, end_fraction - 1e-9) for start in value[3:])]


def schedule_value(checked_schedule: Schedule, progress_remaining: float) -> float:
    if isinstance(checked_schedule, list):
        start, end, end_fraction, delay = (*checked_schedule, 0.0)[:4]
        checked_schedule = LinearSchedule(start, end, end_fraction - delay)
        progress_remaining = min(progress_remaining + delay, 1.0)
    return float(checked_schedule(progress_remaining) if callable(checked_schedule) else checked_schedule)


def imported(name: str, value: object) -> object:
    """The object that a dotted path such as ``"my_package.module.Class"`` names; anything else as it is."""
    if not isinstance(value, str):
        return value
    module, _, attribute = value.rpartition(".")
    try:
        return getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(
            f"{name}={value!r} cannot be imported ({error}). Write it as 'package.module.name'."
        ) from error
