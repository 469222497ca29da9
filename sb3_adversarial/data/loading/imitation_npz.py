"""The .npz layout of the imitation library: episodes end to end, each with its final observation."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sb3_adversarial.data.episodes import Episodes
from sb3_adversarial.data.loading.hints import Hints

NAME = "imitation (.npz)"


def matches(source: Any) -> bool:
    return isinstance(source, Mapping) and all(key in source for key in ("obs", "acts", "indices", "terminal"))


def read(source: Mapping[str, Any], hints: Hints) -> Episodes:
    actions, ended = np.asarray(source["acts"]), np.asarray(source["terminal"], bool)
    lengths = np.diff(np.asarray(source["indices"], np.int64), prepend=0, append=len(actions))
    rewards = np.asarray(source["rews"]) if "rews" in source else None
    # imitation sets "terminal" at a time-out too.
    return Episodes(
        np.asarray(source["obs"]),
        lengths,
        has_final=np.ones(len(lengths), bool),
        terminated=np.zeros(len(lengths), bool),
        inferred=ended,
        actions=actions,
        rewards=rewards,
    )
