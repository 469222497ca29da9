"""Cuts flat arrays, a row a step, into episodes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from sb3_adversarial.core.observations import Nested, Obs, leaves, map_obs, n_rows, row_shapes, rows_equal, stack, take
from sb3_adversarial.data.episodes import Episodes, require_finite

FLAGS = ("terminals", "timeouts", "dones", "episode_starts")


def as_arrays(name: str, values: Any) -> Obs:
    """Arrays from arrays, nested lists, a dict of those, or a list of dicts."""
    try:
        if isinstance(values, list | tuple) and values and isinstance(values[0], Mapping):
            return stack(values)
        arrays = map_obs(np.asarray, values)
    except (ValueError, KeyError) as error:
        raise ValueError(f"The rows of {name} differ in shape. Give one row a step, all alike.") from error
    if arrays is not None and (not leaves(arrays) or any(part.ndim == 0 for part in leaves(arrays).values())):
        raise ValueError(f"{name} must have one row a step, but is {values!r}.")
    return arrays


def one_a_row(name: str, values: np.ndarray) -> np.ndarray:
    if values.size != len(values):
        raise ValueError(f"{name} must have one value a step, but has shape {values.shape}.")
    return values.reshape(-1)


def as_flags(name: str, values: np.ndarray) -> np.ndarray:
    values = one_a_row(name, values)
    if values.dtype.kind not in "biuf" or not np.isin(values, (0, 1)).all():
        raise ValueError(f"{name} must be true/false or 1/0 at each step, but holds {np.unique(values)[:5].tolist()}.")
    return values.astype(bool)


@dataclass
class Steps:
    """Everything that a flat source may have. ``dones`` are ends that may be terminations or time-outs."""

    observations: Nested
    actions: Any = None
    next_observations: Nested = None
    rewards: Any = None
    terminals: Any = None
    timeouts: Any = None
    dones: Any = None
    episode_starts: Any = None
    episode_ids: Any = None
    action_masks: Any = None
    contexts: Any = None

    def __post_init__(self) -> None:
        self.observations = as_arrays("observations", self.observations)
        if self.observations is None or n_rows(self.observations) == 0:
            raise ValueError("The demonstrations are empty: observations has no rows.")
        rows = n_rows(self.observations)
        for name, values in vars(self).items():
            if values is None:
                continue
            values = cast(Nested, as_arrays(name, values))
            if isinstance(values, dict) and "observations" not in name:
                raise ValueError(f"{name} must be one array, but is a dict with keys {list(values)}.")
            for part in leaves(values).values():
                if len(part) != rows:
                    raise ValueError(f"observations has {rows} rows but {name} has {len(part)}. Give one row a step.")
            if name in FLAGS:
                values = as_flags(name, values)
            elif name in ("rewards", "episode_ids"):
                values = one_a_row(name, values)
            if name in ("observations", "next_observations", "actions", "rewards"):
                require_finite(name, values)
            setattr(self, name, values)
        if self.next_observations is not None and row_shapes(self.next_observations) != row_shapes(self.observations):
            raise ValueError(
                f"observations have shape {row_shapes(self.observations)} but next_observations have "
                f"{row_shapes(self.next_observations)}. They must match."
            )

    def to_episodes(self) -> Episodes:
        """Ambiguous ends come back flagged ``inferred``, for ``infer_terminations`` to settle."""
        terminals, ambiguous, last = self._ends()
        marked = any(getattr(self, name) is not None for name in (*FLAGS, "episode_ids"))
        notes = []
        if self.next_observations is not None:
            jumps = ~rows_equal(take(self.next_observations, slice(-1)), take(self.observations, slice(1, None)))
            jumps = np.append(jumps, False) & ~last
            if not marked and jumps.mean() < 0.5:  # More jumps than that are shuffled steps, not episodes.
                ambiguous = jumps | last
            elif jumps.any():
                notes.append(f"At {jumps.sum()} steps next_observations is not the next row; episodes were cut there.")
            last, marked = last | jumps, True
        ends = np.flatnonzero(last)
        lengths = np.diff(ends, prepend=-1)
        observations = self.observations
        if self.next_observations is not None:
            observations = map_obs(
                lambda obs, final: np.insert(obs.astype(np.result_type(obs, final), copy=False), ends + 1, final, 0),
                observations,
                take(self.next_observations, ends),
            )
        return Episodes(
            observations,
            lengths,
            has_final=np.full(len(ends), self.next_observations is not None),
            terminated=terminals[ends],
            inferred=ambiguous[ends],
            actions=self.actions,
            rewards=self.rewards,
            action_masks=None if self.action_masks is None else self.action_masks.astype(bool),
            contexts=self._episode_contexts(ends, lengths),
            marked=marked,
            notes=tuple(notes),
        )

    def _ends(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Which steps terminate, which end in an unknown way, and which end an episode in any way."""
        never = np.zeros(n_rows(self.observations), bool)
        terminals, timeouts, unexplained = (
            never if flags is None else flags for flags in (self.terminals, self.timeouts, self.dones)
        )
        if self.episode_starts is not None:
            unexplained = unexplained | np.append(self.episode_starts[1:], self.dones is None)
        if self.episode_ids is not None:
            unexplained = unexplained | np.append(self.episode_ids[1:] != self.episode_ids[:-1], self.dones is None)
        last = terminals | timeouts | unexplained
        last[-1] = True
        if self.terminals is not None:
            return terminals, never, last
        if self.timeouts is not None:
            # An end that is no time-out is a termination, except that a recording may just stop.
            terminals = unexplained & ~timeouts
            terminals[-1] &= self.dones is not None
            return terminals, never, last
        return never, unexplained, last

    def _episode_contexts(self, ends: np.ndarray, lengths: np.ndarray) -> np.ndarray | None:
        if self.contexts is None:
            return None
        changed = ~rows_equal(self.contexts, np.repeat(self.contexts[ends], lengths, axis=0))
        if changed.any():
            raise ValueError(f"A context must hold for a whole episode, but changes after row {changed.argmax()}.")
        return self.contexts[ends]


def leaked_resets(episodes: Episodes) -> np.ndarray:
    """The episodes whose final observation is really the next one's first, as auto-resetting recorders write it."""
    starts = episodes.first_obs_rows[1:]
    first, final, before = (take(episodes.observations, starts - back) for back in (0, 1, 2))
    # Discrete observations repeat by chance, and so do those of a system at rest.
    continuous = any(part.dtype.kind == "f" or part.ndim > 3 for part in leaves(first).values())
    leaked = rows_equal(final, first) & ~rows_equal(final, before) & episodes.has_final[:-1] & continuous
    return np.append(leaked, False)


def drop_leaked_resets(episodes: Episodes) -> Episodes:
    leaked = leaked_resets(episodes)
    if not leaked.any():
        return episodes
    rows = (episodes.first_obs_rows + episodes.lengths)[leaked]
    observations = map_obs(lambda part: np.delete(part, rows, axis=0), episodes.observations)
    return replace(episodes, observations=observations, has_final=episodes.has_final & ~leaked).noting(
        f"In {leaked.sum()} episodes the last next observation was the following episode's first, and was dropped. "
        "If they are right, pass keep_final_observations=True."
    )
