"""An optimiser that fits a small network in a few thousand steps."""

import torch as th
from torch import nn
from torch.nn import functional as F

from sb3_adversarial.core.tensors import denormals_flushed, has_fused_adam

_MUON_RATE = 3.0
_LARGE_RATE = 0.1
# Above this, orthogonalising a matrix takes longer than the rest of the step, and Adam needs a lower rate.
_WIDEST = 256


class QuickFit:
    """AdamW on the parameters of ``module`` that have a gradient when it is made.

    :param with_muon: Use Muon (Jordan et al., 2024) for small hidden layers. torch's own is too new to require.
    """

    def __init__(self, module: nn.Module, with_muon: bool):
        self.parameters = [parameter for parameter in module.parameters() if parameter.grad is not None]
        weights = [
            layer.weight for layer in module.modules() if type(layer) is nn.Linear and layer.weight.grad is not None
        ]
        small = [weight for weight in weights if _is_small(weight)]
        self._momenta = {weight: th.zeros_like(weight) for weight in small if with_muon and weight is not weights[-1]}
        self._decay = 0.05 if with_muon else 0.1
        rest = [parameter for parameter in self.parameters if parameter not in self._momenta]
        # Convolutions do not stand so high a rate, and nor does what follows them.
        is_mlp = all(parameter.ndim <= 2 for parameter in self.parameters)
        quick = {parameter for parameter in rest if _is_small(parameter)} if is_mlp else set(weights[-1:])
        groups = [{"params": [p for p in rest if (p in quick) == is_quick]} for is_quick in (True, False)]
        self._adam = th.optim.AdamW(groups, weight_decay=self._decay, fused=has_fused_adam(rest[0].device))

    @th.no_grad()
    @denormals_flushed()
    def step(self, learning_rate: float) -> None:
        """Uses up the gradients."""
        for group, share in zip(self._adam.param_groups, (1, _LARGE_RATE), strict=True):
            group["lr"] = share * learning_rate
        self._adam.step()
        rate = _MUON_RATE * learning_rate
        for weight, momentum in self._momenta.items():
            assert weight.grad is not None
            direction = _orthogonalized(weight.grad.lerp(momentum.lerp_(weight.grad, 0.1), 0.9))
            aspect = max(1, weight.shape[0] / weight.shape[1]) ** 0.5
            weight.mul_(1 - rate * self._decay).sub_(direction, alpha=rate * aspect)
        for parameter in self.parameters:
            parameter.grad = None


def _is_small(parameter: th.Tensor) -> bool:
    return parameter.ndim < 2 or (max(parameter.shape) <= 2 * _WIDEST and min(parameter.shape) <= _WIDEST)


def _orthogonalized(matrix: th.Tensor) -> th.Tensor:
    """Newton-Schulz steps, which bring every singular value near 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalized(matrix.T).T
    matrix = F.hardshrink(matrix / (matrix.norm() + 1e-9), 1e-8)  # Torch's other threads do not flush denormals.
    for _ in range(4):
        gram = matrix @ matrix.T
        matrix = th.addmm(matrix, th.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445)
    return matrix
