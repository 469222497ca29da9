"""SB3's CNN never sees the last rows and columns of an image, unless its sides are 36, 44, 52 and so on.

This module goes into a saved model by value, so that the model loads without the package. It may import only SB3's own
dependencies.
"""

import sys
from typing import Any

import cloudpickle
import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor, NatureCNN

cloudpickle.register_pickle_by_value(sys.modules[__name__])


def missing_pixels(side: int) -> int:
    """How many more pixels the CNN needs in order to see all of ``side``."""
    return 36 - side if side < 36 else (36 - side) % 8


class WholeImages(BaseFeaturesExtractor):
    """SB3's default extractor, on images that are padded with black. Their channels come first."""

    def __init__(self, observation_space: spaces.Space, **kwargs: Any):
        is_dict = isinstance(observation_space, spaces.Dict)
        parts: dict[str, Any] = dict(getattr(observation_space, "spaces", {"": observation_space}))
        self.padding = {}
        for key, part in list(parts.items()):
            if is_image_space(part):
                below, right = map(missing_pixels, part.shape[1:])
                parts[key] = spaces.Box(0, 255, tuple(np.add(part.shape, (0, below, right)).tolist()), np.uint8)
                self.padding[key] = (0, right, 0, below)
        inner = CombinedExtractor(spaces.Dict(parts), **kwargs) if is_dict else NatureCNN(parts[""], **kwargs)
        super().__init__(observation_space, inner.features_dim)
        self.inner = inner

    def forward(self, observations: Any) -> th.Tensor:
        pad = th.nn.functional.pad
        if not isinstance(observations, dict):
            return self.inner(pad(observations, self.padding[""]))
        return self.inner(observations | {key: pad(observations[key], sides) for key, sides in self.padding.items()})


class StackedImages(BaseFeaturesExtractor):
    """``WholeImages``, where some parts are stacks of colour frames. Each becomes one image with many channels."""

    def __init__(self, observation_space: spaces.Space, **kwargs: Any):
        parts: dict[str, Any] = dict(getattr(observation_space, "spaces", {"": observation_space}))
        stacks = [key for key, part in parts.items() if len(part.shape) == 4]
        self.brightest = {key: float(parts[key].high.max()) for key in stacks}
        for key in stacks:
            frames, height, width, colors = parts[key].shape
            parts[key] = spaces.Box(0, 255, (frames * colors, height, width), np.uint8)
        inner = WholeImages(parts[""] if "" in parts else spaces.Dict(parts), **kwargs)
        super().__init__(observation_space, inner.features_dim)
        self.inner = inner

    def forward(self, observations: Any) -> th.Tensor:
        parts = dict(observations) if isinstance(observations, dict) else {"": observations}
        for key, brightest in self.brightest.items():
            parts[key] = parts[key].permute(0, 1, 4, 2, 3).flatten(1, 2) / brightest
        return self.inner(parts.get("", parts))
