"""Penalties that keep a discriminator from overfitting."""

import torch as th
from torch import nn

from sb3_adversarial.discriminators.inputs import Inputs


def squared_gradients(output: th.Tensor, inputs: Inputs) -> th.Tensor:
    """``‖∂output / ∂inputs‖²`` of each row, through the features extractor too."""
    gradients = th.autograd.grad(output.sum(), inputs.tensors(), create_graph=True, materialize_grads=True)
    return th.cat([gradient.flatten(1) for gradient in gradients], dim=1).square().sum(dim=1)


def input_sparsity(first_layer: nn.Module) -> th.Tensor:
    """Group lasso: the sum over inputs of the length of each one's outgoing weights. For a linear map, the L1 norm."""
    return th.linalg.vector_norm(first_layer.weight, dim=0).sum()


def add_spectral_norm(module: nn.Module) -> None:
    for layer in list(module.modules()):
        if isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d) and "weight" in dict(
            layer.named_parameters()
        ):
            nn.utils.parametrizations.spectral_norm(layer)
