"""A group for each episode, as robomimic, Isaac Lab and ManiSkill write them; or one group that holds everything."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from sb3_adversarial.core import options
from sb3_adversarial.data.loading.columns import Columns, OnDemand, natural_order
from sb3_adversarial.data.loading.hints import Hints
from sb3_adversarial.data.loading.roles import ALIASES, names_in, renamed, resolve_hint
from sb3_adversarial.data.loading.selection import leading_shape
from sb3_adversarial.data.names import plain_name

_ROBOMIMIC = re.compile(r"data/demo_\d+")
_SIMULATOR = ("states", "env_states", "initial_state")


def _groups(source: Columns, hints: Hints) -> list[str]:
    """The paths under which observations or actions stand; none if they stand at the top."""
    hinted = [name for name in names_in(hints.columns.get("observations")) if isinstance(name, str)]
    if source.is_table:
        return []
    if whole_paths := [name.rpartition("/")[0] for name in hinted if name in source]:
        return [] if "" in whole_paths or re.search(r"\d", whole_paths[0]) else [whole_paths[0].partition("/")[0]]
    anchors = {*ALIASES["observations"], *ALIASES["actions"], *(plain_name(name.split("/")[0]) for name in hinted)}
    plain: dict[str, str] = {}
    found = set()
    for name in source:
        parts = str(name).split("/")
        for depth, part in enumerate(parts):
            if (plain.get(part) or plain.setdefault(part, plain_name(part))) in anchors:
                found.add("/".join(parts[:depth]))
                break
    found = found or {str(name).rpartition("/")[0] for name in source if re.search(r"\d/[^/]*$", str(name))}
    # data/demo_0/next_obs is part of data/demo_0, whatever it holds.
    found = {group for group in found if not any(str(parent) in found for parent in PurePosixPath(group).parents)}
    numbered = {group for group in found if re.search(r"\d", group)}
    return [] if "" in found else sorted(numbered or found, key=natural_order)


def _with_numbers_first(source: Columns) -> Columns:
    """Arrays named ``obs_0``, ``actions_0``, ``obs_1``, … are groups too."""
    matches = [re.fullmatch(r"(\D+?)_?(\d+)", str(name)) for name in source]
    names = {f"{match[2]}/{match[1]}": match[0] for match in matches if match}
    observations = [old for new, old in names.items() if plain_name(new.partition("/")[2]) in ALIASES["observations"]]
    if (
        source.is_table
        or len(names) < len(source)
        or not observations
        or len(leading_shape(source[observations[0]])) < 2
    ):
        return source
    return replace(source, readers={new: source.readers[old] for new, old in names.items()})


def _subset(source: Columns, groups: list[str], subset: str) -> list[str]:
    options.require_known("subset", [subset], [name[5:] for name in source if name.startswith("mask/")])
    wanted = {name.decode() if isinstance(name, bytes) else name for name in source[f"mask/{subset}"]}
    if not (kept := [group for group in groups if group.rpartition("/")[2] in wanted]):
        raise ValueError(f"The subset {subset!r} holds no episode.")
    return kept


def _observation_choice(keys: list[str], hint: Any) -> Any:
    """A hint may leave out the ``obs/`` before a key."""
    inner = [key.removeprefix("obs/") for key in keys if key.startswith("obs/")]
    if hint is None:
        return {key: f"obs/{key}" for key in inner} or ("obs" if "obs" in keys else None)
    if inner and not all(name in keys and name not in inner for name in names_in(hint)) and hint != "obs":
        return renamed(resolve_hint("observations", hint, inner), "obs/{}".format)
    return resolve_hint("observations", hint, keys)


def regrouped(source: Columns, hints: Hints) -> tuple[Columns, Hints]:
    """Columns with an item for each group, and the hints in their terms. Other sources come back as they are."""
    source = source if hints.columns else _with_numbers_first(source)
    if not (groups := _groups(source, hints)):
        return source, hints
    if len(groups) == 1 and not re.search(r"\d", groups[0]):
        # Diffusion Policy keeps episode_ends in a group of its own.
        short = {name: name.removeprefix(f"{groups[0]}/").removeprefix("meta/") for name in source}
        hinted = {role: renamed(hint, lambda name: short.get(name, name)) for role, hint in hints.columns.items()}
        return replace(source, readers={short[name]: source.readers[name] for name in source}), replace(
            hints, columns=hinted
        )
    groups = groups if hints.subset is None else _subset(source, groups, hints.subset)
    keys = [name.removeprefix(f"{groups[0]}/") for name in source if name.startswith(f"{groups[0]}/")]
    is_robomimic = _ROBOMIMIC.fullmatch(groups[0]) is not None

    def read(key: str, group: str) -> Any:
        if f"{group}/{key}" not in source:
            raise ValueError(f"{group}/{key} is missing, though other episodes have it.")
        return source[f"{group}/{key}"]

    def with_final(key: str, group: str) -> np.ndarray:
        return np.concatenate([read(key, group), read(f"next_{key}", group)[-1:]])

    readers: dict[str, Callable[[str], Any]] = {key: partial(read, key) for key in keys}
    hinted = dict(hints.columns)
    if (choice := _observation_choice(keys, hinted.get("observations"))) is not None:
        hinted["observations"] = choice
        if "next_observations" not in hinted and all(f"next_{key}" in keys for key in names_in(choice)):
            readers |= {key: partial(with_final, key) for key in names_in(choice)}
        readers = {
            key: reader for key, reader in readers.items() if not key.startswith("next_obs") or key in names_in(hinted)
        }
    elif any(key.partition("/")[0] in _SIMULATOR[not is_robomimic :] for key in keys):
        raise ValueError(
            "It has simulator states but no observations. Run robomimic's dataset_states_to_obs.py or ManiSkill's "
            "replay_trajectory first, or pick states with observations=[...]."
        )
    if is_robomimic:
        # Its "dones" marks every successful step, and so says nothing about the episode's end.
        hinted.setdefault("dones", False)
    columns = {key: partial(OnDemand, reader, groups) for key, reader in readers.items()}
    container = "robomimic" if is_robomimic else f"a group for each episode ({source.container})"
    return Columns(columns, container, from_list=True, batched=True, folder=source.folder), replace(
        hints, columns=hinted
    )
