"""Tensors on their way to and from files, and torch's random stream."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar

import numpy as np
import torch as th

Arrays = dict[str, np.ndarray]
ArrayOrTensor = TypeVar("ArrayOrTensor", np.ndarray, th.Tensor)


@contextmanager
def own_torch_random(rng: np.random.Generator, device: th.device) -> Iterator[None]:
    """Seed torch from ``rng`` for a while, and leave the model's random stream where it was."""
    seed = int(rng.integers(2**62))
    on_cuda = device.type == "cuda"
    with th.random.fork_rng(devices=[device] if on_cuda else []):
        th.default_generator.manual_seed(seed)
        if on_cuda:
            with th.cuda.device(device):
                th.cuda.manual_seed(seed)
        yield


@contextmanager
def denormals_flushed() -> Iterator[None]:
    """The momentum of a dead unit decays into denormal numbers, which are very slow on Intel's processors."""
    was_flushing = (th.tensor(1e-30) * 1e-10).item() == 0
    th.set_flush_denormal(True)
    try:
        yield
    finally:
        th.set_flush_denormal(was_flushing)


def has_fused_adam(device: th.device) -> bool:
    return device.type == "cuda" or (device.type == "cpu" and th.__version__ >= "2.4")


def as_tensor(values: np.ndarray | th.Tensor, dtype: str) -> th.Tensor:
    """With no copy where none is needed. A tensor is only cast, so that code which calls this can be traced.

    :param dtype: A name that NumPy and torch share, such as "float32".
    """
    if isinstance(values, th.Tensor):
        return values.to(getattr(th, dtype))
    return th.from_numpy(np.require(values, dtype, ["C", "W"]))


def tensors_to_arrays(tensors: Mapping[str, th.Tensor]) -> Arrays:
    return {name: tensor.detach().cpu().numpy().copy() for name, tensor in tensors.items()}


def arrays_to_tensors(arrays: Arrays) -> dict[str, th.Tensor]:
    return {name: th.tensor(array) for name, array in arrays.items()}


def moments_to_arrays(optimizer: th.optim.Optimizer) -> dict[str, Arrays]:
    """By the parameter's position."""
    return {str(index): tensors_to_arrays(tensors) for index, tensors in optimizer.state_dict()["state"].items()}


def restore_moments(optimizer: th.optim.Optimizer, saved: Mapping[str, Arrays]) -> None:
    moments = {int(index): arrays_to_tensors(arrays) for index, arrays in saved.items()}
    optimizer.load_state_dict({**optimizer.state_dict(), "state": moments})
