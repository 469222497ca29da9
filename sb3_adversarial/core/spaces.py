"""The supported Gymnasium spaces: refusing others, comparing them, and writing them as data."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space

from sb3_adversarial.core.observations import leaves, map_obs

SpaceData = dict[str, Any]
_PLAIN = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def require_supported(observation_space: spaces.Space, action_space: spaces.Space) -> None:
    parts = [("observation", part) for part in leaves(observation_space).values()] + [("action", action_space)]
    for role, part in parts:
        if not isinstance(part, _PLAIN):
            raise ValueError(
                f"The {role} space {part} is not supported. Use Box, Discrete, MultiDiscrete or MultiBinary, or for "
                "observations a Dict of those; gymnasium.wrappers.FlattenObservation converts most others."
            )


def is_image(space: spaces.Space) -> bool:
    """SB3's rule: three axes of uint8 from 0 to 255."""
    return is_image_space(space)


def is_frame_stack(space: spaces.Space) -> bool:
    """Frames, rows, columns and colours, as Gymnasium's FrameStackObservation gives. SB3 takes that for a vector."""
    if not isinstance(space, spaces.Box) or len(space.shape) != 4 or space.dtype != np.uint8:
        return False
    return space.shape[3] < min(space.shape[1:3]) and bool((space.low == 0).all() and (space.high == 255).all())


def is_pixels(space: spaces.Space) -> bool:
    return is_image(space) or is_frame_stack(space)


def has_images(space: spaces.Space) -> bool:
    return any(map(is_pixels, leaves(space).values()))


def is_channels_last(space: spaces.Space) -> bool:
    return is_image(space) and int(np.argmin(space.shape or ())) != 0


def reshaped_box(space: spaces.Box, function: Callable[[np.ndarray], np.ndarray]) -> spaces.Box:
    """The space of ``function(x)``, for a function that only rearranges the elements of ``x``."""
    return spaces.Box(function(space.low), function(space.high), dtype=space.low.dtype.type)


def value_range(space: Any) -> tuple[Any, Any]:
    """The lowest and highest value of each element."""
    if isinstance(space, spaces.Box):
        return space.low, space.high
    if isinstance(space, spaces.MultiBinary):
        return 0, 1
    start = getattr(space, "start", 0)
    return start, start + (space.n if isinstance(space, spaces.Discrete) else space.nvec) - 1


def space_of_predictions(action_space: spaces.Space) -> spaces.Space:
    """That of the actions which SB3 passes to the environment. In an integer Box they are floats, not rounded."""
    if isinstance(action_space, spaces.Box) and action_space.low.dtype.kind != "f":
        return spaces.Box(action_space.low.astype(np.float32), action_space.high.astype(np.float32))
    return action_space


def same_layout(first: spaces.Space, second: spaces.Space) -> bool:
    """Whether values of one space mean the same in the other. The bounds of a Box may differ."""

    def layout(space: spaces.Space) -> object:
        if isinstance(space, spaces.Box):
            return "Box", space.shape, is_image(space)
        if not isinstance(space, _PLAIN):
            return space
        return type(space).__name__, space.shape, np.array(value_range(space)).tolist()

    return bool(map_obs(layout, first) == map_obs(layout, second))


def space_to_data(space: spaces.Space) -> SpaceData:
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "spaces": [[key, space_to_data(part)] for key, part in space.items()]}
    if isinstance(space, spaces.Box):
        return {"type": "Box", "low": space.low, "high": space.high}
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "n": space.n, "start": space.start}
    if isinstance(space, spaces.MultiDiscrete):
        return {"type": "MultiDiscrete", "nvec": space.nvec, "start": value_range(space)[0]}
    assert isinstance(space, spaces.MultiBinary)
    return {"type": "MultiBinary", "n": space.n}


def space_from_data(data: SpaceData) -> spaces.Space:
    if data["type"] == "Dict":
        return spaces.Dict([(key, space_from_data(part)) for key, part in data["spaces"]])
    if data["type"] == "Box":
        return spaces.Box(data["low"], data["high"], dtype=data["low"].dtype)
    if data["type"] == "Discrete":
        return spaces.Discrete(data["n"], start=data["start"])
    if data["type"] == "MultiDiscrete":
        return spaces.MultiDiscrete(data["nvec"], start=data["start"])
    return spaces.MultiBinary(data["n"])
