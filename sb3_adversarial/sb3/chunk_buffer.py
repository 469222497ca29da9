"""Replay buffers that store single steps, and sample chunks of them. Saved buffers name these classes."""

from typing import Any

import numpy as np
from stable_baselines3.common.buffers import DictReplayBuffer, ReplayBuffer
from stable_baselines3.common.type_aliases import ReplayBufferSamples

from sb3_adversarial.core.observations import Obs, as_batch, map_obs, rows_equal, take


class ChunkBuffer(ReplayBuffer):
    """A sample is as ``NStepReplayBuffer``'s, but has the actions of all its steps: ``(n, n_steps, action size)``.

    A chunk may start at any step. Where its episode ends sooner, the last action is repeated.
    """

    def __init__(self, *args: Any, n_steps: int, gamma: float, **kwargs: Any):
        super().__init__(*args, **kwargs)
        self.n_steps = n_steps
        self.gamma = gamma

    def add(self, obs: Obs, *args: Any, **kwargs: Any) -> None:
        super().add(obs, *args, **kwargs)  # type: ignore[arg-type]
        if self.size() > 1:
            # A new learn() resets the environment with no word to the buffer, and no chunk may span that.
            before = self.pos - 2
            pair = take(self.next_observations, before), take(self.observations, self.pos - 1)
            is_cut = ~rows_equal(*pair) & (self.dones[before] == 0)
            self.dones[before, is_cut] = self.timeouts[before, is_cut] = 1

    def sample(self, batch_size: int, env: Any = None) -> Any:
        ages = np.random.randint(self.size(), size=(batch_size, 1))
        envs = np.random.randint(self.n_envs, size=(batch_size, 1))
        offsets = np.arange(self.n_steps)
        times = (self.pos - 1 - ages + offsets) % self.buffer_size
        is_last = (self.dones[times, envs] != 0) | (offsets == np.minimum(ages, self.n_steps - 1))
        last = is_last.argmax(axis=1)[:, None]
        times = np.take_along_axis(times, np.minimum(offsets, last), axis=1)
        first_cells = times[:, 0], envs[:, 0]
        last_cells = times[:, -1], envs[:, 0]
        rewards = self.rewards[times, envs] * self.gamma**offsets * (offsets <= last)
        columns = (
            as_batch(take(self.observations, first_cells), self.observation_space),
            self.actions[times, envs],
            as_batch(take(self.next_observations, last_cells), self.observation_space),
            (self.dones[last_cells] * (1 - self.timeouts[last_cells]))[:, None],
            rewards.sum(axis=1, keepdims=True, dtype=np.float32),
            (self.gamma ** (last + 1)).astype(np.float32),
        )
        return ReplayBufferSamples(*(map_obs(self.to_torch, column) for column in columns))


class DictChunkBuffer(ChunkBuffer, DictReplayBuffer):
    """The same for Dict observations."""
