"""The numbers in observations and actions, by name, and how far two sets of episodes differ in each."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sb3_adversarial.core.observations import Obs, leaves
from sb3_adversarial.core.transitions import Transitions
from sb3_adversarial.data.demonstrations import Demonstrations, episodes_of
from sb3_adversarial.data.names import vector_parts

_MOST_ROWS = 4096
_LONGEST_UNMARKED = 1000


class Dimension(NamedTuple):
    """:param key: The part of a Dict, or "". ``position`` counts within that part, flattened."""

    role: str
    key: str
    position: int

    def of(self, steps: Transitions) -> np.ndarray:
        part = leaves(steps.obs if self.role == "obs" else steps.actions)[self.key]
        return part.reshape(len(part), -1)[:, self.position].astype(float)


def label(role: str, key: str) -> str:
    return f"{role}[{key!r}]" if key else role


def _dimensions(role: str, values: Obs) -> list[Dimension]:
    return [Dimension(role, key, i) for key, part in vector_parts(values).items() for i in range(part.shape[1])]


def dimensions(demonstrations: Demonstrations) -> dict[str, Dimension]:
    """Observations first. Images are left out."""
    episodes = episodes_of(demonstrations)
    named: list[tuple[str, Dimension]] = []
    for role, values, names in (
        ("obs", episodes.observations, episodes.observation_names),
        ("action", episodes.actions, episodes.action_names),
    ):
        found = _dimensions(role, values)
        numbered = [f"{label(role, dimension.key)}[{dimension.position}]" for dimension in found]
        named += zip(names if names and len(names) == len(found) else numbered, found, strict=True)
    # A robot's joints often give their names to both the state and the action.
    counts = Counter(name for name, _ in named)
    return {name if counts[name] == 1 else f"{name} ({d.role} {d.position})": d for name, d in named}


def shared_dimensions(expert: Demonstrations, policy: Demonstrations) -> dict[str, Dimension]:
    """Under the expert's names."""
    known = set(dimensions(policy).values())
    return {name: dimension for name, dimension in dimensions(expert).items() if dimension in known}


def sample(demonstrations: Demonstrations, most: int = _MOST_ROWS) -> Transitions:
    return demonstrations.subsample(min(len(demonstrations), most)).transitions()


def episode(demonstrations: Demonstrations, number: int) -> Transitions:
    """Its steps in order, with those that subsampling left out. Where ends are not marked, the first steps."""
    episodes = replace(episodes_of(demonstrations), used=None)
    if episodes.marked:
        return Demonstrations(episodes).select(number).transitions()
    return Demonstrations(replace(episodes, used=np.arange(episodes.n_steps) < _LONGEST_UNMARKED)).transitions()


def dimension_gaps(expert: Demonstrations, policy: Demonstrations) -> dict[str, float]:
    """For each observation and action dimension, largest first: the Wasserstein distance between expert and policy,
    in standard deviations of both together."""
    samples = (sample(expert), sample(policy))
    levels = np.linspace(0.005, 0.995, 100)
    gaps = {}
    for name, dimension in shared_dimensions(expert, policy).items():
        first, second = map(dimension.of, samples)
        distance = np.abs(np.quantile(first, levels) - np.quantile(second, levels)).mean()
        gaps[name] = float(distance / (np.concatenate([first, second]).std() + 1e-9))
    return dict(sorted(gaps.items(), key=lambda item: -item[1]))


def fixed_by_reset(expert: Demonstrations, policy: Demonstrations) -> set[str]:
    """The observation dimensions that no step of either changes, such as a goal. No policy can affect them."""
    samples = (sample(expert), sample(policy))
    pairs = [(steps, replace(steps, obs=steps.next_obs)) for steps in samples if steps.next_obs is not None]
    if len(pairs) < len(samples):
        return set()
    return {
        name
        for name, dimension in shared_dimensions(expert, policy).items()
        if dimension.role == "obs" and all((dimension.of(now) == dimension.of(then)).all() for now, then in pairs)
    }
