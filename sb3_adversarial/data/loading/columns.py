"""Named arrays that are read on demand, and the rules for which name plays which role."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

_OBSERVATIONS = ("obs", "observation", "observations", "state", "states", "observation_state", "ob")
ALIASES = {
    "next_observations": (
        *(form.format(name) for name in _OBSERVATIONS for form in ("next_{}", "next{}", "{}_next", "new_{}")),
    ),
    "action_masks": ("action_masks", "action_mask"),
    "observations": _OBSERVATIONS,
    "actions": ("actions", "action", "acts", "act", "acs", "ac"),
    "rewards": ("rewards", "reward", "rews", "rew", "next_reward"),
    "terminals": ("terminals", "terminal", "terminated", "terminations", "termination", "is_terminal"),
    "timeouts": ("timeouts", "timeout", "time_out", "truncated", "truncations", "truncation", "timelimit_truncated"),
    "dones": ("dones", "done", "next_done", "is_last"),
    "episode_starts": ("episode_starts", "episode_start", "is_first"),
    "episode_ids": tuple(
        stem + suffix
        for stem in ("episode", "ep", "traj", "trajectory")
        for suffix in ("", "s", "id", "_id", "_ids", "_index", "_idx", "_number", "_num", "_no")
    ),
    "step_numbers": ("t", "step", "steps", "timestep", "time_step", "step_index", "step_id", "frame", "frame_index"),
    "env_ids": ("env_id", "env_idx", "env_index"),
    "contexts": ("contexts", "context"),
    "episode_lengths": ("episode_lengths", "ep_lens", "lengths"),
}
VECTOR_ROLES = ("next_observations", "action_masks", "observations", "actions", "contexts")
_SINGLE_LETTERS = {"observations": ("s", "o"), "actions": ("a",), "next_observations": ("ns", "next_s")}


class Columns(Mapping[str, Any]):
    """Reading on demand means that a pickled or broken column which nobody needs does no harm.

    :param labels: Readers for columns that may be text, such as episode names.
    :param has_names: False for a table without a header, whose columns are named by position.
    """

    def __init__(
        self,
        readers: Mapping[str, Callable[[], Any]],
        container: str,
        is_table: bool = False,
        labels: Mapping[str, Callable[[], Any]] | None = None,
        has_names: bool = True,
    ):
        self._readers, self.labels = readers, labels or {}
        self.container, self.is_table, self.has_names = container, is_table, has_names

    def __getitem__(self, name: str) -> Any:
        return self._readers[name]()

    def __contains__(self, name: object) -> bool:
        return name in self._readers

    def __iter__(self) -> Iterator[str]:
        return iter(self._readers)

    def __len__(self) -> int:
        return len(self._readers)


def plain_name(name: Any) -> str:
    """``"Next Obs [2]"`` and ``"nextObs.2"`` both become ``"next_obs_2"``."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])|(?<=[A-Za-z])(?=[0-9])", "_", str(name))
    return "_".join(re.findall(r"[^\W_]+", spaced.lower()))


def _candidates(role: str, names: list[Any], is_table: bool) -> list[Any]:
    """Each way in which ``names`` could supply ``role``, in the grammar of a hint."""
    plain = {name: plain_name(name) for name in names}
    found: list[Any] = [name for name in names if plain[name] in ALIASES[role]]
    if role not in VECTOR_ROLES:
        return found
    for alias in (*ALIASES[role], *_SINGLE_LETTERS.get(role, ())):
        nested = {name: str(name).partition("/") for name in names if not is_table}
        if group := {key: name for name, (head, _, key) in nested.items() if key and plain_name(head) == alias}:
            found.append(group)
            continue
        numbered = sorted(
            (int(m[1]), i) for i, name in enumerate(names) if (m := re.fullmatch(rf"{alias}_(\d+)", plain[name]))
        )
        if numbered and is_table:
            numbers = [number for number, _ in numbered]
            found.append([names[index] for _, index in numbered])
            if numbers[0] > 1 or numbers != list(range(numbers[0], numbers[0] + len(numbers))):
                raise ValueError(
                    f"The columns {found[-1]} skip or repeat a number. If that is right, pass {role}=[...]."
                )
    if not found and is_table:
        prefixed = ([name for name in names if plain[name].startswith(f"{alias}_")] for alias in ALIASES[role])
        found = [group for group in prefixed if group]
    return found


def names_in(choice: Any) -> list[Any]:
    if isinstance(choice, Mapping):
        return [name for part in choice.values() for name in names_in(part)]
    return list(choice) if isinstance(choice, list) else [choice]


def resolve_hint(role: str, hint: Any, names: list[Any]) -> Any:
    """A hint names a key or column, gives its position, lists several to join, or maps Dict keys to any of those."""
    if isinstance(hint, Mapping):
        return {key: resolve_hint(role, part, names) for key, part in hint.items()}
    if isinstance(hint, slice) and names[hint]:
        return names[hint]
    if isinstance(hint, list | tuple | range) and len(hint):
        return [resolve_hint(role, part, names) for part in hint]
    if isinstance(hint, int | np.integer) and not isinstance(hint, bool) and -len(names) <= hint < len(names):
        return names[hint]
    if isinstance(hint, str):
        matches = [hint] if hint in names else [name for name in names if plain_name(name) == plain_name(hint)]
        if len(matches) == 1:
            return matches[0]
    raise ValueError(f"The hint {role}={hint!r} names no key or column. Found: {names}.")


def assign_roles(names: list[Any], hinted: Mapping[str, Any], is_table: bool) -> tuple[dict[str, Any], list[Any]]:
    """Which names supply each role, and the names left over."""
    chosen = {role: resolve_hint(role, hint, names) for role, hint in hinted.items() if hint is not False}
    free = [name for name in names if name not in names_in(chosen)]
    for role in ALIASES:
        if role in chosen:
            continue
        found = _candidates(role, free, is_table)
        free = [name for name in free if not any(name in names_in(choice) for choice in found)]
        if role in hinted or (len(found) > 1 and role in ("step_numbers", "env_ids", "episode_lengths")):
            continue
        if len(found) > 1:
            raise ValueError(f"Any of {found} could be the {role}. Say which, for example {role}={found[0]!r}.")
        if found:
            chosen[role] = found[0]
    return chosen, free


def gather(source: Mapping[Any, Any], choice: Any) -> Any:
    """Read what ``assign_roles`` chose. Several columns are joined into one vector a row."""
    if isinstance(choice, Mapping):
        return {key: gather(source, part) for key, part in choice.items()}
    if not isinstance(choice, list):
        return source[choice]
    parts = [np.asarray(source[name]) for name in choice]
    if len({len(part) for part in parts}) > 1:
        raise ValueError(f"{choice} differ in length, so they cannot be joined.")
    return np.concatenate([part.reshape(len(part), -1) for part in parts], axis=1)
