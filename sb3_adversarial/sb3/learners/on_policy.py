"""Records an on-policy rollout's true transitions, and rewrites its rewards, advantages and returns."""

from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.utils import obs_as_tensor

from sb3_adversarial.core.observations import Nested, Obs, TensorObs, as_batch, map_obs, put, stack, take
from sb3_adversarial.core.transitions import Transitions
from sb3_adversarial.sb3.checks.reward_audit import rollout_audit
from sb3_adversarial.sb3.checks.support import require_torch_policy
from sb3_adversarial.sb3.hooks.update import around_next_update
from sb3_adversarial.sb3.learners.advantages import recompute_advantages
from sb3_adversarial.sb3.learners.base import Learner, Needs, Rollout, UpdateTerm, total_reward


class OnPolicyLearner(Learner):
    off_policy = False

    def __init__(self, model: BaseAlgorithm):
        super().__init__(model)
        require_torch_policy(model, "An on-policy learner", "Use SB3's own, or one of SBX's off-policy algorithms.")
        self._is_audited = False
        self._raw_obs: Nested = None
        self._raw_obs_of = None

    def accept(self, needs: Needs) -> None:
        super().accept(needs)
        if needs.expert_batches:
            raise ValueError(
                f"expert_share puts demonstrations into replay batches, and {type(self.model).__name__} has none. "
                "Remove it, or use an off-policy learner such as SAC."
            )

    def start_rollout(self, previous: Learner | None) -> None:
        super().start_rollout(previous)
        last_obs = self.model._last_obs
        if self._raw_obs is None:
            # A learn() that a callback stopped leaves the model's observation a step behind the environment.
            if isinstance(previous, OnPolicyLearner) and previous._raw_obs_of is last_obs:
                self._raw_obs = previous._raw_obs
            else:
                self._raw_obs = self.coordinates.current(last_obs)
        self._observations = [self._raw_obs]
        self._actions: list[np.ndarray] = []
        self._env_rewards: list[np.ndarray] = []
        self._ends: list[tuple[int, int, Obs | None, bool, float]] = []
        self._rollout: Transitions | None = None

    def record_step(self, step: dict[str, Any]) -> None:
        super().record_step(step)
        dones = step["dones"]
        if True in dones.tolist():  # Runs at every step, and on a few values is several times quicker than any().
            for index in np.flatnonzero(dones):
                self._record_end(int(index), step)
        self._raw_obs = self.coordinates.after_step(step["new_obs"], self._raw_obs, dones)
        self._raw_obs_of = self.model._last_obs
        self._observations.append(self._raw_obs)
        self._actions.append(step.get("clipped_actions", step["actions"]).copy())
        self._env_rewards.append(step["rewards"].copy())

    def take_rollout(self) -> Rollout:
        if self._rollout is None:
            self._rollout = self._assemble()
        return Rollout(self._rollout, self.model.rollout_buffer.episode_starts)

    def _record_end(self, index: int, step: dict[str, Any]) -> None:
        info = step["infos"][index]
        timed_out = bool(info.get("TimeLimit.truncated", False))
        seen = info.get("terminal_observation")
        final = None
        bootstrap = 0.0
        if self._needs_next_obs and self.audit.is_usable(seen):
            final = self.coordinates.terminal(seen, self._raw_obs, index)
        if seen is not None and timed_out:
            # SB3 adds this to the reward that we are about to replace. Computed as SB3 does, it is the same to the bit.
            states = (
                [part[:, index : index + 1].contiguous() for part in step["lstm_states"].vf]
                if "lstm_states" in step
                else None
            )
            value = self._values(self.model.policy.obs_to_tensor(seen)[0], states, np.zeros(1))
            bootstrap = float(self.model.gamma * value)
        self._ends.append((len(self._actions), index, final, not timed_out, bootstrap))

    def _assemble(self) -> Transitions:
        buffer = self.model.rollout_buffer
        n_envs = self.model.n_envs
        observations = as_batch(stack(self._observations), self.coordinates.observation_space)
        next_obs = map_obs(np.copy, take(observations, slice(n_envs, None))) if self._needs_next_obs else None
        terminated = np.zeros(len(self._actions) * n_envs, bool)
        for time, index, final, has_terminated, _ in self._ends:
            row = time * n_envs + index
            terminated[row] = has_terminated
            if next_obs is not None:
                put(next_obs, [row], take(observations, [row]) if final is None else final)
        masks = getattr(buffer, "action_masks", None)
        return Transitions(
            obs=take(observations, slice(-n_envs)),
            actions=as_batch(np.array(self._actions), self.model.action_space),
            next_obs=next_obs,
            terminated=terminated,
            action_masks=None if masks is None else masks.reshape(len(terminated), -1).astype(bool),
            episode_steps=self.coordinates.episode_steps(buffer.observations),
        )

    def relabel(self, terms: list[UpdateTerm]) -> None:
        super().relabel(terms)
        model = self.model
        buffer = self.model.rollout_buffer
        learned = [term.rollout_rewards for term in terms]
        rewards = total_reward(learned, terms, lambda: np.ravel(self._env_rewards)).reshape(buffer.rewards.shape)
        for time, index, _, _, bootstrap in self._ends:
            rewards[time, index] += bootstrap
        replaced = buffer.rewards.copy()
        buffer.rewards[:] = rewards
        # locals["values"] is stale in MaskablePPO and RecurrentPPO.
        states = model._last_lstm_states.vf if self.actor.is_recurrent else None
        last_values = self._values(obs_as_tensor(model._last_obs, model.device), states, model._last_episode_starts)
        recompute_advantages(buffer, last_values, model._last_episode_starts)
        if not self._is_audited:
            self._is_audited = True
            written = (buffer.rewards.copy(), buffer.advantages.copy())
            around_next_update(model, lambda: rollout_audit(model, replaced, written))

    @th.no_grad()
    def _values(self, obs: TensorObs, lstm_states: Any, episode_starts: np.ndarray) -> th.Tensor:
        if lstm_states is None:
            return self.model.policy.predict_values(obs)
        starts = th.tensor(episode_starts, dtype=th.float32, device=self.model.device)
        return self.model.policy.predict_values(obs, tuple(lstm_states), starts)
