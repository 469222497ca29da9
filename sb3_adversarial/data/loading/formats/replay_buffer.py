"""An SB3 replay buffer, whose environments interleave and whose Box actions are scaled to [−1, 1]."""

from dataclasses import replace

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_adversarial.core.observations import as_batch, take
from sb3_adversarial.data.episodes import Episodes, join_episodes
from sb3_adversarial.data.loading.cutting import cut
from sb3_adversarial.data.loading.hints import Hints
from sb3_adversarial.data.loading.log import Log


def matches(source: object) -> bool:
    return isinstance(source, ReplayBuffer)


def read(source: ReplayBuffer, hints: Hints) -> Episodes:
    # With optimize_memory_usage, the oldest row's observation has been overwritten by the newest one.
    count = source.size() - (source.full and source.optimize_memory_usage)
    times = np.arange(source.pos - count, source.pos) % source.buffer_size
    return join_episodes([_read_env(source, (times, env)) for env in range(source.n_envs)])


def _read_env(buffer: ReplayBuffer, cells: tuple[np.ndarray, int]) -> Episodes:
    space = buffer.action_space
    actions = as_batch(buffer.actions[cells], buffer.action_space)
    if isinstance(space, spaces.Box):
        actions = space.low + (actions + 1) / 2 * (space.high - space.low)
    columns = {"actions": actions, "rewards": buffer.rewards[cells], "dones": buffer.dones[cells]}
    for role in ("observations",) if buffer.optimize_memory_usage else ("observations", "next_observations"):
        columns[role] = as_batch(take(getattr(buffer, role), cells), buffer.observation_space)
    if buffer.handle_timeout_termination:
        columns["timeouts"] = buffer.timeouts[cells]
    return replace(cut(Log.of(columns).with_boolean_flags()), notes=())
