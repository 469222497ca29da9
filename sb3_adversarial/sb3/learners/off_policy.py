"""Gives an off-policy model a relabelling view of its replay buffer, for one ``train()`` call at a time."""

import copy
import math
from collections.abc import Iterator
from contextlib import contextmanager

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer

from sb3_adversarial.sb3.checks.reward_audit import ReplayAudit
from sb3_adversarial.sb3.checks.support import require_storable_observations
from sb3_adversarial.sb3.chunk_buffer import ChunkBuffer
from sb3_adversarial.sb3.hooks.update import around_next_update
from sb3_adversarial.sb3.learners.base import Learner, Needs, UpdateTerm
from sb3_adversarial.sb3.learners.relabelled_buffer import RelabelledBuffer
from sb3_adversarial.sb3.learners.replay import ReplayReader
from sb3_adversarial.sb3.td3_policy import ImitationTD3Policy

#: Environment steps for each gradient step of a dynamics model.
_STEPS_PER_DYNAMICS_STEP = 5


class OffPolicyLearner(Learner):
    off_policy = True
    _reader: ReplayReader

    def __init__(self, model: BaseAlgorithm):
        super().__init__(model)
        if not isinstance(buffer := self.model.replay_buffer, ReplayBuffer):
            raise ValueError(f"{type(buffer).__name__} is not supported. Subclass SB3's ReplayBuffer.")
        require_storable_observations(model, self.coordinates)
        self._reader = ReplayReader(model, self.coordinates)
        self._reward_audit = ReplayAudit(model)
        self._rollout_start = model.num_timesteps

    def accept(self, needs: Needs) -> None:
        super().accept(needs)
        buffer = self.model.replay_buffer
        if needs.expert_batches and isinstance(buffer, ChunkBuffer):
            raise ValueError("expert_share adds single steps, and this model learns from chunks. Use cloning_weight.")
        if buffer.optimize_memory_usage and needs.next_obs:
            raise ValueError(
                "optimize_memory_usage=True overwrites the last observation of each episode, which this discriminator "
                "needs. Turn it off, or use GAIL with inputs=['obs', 'action'] and absorbing=False."
            )
        if not buffer.handle_timeout_termination and needs.terminations:
            raise ValueError(
                "With handle_timeout_termination=False (which optimize_memory_usage=True demands) the replay buffer "
                "cannot tell time-outs from terminations. Turn it on, or use GAIL with absorbing=False."
            )

    @property
    def will_update(self) -> bool:
        return bool(self.model.num_timesteps > self.model.learning_starts)

    def take_rollout(self) -> ReplayReader:
        return self._reader

    def start_rollout(self, previous: Learner | None) -> None:
        super().start_rollout(previous)
        self._rollout_start = self.model.num_timesteps
        self._reward_audit.between_updates()

    def relabel(self, terms: list[UpdateTerm]) -> None:
        self._reward_audit.between_updates()
        super().relabel(terms)
        if self.will_update:
            self._fit_dynamics()
            around_next_update(self.model, lambda: self._relabelled(terms))

    def _fit_dynamics(self) -> None:
        model = self.model
        if not isinstance(model.policy, ImitationTD3Policy) or model.policy.dynamics is None:
            return
        buffer = model.replay_buffer
        if isinstance(buffer, NStepReplayBuffer):
            buffer = copy.copy(buffer)
            buffer.n_steps = 1
        steps = math.ceil((model.num_timesteps - self._rollout_start) / _STEPS_PER_DYNAMICS_STEP)
        batch = buffer.sample(steps * model.batch_size, env=model.get_vec_normalize_env())
        model.policy.fit_dynamics(batch.observations, batch.actions, batch.next_observations, steps)

    @contextmanager
    def _relabelled(self, terms: list[UpdateTerm]) -> Iterator[None]:
        buffer = self.model.replay_buffer
        view = RelabelledBuffer(self._reader, terms, self._needs_next_obs)
        self._reward_audit.before_update()
        try:
            self.model.replay_buffer = view
            yield
        finally:
            self.model.replay_buffer = buffer
            self.after_update()
        self._reward_audit.after_update(view.was_sampled)
