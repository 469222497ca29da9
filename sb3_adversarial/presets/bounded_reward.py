"""The reward of the presets whose actor follows a learned value's slope. Such an actor exploits an unbounded one."""

from sb3_adversarial.discriminators.gail import GAIL
from sb3_adversarial.presets.base import Kwargs, Task


def bounded_reward_kwargs(task: Task) -> Kwargs:
    """For the callback: the discriminator's reward beside a nearest-neighbour term, and a value for endings."""
    if task.discriminator is not GAIL:
        # These rewards have no bounds. They are scaled to vary about as much as the nearest-neighbour term.
        weights = {"reward_weight": 0.05, "neighbor_weight": 1.0, "ending_weight": 1.0}
        return weights | {"discriminator_kwargs": {"gradient_penalty": 0.15}}
    return {
        "discriminator_kwargs": {"gradient_penalty": 0.6, "reward": "D"},
        "normalize_reward": False,
        "absorbing": False,
        "reward_weight": 0.5,
        "neighbor_weight": 0.5,
        "ending_weight": 1.0,
    }
