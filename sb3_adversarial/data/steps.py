"""Cuts flat arrays, a row a step, into episodes."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from sb3_adversarial.core.observations import Nested, Obs, leaves, map_obs, n_rows, row_shapes, rows_equal, take
from sb3_adversarial.data import storage
from sb3_adversarial.data.episodes import Episodes, require_finite
from sb3_adversarial.data.names import brief

END_FLAGS = ("terminals", "timeouts", "dones")
FLAGS = (*END_FLAGS, "episode_starts")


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


def as_arrays(name: str, values: object) -> Nested:
    """Arrays from arrays, tensors, nested lists, a dict of those, or a list of dicts."""
    try:
        if isinstance(values, list | tuple) and values and isinstance(values[0], Mapping):
            values = map_obs(lambda *parts: parts, *map(flattened, values))
        arrays = map_obs(_as_array, flattened(values) if isinstance(values, Mapping) else values)
    except (ValueError, KeyError, AttributeError) as error:
        raise ValueError(f"The rows of {name} differ in shape. Give one row a step, all alike.") from error
    if arrays is not None and (not leaves(arrays) or any(part.ndim == 0 for part in leaves(arrays).values())):
        raise ValueError(f"{name} must have one row a step, but is {brief(values)}.")
    return arrays


def one_a_row(name: str, values: np.ndarray) -> np.ndarray:
    if values.size != len(values):
        raise ValueError(f"{name} must have one value a step, but has shape {values.shape}.")
    return values.reshape(-1)


def as_flags(name: str, values: np.ndarray) -> np.ndarray:
    values = one_a_row(name, values)
    if values.dtype.kind not in "biuf" or ((values != 0) & (values != 1)).any():
        found = brief(np.unique(values)[:5].tolist())
        raise ValueError(f"{name} must be true/false or 1/0 at each step, but holds {found}.")
    return values.astype(bool)


def breaks(observations: Obs, next_observations: Obs) -> np.ndarray:
    """For each row but the last, whether its next observation differs from the following row's observation."""
    led_to = take(next_observations, slice(-1))
    following = take(observations, slice(1, None))
    return np.concatenate(
        [~rows_equal(take(led_to, piece), take(following, piece)) for piece in storage.pieces(led_to)]
    )


@dataclass
class Steps:
    """Everything that a flat source may have. ``dones`` are ends that may be terminations or time-outs."""

    observations: Obs
    actions: np.ndarray | None = None
    next_observations: Obs | None = None
    rewards: np.ndarray | None = None
    terminals: np.ndarray | None = None
    timeouts: np.ndarray | None = None
    dones: np.ndarray | None = None
    episode_starts: np.ndarray | None = None
    episode_ids: np.ndarray | None = None
    action_masks: np.ndarray | None = None
    contexts: np.ndarray | None = None

    def __post_init__(self) -> None:
        if self.observations is None or n_rows(self.observations) == 0:
            raise ValueError("The demonstrations are empty: observations has no rows.")
        rows = n_rows(self.observations)
        for name, values in vars(self).items():
            if values is None:
                continue
            if isinstance(values, dict) and "observations" not in name:
                raise ValueError(f"{name} must be one array, but is a dict with keys {brief(list(values))}.")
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

    def to_episodes(self, stops: np.ndarray | None = None) -> Episodes:
        """Ambiguous ends come back flagged ``inferred``, for ``infer_terminations`` to settle.

        :param stops: The rows after which a recording just stops; by default, the last.
        """
        terminals, ambiguous, last = self._ends(np.array([-1]) if stops is None else stops)
        marked = any(getattr(self, name) is not None for name in (*FLAGS, "episode_ids"))
        notes = []
        if self.next_observations is not None:
            jumps = np.append(breaks(self.observations, self.next_observations), False) & ~last
            if not marked and jumps.mean() < 0.5:  # More jumps than that are shuffled steps, not episodes.
                ambiguous = jumps | last
            elif jumps.any():
                notes.append(f"At {jumps.sum()} steps next_observations is not the next row; episodes were cut there.")
            last = last | jumps
            marked = True
        ends = np.flatnonzero(last)
        lengths = np.diff(ends, prepend=-1)
        observations = self.observations
        if self.next_observations is not None:
            observations = map_obs(
                lambda obs, following: storage.inserted(obs, ends, following), observations, self.next_observations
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

    def _ends(self, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Which steps terminate, which end in an unknown way, and which end an episode in any way."""
        never = np.zeros(n_rows(self.observations), bool)
        terminals, timeouts, unexplained = (
            never if flags is None else flags for flags in (self.terminals, self.timeouts, self.dones)
        )
        if self.episode_starts is not None or self.episode_ids is not None:
            before_starts = never.copy()
            if self.episode_starts is not None:
                before_starts[:-1] |= self.episode_starts[1:]
            if self.episode_ids is not None:
                before_starts[:-1] |= self.episode_ids[1:] != self.episode_ids[:-1]
            before_starts[stops] = self.dones is None
            unexplained = unexplained | before_starts
        last = terminals | timeouts | unexplained
        last[stops] = True
        if self.terminals is not None:
            return terminals, never, last
        if self.timeouts is not None:
            # An end that is no time-out is a termination, except that a recording may just stop.
            terminals = unexplained & ~timeouts
            terminals[stops] &= self.dones is not None
            return terminals, never, last
        return never, unexplained, last

    def _episode_contexts(self, ends: np.ndarray, lengths: np.ndarray) -> np.ndarray | None:
        if self.contexts is None:
            return None
        changed = ~rows_equal(self.contexts, np.repeat(self.contexts[ends], lengths, axis=0))
        if changed.any():
            raise ValueError(f"A context must hold for a whole episode, but changes after row {changed.argmax()}.")
        return self.contexts[ends]
