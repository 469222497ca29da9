"""Measures episodes: their returns, successes, and distance from the demonstrations."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from sb3_adversarial.core.observations import Obs, row_shapes, spread_rows
from sb3_adversarial.data.demonstrations import Demonstrations, episodes_of, expert_data
from sb3_adversarial.data.episodes import Episodes
from sb3_adversarial.data.expert import ExpertData
from sb3_adversarial.data.storage import collect, pieces, scattered_rows
from sb3_adversarial.discriminators.encoders import ObservationSelector
from sb3_adversarial.evaluation.distance import SAMPLE_SIZE, StateDistance
from sb3_adversarial.evaluation.trial import Trial

_LONGEST_HORIZON = 1000
_GROUPS = 5


@dataclass(frozen=True)
class Outcome:
    """The measurements of some episodes.

    :param distance: From the demonstrations, as in the metric of that name.
    :param has_reward: Whether any step had a reward.
    """

    returns: np.ndarray | None
    lengths: np.ndarray | None
    successes: np.ndarray | None
    distance: float
    has_reward: bool

    @classmethod
    def of(cls, played: Demonstrations, distance: float = math.nan) -> "Outcome":
        episodes = episodes_of(played)
        has_reward = episodes.rewards is not None and bool(episodes.rewards.any())
        lengths = episodes.lengths if episodes.marked else None
        return cls(played.returns, lengths, played.successes, distance, has_reward)


class Scorer:
    """Measures episodes against the demonstrations.

    :param obs_keys: As for a discriminator: the part of the observation that counts. So is ``features``.
    """

    def __init__(
        self,
        demonstrations: Demonstrations,
        env: VecEnv,
        obs_keys: Sequence[str] | None = None,
        features: Sequence[int] | None = None,
    ):
        self._select = ObservationSelector(env.observation_space, obs_keys, features)
        fitted = expert_data(demonstrations, env, self._select.space)
        self.expert = Demonstrations(_as_the_policy_sees(fitted))
        self.is_partial = fitted.is_partial
        self.can_clone = demonstrations.has_actions and not fitted.is_partial
        self.warnings = fitted.warnings
        self._distance = self._distance_from(episodes_of(self.expert))

    def outcome(self, played: Demonstrations) -> Outcome:
        episodes = episodes_of(played)
        return Outcome.of(played, self._distance(self._select(_sample(episodes)), _termination_rate(episodes)))

    def group_distances(self, played: Demonstrations) -> np.ndarray:
        """The distance of each of a few groups of consecutive episodes. One episode alone covers too few states."""
        groups = np.array_split(np.arange(played.n_episodes), min(played.n_episodes, _GROUPS))
        return np.array([self.outcome(played.select(group)).distance for group in groups])

    def expert_outcome(self, trial: Trial) -> Outcome:
        """Its distance is what chance alone would leave in ``trial``, judging by two halves of the demonstrations."""
        episodes = episodes_of(self.expert)
        count = self.expert.n_episodes
        if count < 2 or not episodes.marked:
            return Outcome.of(self.expert)
        even, odd = (episodes.select(np.arange(first, count, 2)) for first in (0, 1))
        between = self._distance_from(even)(self._expert_sample(odd), _termination_rate(odd))
        # Samples of n and m episodes differ by chance in proportion to √(1/n + 1/m).
        shrinkage = (1 / count + 1 / trial.episodes) / (1 / len(even.lengths) + 1 / len(odd.lengths))
        return Outcome.of(self.expert, between * math.sqrt(shrinkage))

    def _expert_sample(self, episodes: Episodes) -> Obs:
        return _sample(episodes) if self.is_partial else self._select(_sample(episodes))

    def _distance_from(self, expert: Episodes) -> StateDistance:
        horizon = min(int(expert.lengths.max()), _LONGEST_HORIZON)
        return StateDistance(self._expert_sample(expert), self._select.space, _termination_rate(expert), horizon)


def _as_the_policy_sees(expert: ExpertData) -> Episodes:
    """Under VecFrameStack, demonstrations of single frames are stacked, as the policy's recorded episodes are."""
    episodes = expert.episodes
    if row_shapes(expert.take(slice(1)).obs) == row_shapes(episodes.observations):
        return episodes
    stacked = collect(expert.take(rows).obs for rows in pieces(episodes.observations, episodes.n_steps))
    return replace(episodes, observations=stacked, has_final=np.zeros_like(episodes.has_final), observation_names=None)


def _sample(episodes: Episodes) -> Obs:
    return scattered_rows(episodes.observations, episodes.obs_rows()[spread_rows(episodes.n_steps, SAMPLE_SIZE)])


def _termination_rate(episodes: Episodes) -> float:
    return float(episodes.terminated.sum() / episodes.n_steps)
