"""Models that would crash, or train on the wrong thing, however their environment behaves."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_adversarial.core.coordinates import Coordinates
from sb3_adversarial.core.observations import leaves, space_shapes
from sb3_adversarial.core.spaces import value_range
from sb3_adversarial.sb3.actor import Actor


def require_counting_from_zero(observation_space: spaces.Space, action_space: spaces.Space) -> None:
    for role, space in {"Observation": observation_space, "Action": action_space}.items():
        for part in leaves(space).values():
            if isinstance(part, spaces.Discrete | spaces.MultiDiscrete) and np.any(value_range(part)[0]):
                raise ValueError(
                    f"SB3's policies count from 0, but the {role.lower()} space has {part}. Shift it to start at 0 "
                    f"with gymnasium.wrappers.Transform{role}, and shift the demonstrations alike."
                )


def require_storable_observations(model: BaseAlgorithm, coordinates: Coordinates) -> None:
    """Off-policy, SB3 fills the replay buffer with what the outermost VecNormalize was given."""
    if (outer := model.get_vec_normalize_env()) is None:
        return
    if coordinates.normalizer not in (None, outer):
        raise ValueError(
            "The environment is wrapped in VecNormalize twice, and SB3 fills the replay buffer from the outer one, "
            "whose observations are normalised already. Use one for both observations and rewards."
        )
    if space_shapes(outer.observation_space) != space_shapes(model.observation_space):
        raise ValueError(
            "With VecFrameStack or VecTransposeImage outside VecNormalize, SB3 stores observations of the wrong shape "
            "in the replay buffer. Wrap the other way round, as in VecNormalize(VecFrameStack(env, n))."
        )
    if isinstance(model.observation_space, spaces.Discrete):
        raise ValueError("SB3's replay buffer cannot take Discrete observations from VecNormalize. Remove that.")


def require_torch_policy(model: BaseAlgorithm, purpose: str, advice: str) -> None:
    if not Actor(model.policy).has_weights:
        raise ValueError(
            f"{purpose} needs a PyTorch policy, and that of this {type(model).__name__} is not one, as in SBX. {advice}"
        )


def require_no_parallel_training(learn_locals: dict[str, Any]) -> None:
    for callback in _flattened(learn_locals.get("callback")):
        if any(kind.__name__ == "ParallelTrainCallback" for kind in type(callback).__mro__):
            raise ValueError(
                "ParallelTrainCallback trains a copy of the model, which would learn from the environment's reward. "
                "Remove it."
            )


def _flattened(callback: object) -> Iterator[object]:
    yield callback
    for child in getattr(callback, "callbacks", ()):
        yield from _flattened(child)
