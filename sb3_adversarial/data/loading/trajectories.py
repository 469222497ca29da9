"""Objects with ``.obs`` and ``.acts``: the imitation library's trajectories and transitions, and their look-alikes."""

from collections.abc import Iterable, Sized
from typing import Any

import numpy as np

from sb3_adversarial.data.episodes import Episodes, join_episodes, one_episode
from sb3_adversarial.data.loading.arrays import from_flat
from sb3_adversarial.data.loading.hints import Hints
from sb3_adversarial.data.loading.steps import as_arrays

NAME = "trajectory objects"


def _is_trajectory(item: Any) -> bool:
    return hasattr(item, "obs") and hasattr(item, "acts")


def matches(source: Any) -> bool:
    if _is_trajectory(source):
        return True
    is_sequence = isinstance(source, Sized) and hasattr(source, "__getitem__") and not hasattr(source, "keys")
    return is_sequence and getattr(source, "ndim", 1) == 1 and len(source) > 0 and _is_trajectory(source[0])


def read(source: Any, hints: Hints) -> Episodes:
    if hasattr(source, "next_obs"):
        columns = {"observations": _observations(source.obs), "next_observations": _observations(source.next_obs)}
        others = {"actions": "acts", "dones": "dones", "rewards": "rews"}
        return from_flat(columns | {role: getattr(source, name, None) for role, name in others.items()}, hints)
    items: Iterable[Any] = [source] if _is_trajectory(source) else source
    return join_episodes(
        [episode(t.obs, t.acts, getattr(t, "rews", None), getattr(t, "terminal", True)) for t in items]
    )


def episode(observations: Any, actions: Any, rewards: Any, terminal: Any) -> Episodes:
    """``terminal`` is true at a time-out too, and false only for an episode that was cut off."""
    columns = {"actions": as_arrays("acts", actions), "rewards": None if rewards is None else np.asarray(rewards)}
    return one_episode(_observations(observations), None if terminal else False, **columns)


def _observations(values: Any) -> Any:
    # imitation's DictObs has items(), but is not a mapping.
    return as_arrays("obs", dict(values.items()) if hasattr(values, "items") else values)
