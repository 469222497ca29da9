"""Building blocks of a discriminator."""

from collections.abc import Sequence

import torch as th
from torch import nn

from sb3_adversarial.core import options

ACTIVATIONS = {name.lower(): getattr(nn, name) for name in nn.modules.activation.__all__}
#: Added to a deviation, to keep the rounding noise of a constant column from being blown up into a signal.
RELATIVE_FLOOR = 1e-4
ABSOLUTE_FLOOR = 1e-7


def activation_class(value: object) -> type[nn.Module]:
    """Takes a class, or a name such as ``"tanh"`` or ``"nn.Tanh"``."""
    if isinstance(value, type) and issubclass(value, nn.Module):
        return value
    name = str(value).rpartition(".")[2].lower()
    options.require_known("activation_fn", [name], ACTIVATIONS)
    return ACTIVATIONS[name]


def layer_sizes(name: str, value: object) -> list[int]:
    if not isinstance(value, list | tuple):
        raise ValueError(f"{name} must be a list of layer sizes such as [64, 64], not {value!r}.")
    return [options.integer(f"Each size in {name}", size, 1) for size in value]


class RunningStandardizer(nn.Module):
    """Standardises by the mean and variance of all that ``update`` has seen."""

    mean: th.Tensor
    variance: th.Tensor
    count: th.Tensor

    def __init__(self, shape: Sequence[int]):
        super().__init__()
        self.register_buffer("mean", th.zeros(tuple(shape)))
        self.register_buffer("variance", th.ones(tuple(shape)))
        self.register_buffer("count", th.zeros(()))

    def update(self, values: th.Tensor) -> None:
        mean = values.mean(dim=0)
        variance = (values - mean).square_().mean(dim=0)
        self.count += len(values)
        weight = len(values) / self.count
        shift = mean - self.mean
        self.mean += weight * shift
        self.variance.copy_((1 - weight) * (self.variance + weight * shift**2) + weight * variance)

    def forward(self, values: th.Tensor) -> th.Tensor:
        deviation = self.variance.sqrt() + RELATIVE_FLOOR * self.mean.abs() + ABSOLUTE_FLOOR
        return (values - self.mean).div_(deviation).clamp_(-10, 10)
