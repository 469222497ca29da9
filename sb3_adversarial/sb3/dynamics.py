"""A learned model of what an action does, whose prediction a critic reads."""

import torch as th
from stable_baselines3.common.torch_layers import create_mlp
from torch import nn
from torch.nn import functional as F


def call_frozen(network: nn.Module, values: th.Tensor) -> th.Tensor:
    """Runs an MLP so that gradients reach its inputs, and none are computed for its weights."""
    for layer in network.children():
        if isinstance(layer, nn.Linear):
            values = F.linear(values, layer.weight.detach(), layer.bias.detach())
        else:
            values = layer(values)
    return values


class DynamicsModel(nn.Module):
    """Predicts how an action changes each column of a state.

    The actor follows the critic's slope in the action. From one noisy return a step, that slope is learned slowly,
    while the next state shows the action's effect at once. TD7 (Fujimoto et al., 2023) has a similar input.
    """

    def __init__(self, state_size: int, action_size: int, net_arch: list[int]):
        super().__init__()
        self.network = nn.Sequential(*create_mlp(state_size + action_size, state_size, net_arch, nn.SiLU))

    def forward(self, states: th.Tensor, actions: th.Tensor) -> th.Tensor:
        """In deviations of each column's change. The critic's loss does not train it."""
        return call_frozen(self.network, th.cat([states, actions], dim=1))

    def fit(
        self, states: th.Tensor, actions: th.Tensor, next_states: th.Tensor, steps: int, optimizer: th.optim.Optimizer
    ) -> th.Tensor:
        """One pass over the rows, in ``steps`` batches. Returns the deviations in which it now predicts."""
        changes = next_states - states
        deviations = changes.std(dim=0) + 1e-3
        changes = changes / deviations
        for inputs, targets in zip(th.cat([states, actions], dim=1).chunk(steps), changes.chunk(steps), strict=True):
            optimizer.zero_grad()
            F.smooth_l1_loss(self.network(inputs), targets, beta=0.1).backward()
            optimizer.step()
        optimizer.zero_grad()
        return deviations
