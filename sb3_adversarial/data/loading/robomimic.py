"""robomimic's HDF5 layout: a group for each episode under ``data/``."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from sb3_adversarial.core import options
from sb3_adversarial.core.observations import concatenate, take
from sb3_adversarial.data.episodes import Episodes, join_episodes, one_episode
from sb3_adversarial.data.loading.columns import gather, names_in, resolve_hint
from sb3_adversarial.data.loading.containers import natural_order
from sb3_adversarial.data.loading.hints import Hints

NAME = "robomimic"
_DEMO = re.compile(r"data/(demo_\d+)/actions")


def matches(source: Any) -> bool:
    return isinstance(source, Mapping) and any(_DEMO.fullmatch(str(name)) for name in source)


def read(source: Mapping[str, Any], hints: Hints) -> Episodes:
    demos = [match[1] for name in source if (match := _DEMO.fullmatch(name))]
    if hints.subset is not None:
        options.require_known("subset", [hints.subset], [name[5:] for name in source if name.startswith("mask/")])
        demos = [name.decode() if isinstance(name, bytes) else name for name in source[f"mask/{hints.subset}"]]
    prefix = f"data/{demos[0]}/obs/"
    if not (keys := [name.removeprefix(prefix) for name in source if name.startswith(prefix)]):
        raise ValueError("It has simulator states but no observations. Run robomimic's dataset_states_to_obs.py first.")
    choice = resolve_hint("observations", hints.columns.get("observations", {key: key for key in keys}), keys)

    def observations(group: str) -> Any:
        return gather({key: source[f"{group}/{key}"] for key in names_in(choice)}, choice)

    episodes = []
    for group in (f"data/{demo}" for demo in sorted(demos, key=natural_order)):
        try:
            obs, actions = observations(f"{group}/obs"), source[f"{group}/actions"]
            if f"{group}/next_obs/{names_in(choice)[0]}" in source:
                obs = concatenate([obs, take(observations(f"{group}/next_obs"), slice(-1, None))])
        except KeyError as error:
            raise ValueError(f"{error} is missing, though other episodes have it.") from error
        rewards = np.ravel(source[f"{group}/rewards"]) if f"{group}/rewards" in source else None
        # "dones" marks every successful step, and so says nothing about the episode's end.
        episodes.append(one_episode(obs, None, actions=actions, rewards=rewards))
    return join_episodes(episodes)
