"""Raw observations and actions as network inputs. They come as arrays, or as tensors when ONNX traces this code."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor, FlattenExtractor, NatureCNN
from torch import nn

from sb3_adversarial.core import options
from sb3_adversarial.core.observations import Nested, Obs, TensorObs, leaves, map_obs, map_space, stack
from sb3_adversarial.core.spaces import is_channels_last, is_frame_stack, is_image, reshaped_box, value_range
from sb3_adversarial.core.tensors import ArrayOrTensor, as_tensor
from sb3_adversarial.core.whole_images import StackedImages
from sb3_adversarial.discriminators.conditioning import Conditioner
from sb3_adversarial.discriminators.networks import RunningStandardizer

#: The columns to look at, or a function from a batch of observations to ``(n, k)`` features.
Features = Callable[[Obs], np.ndarray] | Sequence[int] | None
_SMALLEST_CNN_SIDE = 36


def as_float(part: th.Tensor) -> th.Tensor:
    return part / 255 if part.dtype == th.uint8 else part


class ValueEncoder(nn.Module):
    """Standardises a Box, one-hots discrete values, and keeps an image as uint8 with its channels first."""

    device_marker: th.Tensor
    offsets: th.Tensor

    def __init__(self, space: spaces.Space, normalize: bool, is_stack: bool = False):
        super().__init__()
        self.space = space
        self.is_image = is_image(space) or is_stack
        self.is_categorical = isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
        self.shape = space.shape or (1,)
        self.size = math.prod(self.shape)
        if self.is_categorical:
            low, high = (np.ravel(bound) for bound in value_range(space))
            counts = high - low + 1
            self.size = int(counts.sum())
            self.register_buffer("offsets", as_tensor(np.cumsum(counts) - counts - low, "int64"), persistent=False)
        standardize = normalize and isinstance(space, spaces.Box) and not self.is_image
        self.standardizer = RunningStandardizer(self.shape) if standardize else None
        self.conditioner = Conditioner(self.shape) if standardize else None
        self.register_buffer("device_marker", th.zeros(()), persistent=False)

    def clip(self, values: ArrayOrTensor) -> ArrayOrTensor:
        if not isinstance(self.space, spaces.Box):
            return values
        if isinstance(values, th.Tensor):
            return values.maximum(values.new_tensor(self.space.low)).minimum(values.new_tensor(self.space.high))
        return values.clip(self.space.low, self.space.high)

    def update_statistics(self, *batches: np.ndarray) -> None:
        if self.standardizer is not None and self.conditioner is not None:
            for values in self.conditioner.fit(batches, self.standardizer):
                self.standardizer.update(self._tensor(values, "float32"))

    def forward(self, values: np.ndarray | th.Tensor) -> th.Tensor:
        if self.is_image:
            images = self._tensor(values, "uint8")
            return images.permute(0, 3, 1, 2) if is_channels_last(self.space) else images
        if self.is_categorical:
            columns = self._tensor(values, "int64").flatten(1) + self.offsets
            return th.zeros(columns.shape[0], self.size, device=columns.device).scatter_(1, columns, 1.0)
        floats = self._tensor(values if self.conditioner is None else self.conditioner(values), "float32")
        return floats if self.standardizer is None else self.standardizer(floats)

    def _tensor(self, values: np.ndarray | th.Tensor, dtype: str) -> th.Tensor:
        return as_tensor(values, dtype).reshape(values.shape[0], *self.shape).to(self.device_marker.device)


class ObservationSelector:
    """The part of an observation that the discriminator may see: some Dict keys, some columns, or a function of it."""

    def __init__(self, space: spaces.Space, obs_keys: Sequence[str] | None, features: Features):
        self.obs_keys = obs_keys
        self.features = features
        self.space = space
        if obs_keys is not None:
            if not isinstance(space, spaces.Dict) or isinstance(obs_keys, str) or not obs_keys:
                raise ValueError(f"obs_keys takes a list of keys of a Dict space; got {obs_keys!r} for {space}.")
            options.require_known("observation key", obs_keys, list(space.keys()))
            self.space = spaces.Dict({key: space[key] for key in obs_keys})
        if features is not None:
            try:
                space = copy.deepcopy(space)
                space.seed(0)
                with np.errstate(all="ignore"):
                    sample = self(stack([space.sample() for _ in range(7)]))
            except (IndexError, TypeError, KeyError, ValueError, AttributeError) as error:
                raise ValueError(
                    f"features must be a list of columns or a function of a batch of observations from {space}, "
                    f"but trying it raised {error!r}."
                ) from error
            if sample.ndim != 2 or len(sample) != 7:
                raise ValueError(f"features must map n observations to shape (n, k), but 7 gave {sample.shape}.")
            self.space = spaces.Box(-np.inf, np.inf, sample.shape[1:])

    def __call__(self, obs: Nested) -> Nested:
        if obs is None:
            return None
        if self.obs_keys is not None:
            obs = {key: obs[key] for key in self.obs_keys}
        if self.features is None:
            return obs
        features = self.features
        selected = features(obs) if callable(features) else obs.reshape(obs.shape[0], -1)[:, list(features)]
        if isinstance(selected, th.Tensor) and th.jit.is_tracing():
            return selected
        selected = np.asarray(selected)
        return selected if selected.dtype == np.float64 else selected.astype(np.float32, copy=False)


def _default_extractor(space: spaces.Space) -> tuple[type[BaseFeaturesExtractor], spaces.Space]:
    def flatten_small_image(part: spaces.Box) -> spaces.Space:
        too_small = is_image(part) and min(part.shape[1:]) < _SMALLEST_CNN_SIDE
        return spaces.Box(0.0, 1.0, part.shape) if too_small else part

    space = map_space(flatten_small_image, space)
    if isinstance(space, spaces.Dict):
        return CombinedExtractor, space
    return NatureCNN if is_image(space) else FlattenExtractor, space


class ObservationEncoder(nn.Module):
    """``prepare`` does the fixed work, once a round; ``forward`` runs the features extractor, once a step."""

    def __init__(
        self,
        space: spaces.Space,
        normalize: bool,
        extractor_class: type[nn.Module] | None,
        extractor_kwargs: Mapping[str, object] | None,
    ):
        super().__init__()
        self.keys = list(space.keys()) if isinstance(space, spaces.Dict) else None
        stacks = [
            key for key, part in leaves(space).items() if extractor_class is StackedImages and is_frame_stack(part)
        ]
        self.parts = nn.ModuleList(ValueEncoder(part, normalize, key in stacks) for key, part in leaves(space).items())
        if stacks:  # They reach the extractor divided by 255.
            space = map_space(lambda part: spaces.Box(0.0, 1.0, part.shape) if is_frame_stack(part) else part, space)
        extractor_space = map_space(
            lambda part: reshaped_box(part, lambda x: x.transpose(2, 0, 1)) if is_channels_last(part) else part, space
        )
        if extractor_class is None:
            extractor_class, extractor_space = _default_extractor(extractor_space)
        elif not (isinstance(extractor_class, type) and issubclass(extractor_class, BaseFeaturesExtractor)):
            raise ValueError(f"features_extractor_class must subclass BaseFeaturesExtractor, not {extractor_class!r}.")
        self.extractor = extractor_class(extractor_space, **(extractor_kwargs or {}))  # type: ignore[arg-type]
        self.size = int(self.extractor.features_dim)

    @property
    def is_trainable(self) -> bool:
        return any(True for _ in self.parameters())

    def update_statistics(self, *batches: Obs) -> None:
        map_obs(ValueEncoder.update_statistics, self._encoders(), *batches)

    def prepare(self, obs: Obs) -> TensorObs:
        return map_obs(lambda encoder, part: encoder(part), self._encoders(), obs)

    def forward(self, prepared: TensorObs) -> th.Tensor:
        return self.extractor(map_obs(as_float, prepared))

    def encode(self, obs: Obs) -> th.Tensor:
        return self(self.prepare(obs))

    def _encoders(self) -> nn.Module | dict[str, nn.Module]:
        return self.parts[0] if self.keys is None else dict(zip(self.keys, self.parts, strict=True))
