"""What a user can tell ``Demonstrations.load`` that the source cannot say for itself."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from sb3_adversarial.core import options
from sb3_adversarial.core.archive import MAX_BYTES, require_within_limit
from sb3_adversarial.core.observations import Obs
from sb3_adversarial.data import repairs
from sb3_adversarial.data.episodes import Episodes
from sb3_adversarial.data.loading.roles import ALIASES
from sb3_adversarial.data.names import brief
from sb3_adversarial.data.terminations import infer_terminations

# The hint for episode_lengths is episode_length.
ROLES = tuple(role for role in ALIASES if role != "episode_lengths")
CAN_BE_LEFT_OUT = ("actions", "rewards", "action_masks", "contexts", "successes")


class ByteLimit:
    """How much data all the files of one source may declare together."""

    def __init__(self, most: int = MAX_BYTES):
        self.most = most
        self._declared: dict[str, int] = {}
        self._total = 0

    def spend(self, what: object, n_bytes: int) -> None:
        """Raises if ``what`` takes the total over the limit. It counts once, however often it is opened."""
        self._total += n_bytes - self._declared.get(str(what), 0)
        self._declared[str(what)] = n_bytes
        label = str(what) if len(self._declared) == 1 else f"{what}, with what was read before it,"
        require_within_limit(label, self._total, self.most)


@dataclass(frozen=True)
class Hints:
    """``docs/demonstrations.md`` describes each hint. ``columns`` holds those that name a key or column for a role."""

    columns: dict[str, object]
    episode_length: Any = None
    single_episode: bool = False
    batched: bool | None = None
    time_major: bool | None = None
    filler_rows: bool | None = None
    ends: object = None
    time_limit: int | None = None
    action_shift: int = 0
    action_map: Mapping[str, np.ndarray] | None = None
    terminal_when: Callable[[Obs], np.ndarray] | repairs.Environment | None = None
    cut_at_resets: bool | repairs.Environment = False
    successful_only: bool = False
    keep_final_observations: bool | None = None
    resize: tuple[int, int] | None = None
    subset: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    allow_missing_chunks: bool = False
    allow_pickle: bool = False
    max_bytes: ByteLimit = field(default_factory=ByteLimit)

    @classmethod
    def from_keywords(cls, given: dict[str, Any]) -> "Hints":
        options.require_known("hint", given, [*ROLES, *(hint.name for hint in fields(cls)[1:])])
        others = {name: value for name, value in given.items() if name not in ROLES and value is not None}
        for name in others.keys() & {hint.name for hint in fields(cls) if hint.type in (bool, bool | None)}:
            options.boolean(name, others[name])
        for name in others.keys() & {"time_limit", "max_bytes", "action_shift"}:
            others[name] = options.integer(name, others[name], -np.inf if name == "action_shift" else 1)
        if not isinstance(others.get("cut_at_resets", False), bool | repairs.Environment):
            raise ValueError(f"cut_at_resets must be True, an environment or its id, not {others['cut_at_resets']!r}.")
        if "max_bytes" in others:
            others["max_bytes"] = ByteLimit(others["max_bytes"])
        if "resize" in others:
            if np.shape(others["resize"]) != (2,):
                raise ValueError(f"resize must be a height and a width, such as [96, 128], not {others['resize']!r}.")
            others["resize"] = tuple(options.integer("resize", size, 1) for size in others["resize"])
        if "action_map" in others:
            others["action_map"] = _checked_action_map(others["action_map"])
        if isinstance(others.get("ends"), str):
            options.require_known("value for ends", [others["ends"]], ("terminated", "timeout"))
        if others.get("decimal", ".") not in (".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {others['decimal']!r}.")
        if len(others.get("delimiter", ",")) != 1:
            raise ValueError(f"delimiter must be one character, not {others['delimiter']!r}.")
        return cls({name: value for name, value in given.items() if name in ROLES and value is not None}, **others)

    def episode_starts(self, n_steps: int) -> np.ndarray | None:
        """Where the hints say that episodes start, in a flat source of ``n_steps`` rows."""
        if self.episode_length is None:
            return np.arange(n_steps) == 0 if self.single_episode else None
        lengths = [options.integer("episode_length", length, 1) for length in np.ravel(self.episode_length).tolist()]
        if np.ndim(self.episode_length) == 0:
            lengths *= max(n_steps // lengths[0], 1)
        return starts_by(f"episode_length={self.episode_length!s:.80}", lengths, n_steps)

    def require_pickle_allowed(self, what: object) -> None:
        if not self.allow_pickle:
            raise ValueError(
                f"{what} is pickled, and opening a pickle runs code. If you trust it, pass allow_pickle=True."
            )

    def apply(self, episodes: Episodes) -> Episodes:
        """The hints that work on whole episodes, whatever format they came from."""
        absent: dict[str, Any] = {role: None for role in CAN_BE_LEFT_OUT if self.columns.get(role) is False}
        episodes = replace(episodes, **absent)
        if episodes.actions is None:
            episodes = replace(episodes, action_masks=None, action_names=None)
        if self.resize:
            episodes = repairs.with_image_size(episodes, self.resize)
        if self.cut_at_resets:
            episodes = repairs.cut_at_resets(episodes, self.cut_at_resets, self.action_shift)
        if self.time_limit and (episodes.terminated & ~episodes.inferred & (episodes.lengths >= self.time_limit)).any():
            episodes = episodes.noting("time_limit does not overrule the source's own terminations; ends=... does.")
        if self.ends is None and self.terminal_when is None:
            episodes = infer_terminations(episodes, self.time_limit)
        else:
            episodes = repairs.with_ends(episodes, "timeout" if self.ends is None else self.ends)
        if self.action_shift:
            episodes = repairs.shift_actions(episodes, self.action_shift)
        if self.terminal_when is not None:
            episodes = repairs.cut_at_terminations(episodes, self.terminal_when)
        return repairs.successful(episodes) if self.successful_only else episodes


def starts_by(name: str, lengths: list[int], n_steps: int) -> np.ndarray:
    """The mask of first rows. ``name`` says where the lengths came from."""
    if sum(lengths) != n_steps or any(length < 1 or length % 1 for length in lengths):
        raise ValueError(
            f"By {name}, the episodes have {brief(lengths)} steps, which do not divide the {n_steps} rows. Give the "
            "length of each with episode_length=[...]."
        )
    return np.isin(np.arange(n_steps), np.cumsum([0, *lengths]))


def _checked_action_map(given: Any) -> dict[str, np.ndarray]:
    """A list of words stands for 0, 1, 2, …."""
    mapping = {word: index for index, word in enumerate(given)} if isinstance(given, list | tuple) else given
    values = [np.asarray(value) for value in mapping.values()] if isinstance(mapping, Mapping) else []
    if not values or any(value.dtype.kind not in "biuf" or value.shape != values[0].shape for value in values):
        raise ValueError(
            f"action_map must give each word its action, as {{'left': 0, 'right': 1}} does, not {given!r:.80}."
        )
    return {str(word).strip(): value for word, value in zip(mapping, values, strict=True)}
