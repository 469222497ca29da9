"""A stand-in for a replay buffer whose batches carry learned rewards. The buffer itself is never written to."""

import copy
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer

from sb3_adversarial.core.observations import leaves, map_obs, put, take
from sb3_adversarial.core.transitions import Transitions
from sb3_adversarial.sb3.chunk_buffer import ChunkBuffer
from sb3_adversarial.sb3.learners.base import UpdateTerm, total_reward
from sb3_adversarial.sb3.learners.replay import ReplayReader

# Few enough to stay in the processor's cache.
_VALUES_AT_ONCE = 2**18


class _OnDemand:
    def __init__(self, function: Callable[[Any], np.ndarray]):
        self._function = function

    def __getitem__(self, cells: Any) -> np.ndarray:
        return self._function(cells)


def _sample_raw(buffer: Any, batch_size: int) -> Any:
    """On the CPU: raw observations may be float64, which Apple's MPS does not have."""
    device = buffer.device
    buffer.device = th.device("cpu")
    try:
        return buffer.sample(batch_size, env=None)
    finally:
        buffer.device = device


class RelabelledBuffer:
    """Samples raw, relabels, then normalises. So VecNormalize's reward statistics never touch a learned reward."""

    def __init__(self, reader: ReplayReader, terms: list[UpdateTerm], with_next_obs: bool):
        self._buffer = reader.model.replay_buffer
        self._reader = reader
        self._terms = terms
        self._with_next_obs = with_next_obs
        self.was_sampled = False
        self._batches_to_come = reader.model.gradient_steps
        self._ready: list[Any] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._buffer, name)

    def sample(self, batch_size: int, env: Any = None) -> Any:
        """Several batches are relabelled at once, which costs little more than one."""
        if not self._ready or len(self._ready[-1].rewards) != batch_size:
            count = self._batches_at_once(batch_size)
            samples = self._sample(count * batch_size, env)
            rows = [slice(index * batch_size, (index + 1) * batch_size) for index in range(count)]
            self._ready = (
                [samples._make(take(column, part) for column in samples) for part in rows] if count > 1 else [samples]
            )
        self._batches_to_come -= 1
        return self._ready.pop()

    def _batches_at_once(self, batch_size: int) -> int:
        # The draws of other buffers may depend on the updates in between, as prioritised replay's do.
        if type(self._buffer) not in (ReplayBuffer, DictReplayBuffer, NStepReplayBuffer):
            return 1
        row_size = sum(math.prod(part.shape) for part in leaves(self._buffer.observation_space).values())
        return max(min(self._batches_to_come, _VALUES_AT_ONCE // (row_size * batch_size)), 1)

    def _sample(self, batch_size: int, env: Any) -> Any:
        is_n_step = isinstance(self._buffer, NStepReplayBuffer | ChunkBuffer)
        samples = _sample_raw(self._n_step_view(env) if is_n_step else self._buffer, batch_size)
        self.was_sampled = True
        names = ("observations", "actions", "next_observations", "dones", "rewards", "discounts")
        batch = {name: map_obs(lambda tensor: tensor.cpu().numpy(), getattr(samples, name)) for name in names}
        if not is_n_step:
            next_obs = batch["next_observations"] if self._with_next_obs else None
            transitions = self._reader.raw(batch["observations"], batch["actions"], next_obs, batch["dones"])
            batch["rewards"] = self._rewards(transitions, batch["rewards"], env).reshape(-1, 1)
        self._mix_in_experts(batch, batch_size, env)
        for name in ("observations", "next_observations"):
            batch[name] = self._buffer._normalize_obs(batch[name], env)
        return samples._replace(**{name: map_obs(self._buffer.to_torch, values) for name, values in batch.items()})

    def _rewards(self, transitions: Transitions, env_rewards: Any, env: Any) -> np.ndarray:
        learned = [term.batch_rewards(transitions) for term in self._terms]
        total = total_reward(learned, self._terms, lambda: self._buffer._normalize_reward(env_rewards, env).ravel())
        return total.astype(np.float32)

    def _n_step_view(self, env: Any) -> Any:
        """Its samples are sums over several steps, so each step must be relabelled before SB3 adds them up."""

        def rewards(cells: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
            times, envs = np.broadcast_arrays(*cells)
            # SB3 also asks for rows not yet written, and masks them afterwards.
            written = times < self._buffer.size()
            cells = (times[written], envs[written])
            result = np.zeros(times.shape, np.float32)
            transitions = self._reader.at(*cells, self._with_next_obs)
            result[written] = self._rewards(transitions, self._buffer.rewards[cells], env)
            return result

        view = copy.copy(self._buffer)
        view.rewards = _OnDemand(rewards)
        return view

    def _mix_in_experts(self, batch: dict[str, Any], batch_size: int, env: Any) -> None:
        model = self._reader.model
        transpose = self._reader.coordinates.transpose
        chosen = [expert for term in self._terms if (expert := term.expert_rows(batch_size)) is not None]
        total = sum(map(len, chosen))
        excess = max(total / batch_size, 1)
        start = 0
        for expert in chosen:
            expert = expert.take(slice(int(len(expert) / excess)))
            if not len(expert):
                continue
            actions = expert.actions
            if isinstance(model.action_space, spaces.Box):
                actions = model.policy.scale_action(actions).clip(-1, 1)
            columns = {
                "observations": transpose(expert.obs),
                "actions": actions,
                "next_observations": transpose(expert.next_obs),
                "dones": expert.terminated,
                "rewards": self._rewards(expert, expert.rewards, env),
                "discounts": np.full(len(expert), model.gamma),
            }
            # Spread out, because HER puts its real samples first and its virtual ones last.
            rows = np.arange(start, start + len(expert)) * batch_size // min(total, batch_size)
            for name, values in columns.items():
                if batch[name] is not None:
                    put(
                        batch[name],
                        rows,
                        map_obs(lambda old, new: new.reshape(-1, *old.shape[1:]), batch[name], values),
                    )
            start += len(expert)
