"""Which columns play which role. A choice is a name, a list of names to join, or a dict of those for a Dict space."""

import re
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from sb3_adversarial.data.names import brief, plain_name

Choice: TypeAlias = str | list[str] | Mapping[str, "Choice"]
_OBSERVATIONS = ("obs", "observation", "observations", "state", "states", "observation_state", "ob")
_ID_SUFFIXES = ("", "id", "_id", "_ids", "_index", "_idx", "_number", "_num", "_no")
ALIASES = {
    "next_observations": (
        *(form.format(name) for name in _OBSERVATIONS for form in ("next_{}", "next{}", "{}_next", "new_{}")),
        "obs_tp_1",
    ),
    "action_masks": ("action_masks", "action_mask"),
    "observations": _OBSERVATIONS,
    "actions": ("actions", "action", "acts", "act", "acs", "ac"),
    "rewards": ("rewards", "reward", "rews", "rew", "next_reward"),
    "terminals": (
        *("terminals", "terminal", "terminated", "terminateds", "terminations", "termination"),
        *("is_terminal", "next_terminated"),
    ),
    "timeouts": (
        *("timeouts", "timeout", "time_out", "time_outs", "truncated", "truncateds", "truncations", "truncation"),
        *("timelimit_truncated", "time_limit_truncated", "next_truncated"),
    ),
    "dones": ("dones", "done", "next_done", "is_last"),
    "episode_starts": ("episode_starts", "episode_start", "is_first"),
    "episode_ids": (
        *(stem + suffix for stem in ("episode", "ep", "traj", "trajectory") for suffix in (*_ID_SUFFIXES, "s")),
        "eps_id",
    ),
    "step_numbers": ("t", "step", "steps", "timestep", "time_step", "step_index", "step_id", "frame", "frame_index"),
    "env_ids": tuple(stem + suffix for stem in ("env", "environment", "worker", "actor") for suffix in _ID_SUFFIXES),
    "contexts": ("contexts", "context"),
    "episode_lengths": ("episode_lengths", "ep_lens", "lengths"),
    "episode_ends": ("episode_ends",),
    "valid_steps": ("valid_steps", "valid", "mask", "valid_mask", "attention_mask"),
    "successes": ("successes", "success", "is_success", "next_success", "successful", "succeeded"),
}
VECTOR_ROLES = ("next_observations", "action_masks", "observations", "actions", "contexts")
LABEL_ROLES = ("episode_ids", "env_ids", "contexts")
#: Used only where no column has a better name.
IMAGE_NAMES = tuple(
    stem + suffix
    for stem in ("image", "img", "frame", "rgb", "pixels", "screenshot")
    for suffix in ("", "s", "_path", "_paths", "_file", "_filename")
    if stem + suffix != "frame"
)
_SINGLE_LETTERS = {"observations": ("s", "o"), "actions": ("a",), "next_observations": ("ns", "next_s")}
#: Their names have other uses, so a column that does not fit is passed over.
OPTIONAL_ROLES = ("step_numbers", "env_ids", "episode_lengths", "valid_steps", "successes")


def names_in(choice: object) -> list:
    if isinstance(choice, Mapping):
        return [name for part in choice.values() for name in names_in(part)]
    return list(choice) if isinstance(choice, list) else [choice]


def renamed(choice: Any, rename: Callable[[str], str]) -> Any:
    if isinstance(choice, Mapping):
        return {key: renamed(part, rename) for key, part in choice.items()}
    return [renamed(part, rename) for part in choice] if isinstance(choice, list) else rename(choice)


def _numbered(role: str, alias: str, plain: dict[str, str]) -> list[str]:
    pattern = re.compile(rf"{alias}_(\d+)")
    found = sorted((int(match[1]), name) for name, text in plain.items() if (match := pattern.fullmatch(text)))
    names = [name for _, name in found]
    if found and [number for number, _ in found] not in (list(range(len(found))), list(range(1, len(found) + 1))):
        raise ValueError(f"The columns {brief(names)} skip or repeat a number. If that is right, pass {role}=[...].")
    return names


def _candidates(role: str, plain: dict[str, str], is_table: bool) -> list[Choice]:
    """Each way in which the names could supply ``role``."""
    found: list[Choice] = [name for name, text in plain.items() if text in ALIASES[role]]
    if role not in VECTOR_ROLES:
        return found
    aliases = (*ALIASES[role], *_SINGLE_LETTERS.get(role, ()))
    if not is_table:
        groups: dict[str, dict[str, Choice]] = {}
        for name in plain:
            head, _, key = name.partition("/")
            if key and plain_name(head) in aliases:
                groups.setdefault(head, {})[key] = name
        return [*found, *groups.values()]
    found += [numbered for alias in aliases if (numbered := _numbered(role, alias, plain))]
    prefixed = ([name for name, text in plain.items() if text.startswith(f"{alias}_")] for alias in ALIASES[role])
    return found or [names for names in prefixed if names]


def resolve_hint(role: str, hint: object, names: list[str]) -> Choice:
    """A hint may also give positions, another spelling, or the name of a group."""
    if isinstance(hint, Mapping):
        return {key: resolve_hint(role, part, names) for key, part in hint.items()}
    if isinstance(hint, slice) and names[hint]:
        return names[hint]
    if isinstance(hint, list | tuple | range) and len(hint):
        return [name for part in hint for name in names_in(resolve_hint(role, part, names))]
    if isinstance(hint, int | np.integer) and not isinstance(hint, bool) and -len(names) <= hint < len(names):
        return names[int(hint)]
    if isinstance(hint, str):
        matches = [hint] if hint in names else [name for name in names if plain_name(name) == plain_name(hint)]
        if len(matches) == 1:
            return matches[0]
        if group := {name[len(hint) + 1 :]: name for name in names if name.startswith(f"{hint}/")}:
            return group
    raise ValueError(f"The hint {role}={brief(hint)} names no key or column. Found: {brief(names)}.")


def _in_the_order_of(following: Choice, observations: Choice | None) -> Choice:
    """``next_obs_v, next_obs_x`` in the order of ``obs_x, obs_v``."""
    if not (isinstance(following, list) and isinstance(observations, list)):
        return following

    def feature(name: str) -> tuple[str, ...]:
        return tuple(word for word in plain_name(name).split("_") if word not in ("next", "new", *_OBSERVATIONS))

    by_feature = {feature(name): name for name in following}
    ordered = [by_feature.get(feature(name), "") for name in observations]
    return ordered if set(ordered) == set(following) else following


def assign_roles(names: list[str], hinted: Mapping[str, object], is_table: bool) -> tuple[dict[str, Choice], list[str]]:
    """The choice for each role, and the names left over."""
    chosen = {role: resolve_hint(role, hint, names) for role, hint in hinted.items() if hint is not False}
    taken = set(names_in(chosen))
    free = {name: plain_name(name) for name in names if name not in taken}
    for role in ALIASES:
        if role in chosen:
            continue
        found = _candidates(role, free, is_table)
        if role == "observations" and not found:
            found = [name for name, text in free.items() if text in IMAGE_NAMES]
        for name in (name for choice in found for name in names_in(choice)):
            free.pop(name, None)
        if role in hinted or (len(found) > 1 and role in OPTIONAL_ROLES):
            continue
        if len(found) > 1:
            raise ValueError(
                f"Any of {brief(found)} could be the {role}. Say which, for example {role}={brief(found[0])}."
            )
        if found:
            chosen[role] = found[0]
    if "next_observations" in chosen and "next_observations" not in hinted:
        chosen["next_observations"] = _in_the_order_of(chosen["next_observations"], chosen.get("observations"))
    return chosen, list(free)
