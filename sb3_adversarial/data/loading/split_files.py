"""Several files that each hold one role, such as ``observations.csv`` beside ``actions.csv``."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from sb3_adversarial.data.episodes import Episodes
from sb3_adversarial.data.loading import arrays, containers
from sb3_adversarial.data.loading.columns import ALIASES, Columns, gather, plain_name
from sb3_adversarial.data.loading.hints import Hints

NAME = "a file for each of observations, actions, …"


def _role(path: Any) -> str | None:
    """By the end of the name, so that ``expert_obs.npy`` counts."""
    stem = "_" + plain_name(Path(path).stem) if isinstance(path, str | os.PathLike) else ""
    return next((role for role, aliases in ALIASES.items() if stem.endswith(tuple(f"_{a}" for a in aliases))), None)


def matches(source: Any) -> bool:
    if not isinstance(source, list | tuple) or len(source) < 2:
        return False
    roles = list(map(_role, source))
    return "observations" in roles and None not in roles and len(set(roles)) == len(roles)


def read(source: list[Any], hints: Hints) -> Episodes:
    return arrays.read({_role(path): _whole_file(Path(path), hints) for path in source}, hints)


def _whole_file(path: Path, hints: Hints) -> Any:
    with containers.opened(path, hints) as content:
        if not isinstance(content, Columns):
            return content
        names = list(content)
        if not content.is_table and len(names) > 1:
            raise ValueError(f"{path} should hold one array, but has {names}.")
        if len(names) > 1 and np.array_equal(np.diff(content[names[0]], axis=0), np.ones(len(content[names[0]]) - 1)):
            names = names[1:]  # An index column
        if len({plain_name(name).rstrip("0123456789") for name in names}) == 1:
            names = sorted(names, key=containers.natural_order)
        return gather(content, names if len(names) > 1 else names[0])
