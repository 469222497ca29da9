"""Tensors on their way to and from files, and torch's random stream."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import torch as th

Arrays = dict[str, np.ndarray]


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
    """The momentum of a dead unit decays into denormal numbers, on which Intel's processors crawl."""
    was_flushing = (th.tensor(1e-30) * 1e-10).item() == 0
    th.set_flush_denormal(True)
    try:
        yield
    finally:
        th.set_flush_denormal(was_flushing)


def has_fused_adam(device: th.device) -> bool:
    return device.type == "cuda" or (device.type == "cpu" and th.__version__ >= "2.4")


def tensors_to_arrays(tensors: Mapping[str, th.Tensor]) -> Arrays:
    return {name: tensor.detach().cpu().numpy().copy() for name, tensor in tensors.items()}


def arrays_to_tensors(arrays: Arrays) -> dict[str, th.Tensor]:
    return {name: th.tensor(array) for name, array in arrays.items()}
