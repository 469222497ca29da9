"""Hints about columns and layout, for sources that come as whole episodes and so have neither."""

from dataclasses import replace

import numpy as np

from sb3_adversarial.data import repairs
from sb3_adversarial.data.episodes import NAMED_COLUMNS, Episodes
from sb3_adversarial.data.loading.columns import Columns
from sb3_adversarial.data.loading.hints import CAN_BE_LEFT_OUT, Hints
from sb3_adversarial.data.loading.roles import ALIASES, resolve_hint
from sb3_adversarial.data.loading.values import assemble
from sb3_adversarial.data.names import brief, plain_name

_LAYOUT_HINTS = ("batched", "time_major", "filler_rows", "action_map", "subset", "delimiter", "decimal")


def unused(hints: Hints) -> list[str]:
    """The hints that ask for something other than what such a source has anyway."""
    roles = [
        role
        for role, hint in hints.columns.items()
        if not (hint is False and role in CAN_BE_LEFT_OUT) and plain_name(hint) not in ALIASES[role]
    ]
    cuts = ["episode_length"] * (hints.episode_length is not None) + ["single_episode"] * hints.single_episode
    return [*roles, *cuts, *(name for name in _LAYOUT_HINTS if getattr(hints, name))]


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
    picked, names = assemble(values, "observations", choice, source, Hints({}))
    return replace(episodes, **{role: picked, NAMED_COLUMNS[role]: names})


def apply(episodes: Episodes, hints: Hints, format_name: str) -> Episodes:
    """Raises for a hint that can have no effect."""
    left = unused(hints)
    for role in NAMED_COLUMNS.keys() & set(left):
        episodes = _picked(episodes, role, hints)
        left.remove(role)
    if (starts := hints.episode_starts(episodes.n_steps)) is not None:
        episodes = episodes if episodes.marked else repairs.cut_after(episodes, np.flatnonzero(starts[1:]))
        if np.array_equal(np.flatnonzero(starts), episodes.first_steps):
            left = [name for name in left if name not in ("episode_length", "single_episode")]
    if left:
        raise ValueError(
            f"The hints {brief(left)} can have no effect: the {format_name} format says that for itself. Leave them "
            "out, or give them when loading the original recording."
        )
    return episodes
