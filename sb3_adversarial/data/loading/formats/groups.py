"""A group for each episode, as robomimic, Isaac Lab and ManiSkill write them; or one group that holds everything."""

import re
from dataclasses import replace
from functools import partial
from pathlib import PurePosixPath

import numpy as np

from sb3_adversarial.core import options
from sb3_adversarial.data.loading.arrays import leading_shape
from sb3_adversarial.data.loading.columns import Columns, OnDemand, natural_order
from sb3_adversarial.data.loading.hints import Hints
from sb3_adversarial.data.loading.roles import ALIASES, Choice, names_in, renamed, resolve_hint
from sb3_adversarial.data.names import plain_name

_ROBOMIMIC = re.compile(r"data/demo_\d+")
_EPISODE = re.compile(r"(demo|traj|trajectory|episode)_?\d+$")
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
        parts = name.split("/")
        for depth, part in enumerate(parts):
            if (plain.get(part) or plain.setdefault(part, plain_name(part))) in anchors:
                found.add("/".join(parts[:depth]))
                break
    found = found or {name.rpartition("/")[0] for name in source if re.search(r"\d/[^/]*$", name)}
    # data/demo_0/next_obs is part of data/demo_0, whatever it holds.
    found = {group for group in found if not any(str(parent) in found for parent in PurePosixPath(group).parents)}
    numbered = {group for group in found if re.search(r"\d", group)}
    return [] if "" in found else sorted(numbered or found, key=natural_order)


def _with_numbers_first(source: Columns) -> Columns:
    """Arrays named ``obs_0``, ``actions_0``, ``obs_1``, … are groups too."""
    matches = [re.fullmatch(r"(\D+?)_?(\d+)", name) for name in source]
    names = {f"{match[2]}/{match[1]}": match[0] for match in matches if match}
    observations = [old for new, old in names.items() if plain_name(new.partition("/")[2]) in ALIASES["observations"]]
    is_numbered = not source.is_table and len(names) == len(source) and observations
    if not is_numbered or len(leading_shape(source[observations[0]])) < 2:
        return source
    return replace(source, readers={new: source.readers[old] for new, old in names.items()})


def _subset(source: Columns, groups: list[str], subset: str) -> list[str]:
    options.require_known("subset", [subset], [name[5:] for name in source if name.startswith("mask/")])
    wanted = {name.decode() if isinstance(name, bytes) else name for name in source[f"mask/{subset}"]}
    if not (kept := [group for group in groups if group.rpartition("/")[2] in wanted]):
        raise ValueError(f"The subset {subset!r} holds no episode.")
    return kept


def _observation_choice(keys: list[str], hint: object) -> Choice | None:
    """A hint may leave out the ``obs/`` before a key."""
    inner = [key.removeprefix("obs/") for key in keys if key.startswith("obs/")]
    if hint is None:
        return {key: f"obs/{key}" for key in inner} or ("obs" if "obs" in keys else None)
    if inner and not all(name in keys and name not in inner for name in names_in(hint)) and hint != "obs":
        return renamed(resolve_hint("observations", hint, inner), "obs/{}".format)
    return resolve_hint("observations", hint, keys)


def _read(source: Columns, key: str, group: str) -> np.ndarray:
    if f"{group}/{key}" not in source:
        raise ValueError(f"{group}/{key} is missing, though other episodes have it.")
    return source[f"{group}/{key}"]


def _with_final(source: Columns, key: str, group: str) -> np.ndarray:
    return np.concatenate([_read(source, key, group), _read(source, f"next_{key}", group)[-1:]])


def regrouped(source: Columns, hints: Hints) -> Columns:
    """Columns with an item for each group. Other sources come back as they are."""
    source = source if hints.columns else _with_numbers_first(source)
    if not (groups := _groups(source, hints)):
        return source
    if len(groups) == 1 and not re.search(r"\d", groups[0]):
        # Diffusion Policy keeps episode_ends in a group of its own.
        short = {name: name.removeprefix(f"{groups[0]}/").removeprefix("meta/") for name in source}
        roles = {role: renamed(hint, lambda name: short.get(name, name)) for role, hint in hints.columns.items()}
        return replace(source, readers={short[name]: source.readers[name] for name in source}, roles=roles)
    in_group = re.compile(rf"^{re.sub(r'[0-9]+', '[0-9]+', re.escape(groups[0]))}/")
    groups = groups if hints.subset is None else _subset(source, groups, hints.subset)
    keys = [name.removeprefix(f"{groups[0]}/") for name in source if name.startswith(f"{groups[0]}/")]
    others = [key for name in source if (key := in_group.sub("", name)) not in keys]
    # robomimic's "dones" marks every successful step, and so says nothing about the episode's end.
    is_robomimic = _ROBOMIMIC.fullmatch(groups[0]) is not None
    settled: dict[str, object] = {"dones": hints.columns.get("dones", False)} if is_robomimic else {}
    readers = {key: partial(_read, source, key) for key in keys}
    if (choice := _observation_choice(keys, hints.columns.get("observations"))) is not None:
        settled |= {"observations": choice, "next_observations": hints.columns.get("next_observations", False)}
        if "next_observations" not in hints.columns and all(f"next_{key}" in keys for key in names_in(choice)):
            for key in names_in(choice):
                readers[key] = partial(_with_final, source, key)
                del readers[f"next_{key}"]
    elif any(key.partition("/")[0] in _SIMULATOR[not is_robomimic :] for key in keys):
        raise ValueError(
            "It has simulator states but no observations. Run robomimic's dataset_states_to_obs.py or ManiSkill's "
            "replay_trajectory first, or pick states with observations=[...]."
        )
    return Columns(
        {key: partial(OnDemand, reader, groups) for key, reader in readers.items()},
        "robomimic" if is_robomimic else f"a group for each episode ({source.container})",
        roles=settled,
        from_list=True,
        batched=True,
        whole_episodes=_EPISODE.search(groups[0]) is not None,
        folder=source.folder,
        others=(*others, *source.others),
        notes=source.notes,
    )
