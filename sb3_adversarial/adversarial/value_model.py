"""What an action is worth: a dynamics model, and the value of the state that it predicts."""

from typing import TypedDict

import numpy as np
import torch as th
from stable_baselines3.common.torch_layers import create_mlp
from torch import nn
from torch.nn import functional as F

from sb3_adversarial.core.tensors import (
    Arrays,
    arrays_to_tensors,
    has_fused_adam,
    moments_to_arrays,
    restore_moments,
    tensors_to_arrays,
)
from sb3_adversarial.sb3.dynamics import DynamicsModel, call_frozen

_NET_ARCH = [128, 128]
_LEARNING_RATE = 1.5e-3
_LAMBDA = 0.7


class ValueModelData(TypedDict):
    sizes: list[int]  # Of a state, and of an action.
    weights: Arrays
    optimizer: dict[str, Arrays]  # Adam's moments, by the parameter's position.


class ValueModel(nn.Module):
    """It is small, so it stays on the CPU. The value of a state includes the reward for reaching it."""

    def __init__(self, state_size: int, action_size: int, initial_value: float = 0.0):
        super().__init__()
        self.sizes = (state_size, action_size)
        self.dynamics = DynamicsModel(state_size, action_size, _NET_ARCH)
        self.value = nn.Sequential(*create_mlp(state_size, 1, _NET_ARCH, post_linear_modules=[nn.LayerNorm]))
        nn.init.constant_(self.value[-1].get_parameter("bias"), initial_value)
        self._optimizer = th.optim.Adam(self.parameters(), _LEARNING_RATE, fused=has_fused_adam(th.device("cpu")))

    def forward(self, states: th.Tensor, actions: th.Tensor) -> th.Tensor:
        """Call ``fit`` first, which sets the units."""
        changes = self._change_unit * self.dynamics(states, self._standardized(actions))
        return call_frozen(self.value, states + changes)

    @th.no_grad()
    def values(self, states: th.Tensor) -> np.ndarray:
        return self.value(states).numpy().ravel()

    @th.enable_grad()
    def fit(
        self, states: th.Tensor, actions: th.Tensor, next_states: th.Tensor, returns: th.Tensor, steps: int
    ) -> None:
        """One pass over the rows, in ``steps`` batches."""
        deviation, self._action_mean = th.std_mean(actions, dim=0)
        self._action_unit = th.where(deviation > 0, deviation, 1)
        self._change_unit = self.dynamics.fit(states, self._standardized(actions), next_states, steps, self._optimizer)
        for inputs, targets in zip(next_states.chunk(steps), returns.chunk(steps), strict=True):
            self._optimizer.zero_grad()
            F.mse_loss(self.value(inputs).ravel(), targets).backward()
            self._optimizer.step()

    def to_data(self) -> ValueModelData:
        weights = tensors_to_arrays(self.state_dict())
        return {"sizes": list(self.sizes), "weights": weights, "optimizer": moments_to_arrays(self._optimizer)}

    @classmethod
    def from_data(cls, data: ValueModelData) -> "ValueModel":
        with th.random.fork_rng(devices=[]):
            model = cls(*data["sizes"])
        model.load_state_dict(arrays_to_tensors(data["weights"]))
        restore_moments(model._optimizer, data["optimizer"])
        return model

    def _standardized(self, actions: th.Tensor) -> th.Tensor:
        return (actions - self._action_mean) / self._action_unit


def lambda_returns(
    rewards: np.ndarray, values: np.ndarray, terminated: np.ndarray, episode_ids: np.ndarray, gamma: float
) -> np.ndarray:
    """TD(λ) targets for rows in the order of time, whose episodes may be interleaved.

    :param values: The present estimates of those returns. Where an episode is cut short, its last one is bootstrapped.
    """
    returns = []
    following: dict[int, float] = {}
    for reward, value, has_terminated, episode in zip(
        *(column[::-1].tolist() for column in (rewards, values, terminated, episode_ids)), strict=True
    ):
        returns.append(reward + gamma * following.get(episode, 0 if has_terminated else value))
        following[episode] = (1 - _LAMBDA) * value + _LAMBDA * returns[-1]
    return np.array(returns[::-1], np.float32)
