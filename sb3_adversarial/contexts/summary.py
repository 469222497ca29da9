"""The behaviours of some demonstrations, as text."""

import numpy as np

from sb3_adversarial.data.demonstrations import Demonstrations

_MOST_LISTED = 8


def describe_behaviours(labelled: Demonstrations) -> str:
    """:param labelled: From an encoder's ``label``."""
    contexts = labelled.contexts
    returns = labelled.returns
    assert contexts is not None
    if contexts.ndim == 2:
        return f"behaviours: a vector of {contexts.shape[1]} numbers for each episode"
    labels = np.unique(contexts)
    lines = [f"behaviours: {len(labels)}"]
    for label in labels if len(labels) > 1 else ():
        members = np.flatnonzero(contexts == label)
        listed = ", ".join(map(str, members[:_MOST_LISTED])) + ", …" * (len(members) > _MOST_LISTED)
        facts = f"{len(members)} episodes ({listed}), {labelled.episode_lengths[members].mean():.0f} steps on average"
        lines.append(
            f"context {label}: {facts}" + ("" if returns is None else f", return {returns[members].mean():.1f}")
        )
    return "\n".join(lines)
