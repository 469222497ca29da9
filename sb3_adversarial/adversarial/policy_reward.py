"""The reward that one callback gives the policy: the discriminator's, and the terms that stand beside it."""

from functools import cached_property

import numpy as np
import torch as th

from sb3_adversarial.adversarial.sampler import TransitionSampler
from sb3_adversarial.adversarial.settings import Settings
from sb3_adversarial.adversarial.state import Adversary
from sb3_adversarial.core import options
from sb3_adversarial.core.observations import Obs, at_most, take
from sb3_adversarial.core.state_features import StateFeatures
from sb3_adversarial.core.transitions import Transitions, TransitionSource
from sb3_adversarial.discriminators.absorbing import termination_reward
from sb3_adversarial.rewards.goal import GoalReward
from sb3_adversarial.rewards.neighbors import MOST_STATES, NearestNeighbors


class PolicyReward:
    """docs/architecture.md has its equations."""

    def __init__(self, settings: Settings, adversary: Adversary, sampler: TransitionSampler):
        self._settings = settings
        self._adversary = adversary
        self._sampler = sampler
        self._discriminator = adversary.trainer.discriminator
        rows = sampler.expert_rows
        self._states = self._neighbors(rows) if settings.neighbor_weight else None
        episodes = sampler.expert.episodes
        endings = np.flatnonzero(episodes.at_last_steps(episodes.terminated))
        self._endings = self._neighbors(endings) if settings.ending_weight and len(endings) else None
        self._goal = self._goal_reward() if settings.goal_weight else None

    @property
    def scale(self) -> float:
        return self._adversary.trainer.reward_scale if self._settings.normalize_reward else 1.0

    @th.no_grad()
    def __call__(self, source: TransitionSource, rows: np.ndarray, progress_remaining: float) -> np.ndarray:
        settings = self._settings
        discriminator = self._discriminator
        steps = self._sampler.read(source, rows, discriminator.pays_log_prob)
        batch = discriminator.preprocessor.extract(discriminator.preprocessor.prepare(steps))
        rewards = discriminator.policy_reward(batch).cpu().numpy()
        ends = steps.terminated.astype(bool)
        if settings.absorbing and ends.any():
            rewards = rewards + ends * termination_reward(discriminator.absorbing_reward(), discriminator.gamma)
        rewards = options.schedule_value(settings.reward_weight, progress_remaining) / self.scale * rewards
        if self._states is not None:
            rewards = rewards + settings.neighbor_weight / (1 + 2 * self._states(_reached(steps)))
        if self._endings is not None and ends.any():
            resemblance = 1 / (1 + (2 * self._endings(take(_reached(steps), ends))) ** 2)
            forever = discriminator.gamma / (1 - discriminator.gamma)
            rewards[ends] += settings.ending_weight * self._adversary.ending_discount * forever * resemblance
        if self._goal is not None:  # After a termination, the last state's reward goes on for ever.
            steps_rewarded = np.where(ends, 1 / (1 - discriminator.gamma), 1)
            rewards = rewards + settings.goal_weight * steps_rewarded * self._goal(_reached(steps))
        return rewards

    @cached_property
    def features(self) -> StateFeatures:
        sampler = self._sampler
        ends = [sampler.observations(sampler.expert, rows) for rows in sampler.expert.end_rows()]
        return StateFeatures(sampler.expert_sample(), sampler.observation_space, ends)

    def _goal_reward(self) -> GoalReward:
        sampler = self._sampler
        sampler.expert.episodes.require_marked("goal_weight")
        starts, endings = (sampler.read(sampler.expert, rows, False) for rows in sampler.expert.end_rows())
        return GoalReward(starts.obs, _reached(endings), sampler.observation_space)

    def _neighbors(self, rows: np.ndarray) -> NearestNeighbors:
        steps = self._sampler.read(self._sampler.expert, at_most(rows, MOST_STATES), with_log_probs=False)
        return NearestNeighbors(_reached(steps), self.features)


def _reached(steps: Transitions) -> Obs:
    """Next observations are there only if the discriminator reads them."""
    return steps.obs if steps.next_obs is None else steps.next_obs
