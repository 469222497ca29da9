"""The policy class of the ``chunked`` preset. Saved models name it, so it must not move."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, create_mlp
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from torch import nn

from sb3_adversarial.core import options
from sb3_adversarial.core.action_range import Ends, RangedActions
from sb3_adversarial.core.observations import Obs, leaves, n_rows, take
from sb3_adversarial.sb3.td3_networks import Standardizer, Statistics

#: For each action, the key and the flat column of the observation that it is a target for, or ``None``.
Positions = Sequence[tuple[str, int] | None]
_FLOW_STEPS = 6
_NOISE_SETS = 61
_EXPLORING_SHARE = 4


class Flow(nn.Module):
    """Carries Gaussian noise to a chunk along straight lines (flow matching; Lipman et al., 2023)."""

    optimizer: th.optim.Optimizer

    def __init__(self, n_features: int, size: int, net_arch: list[int]):
        super().__init__()
        self.velocity = nn.Sequential(*create_mlp(n_features + size + 1, size, net_arch))

    def forward(self, features: th.Tensor, noise: th.Tensor) -> th.Tensor:
        chunks = noise
        for step in range(_FLOW_STEPS):
            time = th.full_like(chunks[..., :1], step / _FLOW_STEPS)
            chunks = chunks + self.velocity(th.cat([features, chunks, time], dim=-1)) / _FLOW_STEPS
        return chunks

    def loss(self, features: th.Tensor, chunks: th.Tensor) -> th.Tensor:
        noise = th.randn_like(chunks)
        time = th.rand_like(chunks[:, :1])
        velocity = self.velocity(th.cat([features, noise.lerp(chunks, time), time], dim=1))
        return (velocity - (chunks - noise)).square().mean()


def _value_network(n_inputs: int, net_arch: list[int]) -> nn.Sequential:
    """It starts at 0 everywhere, and so with no preference."""
    network = nn.Sequential(*create_mlp(n_inputs, 1, net_arch, post_linear_modules=[nn.LayerNorm]))
    for parameter in network[-1].parameters():
        nn.init.zeros_(parameter)
    return network


class ChunkedPolicy(RangedActions, BasePolicy):
    """Proposes chunks of actions from raw observations, and plays the one that its critic values most.

    Inside, a chunk is flat, and counts ``action_unit`` from ``action_mean`` plus the present position.

    :param statistics: Those of the observations' vector parts.
    :param action_range: The flat lower and upper ends of the actions that it takes. By default the space's.
    :param chunk_length: How many actions it plays before it looks again.
    :param n_proposals: How many chunks the critic comes to choose from; at most a quarter of that when it samples.
    :param net_arch: The flow's hidden layers. The critics have the first two.
    """

    noise: th.Tensor
    #: How many proposals the critic is trusted with so far. A clone plays its first.
    n_trusted: th.Tensor

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Box,
        lr_schedule: Schedule,
        *,
        statistics: Statistics | None = None,
        positions: Positions = (),
        action_mean: Sequence[float] = (0.0,),
        action_unit: Sequence[float] = (1.0,),
        action_range: Ends | None = None,
        chunk_length: int = 8,
        n_proposals: int = 32,
        net_arch: Sequence[int] = (256, 256, 256),
        **kwargs: Any,
    ):
        own = ("statistics", "positions", "action_mean", "action_unit", "action_range", "chunk_length", "n_proposals")
        arguments = locals()
        super().__init__(observation_space, action_space, squash_output=True, **kwargs)
        self._options = {name: arguments[name] for name in (*own, "net_arch")} | kwargs
        self.chunk_length = options.integer("chunk_length", chunk_length, 1)
        self.n_proposals = options.integer("n_proposals", n_proposals, 1)
        self._positions = positions
        self._use_range(action_space, action_range)
        self._mean, self._unit = (np.broadcast_to(x, self._low.size).tolist() for x in (action_mean, action_unit))
        size = self.chunk_length * self._low.size
        self.standardizer = Standardizer(observation_space, statistics or {})
        self.features_extractor = self.make_features_extractor()
        n_features = self.features_extractor.features_dim
        self.actor = Flow(n_features, size, list(net_arch))
        self.critic = _value_network(n_features + size, list(net_arch[:2]))
        self.value_net = _value_network(n_features, list(net_arch[:2]))
        # Deterministic play takes these in turn. With the same noise every time, one pause would last for ever.
        self.register_buffer("noise", th.randn(_NOISE_SETS, self.n_proposals, size))
        self.register_buffer("n_trusted", th.tensor(1))
        critics = [*self.critic.parameters(), *self.value_net.parameters()]
        adam = {"lr": lr_schedule(1), **self.optimizer_kwargs}
        self.optimizer = self.optimizer_class(critics, **adam)
        self.actor.optimizer = self.optimizer_class(self.actor.parameters(), **adam)

    def make_features_extractor(self) -> BaseFeaturesExtractor:
        """A Dict's keys are sorted, so that a clone's weights fit an environment that lists them in any order."""
        space = self.observation_space
        space = spaces.Dict(sorted(space.items())) if isinstance(space, spaces.Dict) else space
        return self.features_extractor_class(space, **self.features_extractor_kwargs)

    def features(self, obs: PyTorchObs, noise: float = 0.0) -> th.Tensor:
        return self.extract_features(self.standardizer.standardize(obs, noise), self.features_extractor)

    def encode(self, obs: PyTorchObs, actions: th.Tensor) -> th.Tensor:
        """From ``(n, chunk_length, action size)`` in the environment's units to the networks' form."""
        return ((actions - self._origin(obs, actions)) / actions.new_tensor(self._unit)).flatten(1)

    def plan(self, obs: PyTorchObs, episode_step: th.Tensor | None) -> th.Tensor:
        """The next actions, as ``(n, chunk_length, *action shape)`` in the environment's units.

        :param episode_step: Selects the noise, for deterministic play. With ``None`` it is drawn afresh.
        """
        features = self.features(obs)[:, None]
        count = int(self.n_trusted)
        if episode_step is None:
            count = min(count, max(self.n_proposals // _EXPLORING_SHARE, 1))
            noise = th.randn(len(features), count, self.noise.shape[2], device=self.device)
        else:
            noise = self.noise[:, :count][episode_step % _NOISE_SETS] + th.zeros_like(features[..., :1])
        features = features.expand(-1, noise.shape[1], -1)
        proposals = self.actor(features, noise)
        best = self.critic(th.cat([features, proposals], dim=-1)).argmax(dim=1, keepdim=True)
        chosen = proposals.gather(1, best.expand(-1, 1, proposals.shape[2]))
        chosen = chosen.reshape(-1, self.chunk_length, self._low.size)
        actions = chosen * chosen.new_tensor(self._unit) + self._origin(obs, chosen)
        actions = actions.reshape(-1, self.chunk_length, *self._low.shape)
        return actions.maximum(actions.new_tensor(self._low)).minimum(actions.new_tensor(self._high))

    def predict(
        self,
        observation: Obs,
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
        """One action. Pass ``state`` back in: it holds the chunk and the episode's step. Without it, it plans anew."""
        self.set_training_mode(False)
        obs, is_batch = self.obs_to_tensor(observation)
        count = n_rows(obs)
        if state is None:
            state = np.zeros((count, self.chunk_length, *self._low.shape), self._low.dtype), np.zeros(count, np.int64)
        chunks = state[0].copy()
        steps = state[1] if episode_start is None else np.where(episode_start, 0, state[1])
        if len(due := np.flatnonzero(steps % self.chunk_length == 0)):
            episode_step = th.as_tensor(steps[due], device=self.device) if deterministic else None
            with th.no_grad():
                chunks[due] = self.plan(take(obs, due), episode_step).cpu().numpy()
        actions = chunks[np.arange(count), steps % self.chunk_length].clip(self._low, self._high)
        return actions if is_batch else actions[0], (chunks, steps + 1)

    def _predict(self, observation: PyTorchObs, deterministic: bool = False) -> th.Tensor:
        raise ValueError("A chunked policy plans several actions at a time. Call predict() or plan().")

    def _origin(self, obs: PyTorchObs, like: th.Tensor) -> th.Tensor:
        if not any(self._positions):
            return like.new_tensor(self._mean)
        parts = leaves(obs)
        zero = th.zeros_like(like[:, 0, 0])
        columns = [parts[at[0]].reshape(like.shape[0], -1)[:, at[1]].float() if at else zero for at in self._positions]
        return th.stack(columns, dim=1)[:, None] + like.new_tensor(self._mean)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | self._options | {"lr_schedule": self._dummy_schedule}

    def set_training_mode(self, mode: bool) -> None:
        if self.training != mode:  # It is called at every step, and a walk over the modules is slow.
            super().set_training_mode(mode)
