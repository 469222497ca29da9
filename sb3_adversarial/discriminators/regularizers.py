"""Penalties that keep a discriminator from winning on detail."""

from typing import Any

import torch as th


def gradient_penalty(output: th.Tensor, inputs: list[th.Tensor], rows: slice) -> th.Tensor:
    """``mean ‖∂output / ∂inputs‖²`` over ``rows``. ``output`` is ``(n,)`` and each input ``(n, size)``."""
    gradients = th.autograd.grad(output.sum(), inputs, create_graph=True, allow_unused=True)
    return th.cat([gradient[rows] for gradient in gradients if gradient is not None], dim=1).square().sum(dim=1).mean()


def input_sparsity(first_layer: Any) -> th.Tensor:
    """Group lasso: the sum over inputs of the length of each one's outgoing weights. For a linear map, the L1 norm."""
    return first_layer.weight.norm(dim=0).sum()
