"""An SB3 replay buffer, whose environments interleave and whose Box actions are scaled to [−1, 1]."""

from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_adversarial.core.observations import as_batch, take
from sb3_adversarial.data.episodes import Episodes, join_episodes
from sb3_adversarial.data.loading.hints import Hints
from sb3_adversarial.data.steps import Steps


def matches(source: object) -> bool:
    return isinstance(source, ReplayBuffer)


def read(source: ReplayBuffer, hints: Hints) -> Episodes:
    # With optimize_memory_usage, the oldest row's observation has been overwritten by the newest one.
    count = source.size() - (source.full and source.optimize_memory_usage)
    times = np.arange(source.pos - count, source.pos) % source.buffer_size
    return join_episodes([_read_env(source, (times, env)) for env in range(source.n_envs)])


def _read_env(buffer: Any, cells: tuple[np.ndarray, int]) -> Episodes:
    space = buffer.action_space
    actions = as_batch(buffer.actions[cells], buffer.action_space)
    if isinstance(space, spaces.Box):
        actions = space.low + (actions + 1) / 2 * (space.high - space.low)
    next_observations = None if buffer.optimize_memory_usage else take(buffer.next_observations, cells)
    steps = Steps(
        as_batch(take(buffer.observations, cells), buffer.observation_space),
        actions,
        None if next_observations is None else as_batch(next_observations, buffer.observation_space),
        buffer.rewards[cells],
        timeouts=buffer.timeouts[cells] if buffer.handle_timeout_termination else None,
        dones=buffer.dones[cells],
    )
    return replace(steps.to_episodes(), notes=())
