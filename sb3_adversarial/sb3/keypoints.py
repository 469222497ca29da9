"""The features extractor of the ``chunked`` preset for images. Saved models name it, so it must not move."""

import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_flattened_obs_dim
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import nn

from sb3_adversarial.core.observations import leaves
from sb3_adversarial.core.spaces import is_frame_stack, is_pixels

_N_KEYPOINTS = 32


class KeypointCNN(nn.Module):
    """Where in an image each of its channels fires (spatial softmax; Levine et al., 2016)."""

    def __init__(self, space: spaces.Box):
        super().__init__()
        # SB3 scales images to [0, 1], but does not take a stack of colour frames for one.
        self._brightest = float(space.high.max()) if is_frame_stack(space) else 1.0
        n_channels = space.shape[0] * space.shape[3] if is_frame_stack(space) else space.shape[0]
        self.convolutions = nn.Sequential(
            nn.Conv2d(n_channels, 16, 4, stride=4, padding=2),
            nn.GroupNorm(1, 16),
            nn.ReLU(),
            nn.Conv2d(16, 32, 3, stride=2, padding=1),
            nn.GroupNorm(1, 32),
            nn.ReLU(),
            nn.Conv2d(32, 32, 3, padding=1),
            nn.GroupNorm(1, 32),
            nn.ReLU(),
            nn.Conv2d(32, _N_KEYPOINTS, 1),
        )

    def forward(self, images: th.Tensor) -> th.Tensor:
        if images.ndim == 5:
            images = images.permute(0, 1, 4, 2, 3).flatten(1, 2) / self._brightest
        maps = self.convolutions(images.contiguous(memory_format=th.channels_last))
        rows, columns = (th.linspace(-2, 2, side, device=maps.device) for side in maps.shape[2:])
        places = th.stack([rows[:, None].expand(maps.shape[2:]), columns.expand(maps.shape[2:])], dim=-1)
        return (maps.flatten(2).softmax(dim=2) @ places.flatten(0, 1)).flatten(1)


class Keypoints(BaseFeaturesExtractor):
    """Keypoints of each image, whose channels come first, beside the other parts of the observation."""

    def __init__(self, observation_space: spaces.Space):
        parts = leaves(observation_space)
        sizes = [2 * _N_KEYPOINTS if is_pixels(part) else get_flattened_obs_dim(part) for part in parts.values()]
        super().__init__(observation_space, sum(sizes))
        self._keys = list(parts)
        self.encoders = nn.ModuleList(KeypointCNN(part) if is_pixels(part) else nn.Flatten() for part in parts.values())

    def forward(self, observations: PyTorchObs) -> th.Tensor:
        parts = leaves(observations)
        return th.cat([encoder(parts[key]) for key, encoder in zip(self._keys, self.encoders, strict=True)], dim=1)
