"""Hints about columns and layout, for sources that come as whole episodes and so have neither."""

from dataclasses import replace
from typing import Any

import numpy as np

from sb3_adversarial.core.observations import take
from sb3_adversarial.data.episodes import NAMED_COLUMNS, Episodes
from sb3_adversarial.data.loading.columns import Columns, brief
from sb3_adversarial.data.loading.hints import Hints
from sb3_adversarial.data.loading.roles import ALIASES, resolve_hint
from sb3_adversarial.data.loading.selection import Selection
from sb3_adversarial.data.loading.steps import Steps
from sb3_adversarial.data.names import plain_name

_LAYOUT_HINTS = ("batched", "time_major", "filler_rows", "action_map", "subset", "delimiter", "decimal")
_CAN_BE_LEFT_OUT = ("actions", "rewards", "action_masks", "contexts")


def _column_hints(hints: Hints) -> dict[str, Any]:
    """Those that ask for something other than what the source has anyway."""
    return {
        role: hint
        for role, hint in hints.columns.items()
        if not (hint is False and role in _CAN_BE_LEFT_OUT)
        and not (isinstance(hint, str) and plain_name(hint) in ALIASES[role])
    }


def unused(hints: Hints) -> list[str]:
    cuts = ["episode_length"] * (hints.episode_length is not None) + ["single_episode"] * hints.single_episode
    return [*_column_hints(hints), *cuts, *(name for name in _LAYOUT_HINTS if getattr(hints, name))]


def _picked(episodes: Episodes, role: str, hints: Hints) -> Episodes:
    """Some keys of a Dict, or some columns by name or position."""
    values = getattr(episodes, role)
    names = getattr(episodes, NAMED_COLUMNS[role])
    if not isinstance(values, dict):
        if values is None or values.ndim != 2:
            raise ValueError(f"The hint {role}=... picks keys or columns, and these {role} have none.")
        values = dict(zip(names or map(str, range(values.shape[1])), values.T, strict=True))
    choice = resolve_hint(role, hints.columns[role], list(values))
    source = Columns.of(values, has_names=names is not None or isinstance(getattr(episodes, role), dict))
    selection = Selection(source, {"observations": choice}, Hints({}))
    picked = selection.assemble("observations", selection.raw)
    return replace(episodes, **{role: picked, NAMED_COLUMNS[role]: selection.names.get("observations")})


def _cut(episodes: Episodes, starts: np.ndarray) -> Episodes:
    contexts = take(episodes.contexts, np.repeat(np.arange(len(episodes.lengths)), episodes.lengths))
    cut = Steps(episodes.observations, episode_starts=starts, contexts=contexts).to_episodes()
    marks = {name: getattr(cut, name) for name in ("lengths", "has_final", "terminated", "inferred", "contexts")}
    return replace(episodes, **marks, marked=True, settled=False)


def apply(episodes: Episodes, hints: Hints, format_name: str) -> Episodes:
    """Raises for a hint that can have no effect."""
    left = unused(hints)
    for role in NAMED_COLUMNS.keys() & set(left):
        episodes = _picked(episodes, role, hints)
        left.remove(role)
    if (starts := hints.episode_starts(episodes.n_steps)) is not None:
        episodes = episodes if episodes.marked else _cut(episodes, starts)
        if np.array_equal(np.flatnonzero(starts), episodes.first_steps):
            left = [name for name in left if name not in ("episode_length", "single_episode")]
    if left:
        raise ValueError(
            f"The hints {brief(left)} can have no effect: the {format_name} format says that for itself. Leave them "
            "out, or give them when loading the original recording."
        )
    return episodes
