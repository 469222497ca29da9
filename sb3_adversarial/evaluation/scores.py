"""The one way in which a policy is measured, for the progress bar, ``train``, ``evaluate`` and ``report``."""

import copy
import math
from dataclasses import dataclass, replace

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv
from tqdm import tqdm

from sb3_adversarial.core.observations import Obs, spread_rows
from sb3_adversarial.data.demonstrations import Demonstrations, episodes_of, expert_data
from sb3_adversarial.data.episodes import Episodes, join_episodes
from sb3_adversarial.data.storage import scattered_rows
from sb3_adversarial.discriminators.catalog import resolve_class, resolve_kwargs
from sb3_adversarial.discriminators.encoders import ObservationSelector
from sb3_adversarial.evaluation.distance import SAMPLE_SIZE, StateDistance
from sb3_adversarial.evaluation.intervals import Estimate
from sb3_adversarial.runs.folder import RunFolder

_LONGEST_HORIZON = 1000


@dataclass(frozen=True)
class Trial:
    """The episodes that a policy is judged by. Episode i begins with ``reset(seed + i)``.

    :param seed: Far from the small ones that training and ``record`` start from.
    """

    episodes: int = 20
    seed: int = 10_000
    deterministic: bool = True

    @property
    def actions(self) -> str:
        return "deterministic" if self.deterministic else "sampled"

    def __str__(self) -> str:
        return f"{self.episodes} episodes ({self.actions}, from seed {self.seed})"

    def n_envs(self, run: RunFolder | None) -> int:
        """No more copies of the environment than training has shown to be possible in one process."""
        if run is None or run.settings["vec_env"] == "subproc":
            return 1
        return min(run.settings["n_envs"] or 1, self.episodes)

    def play(self, policy: object, env: VecEnv, label: str | None = None) -> Demonstrations:
        """:param label: That of a progress bar."""
        parts = []
        with tqdm(desc=label, total=self.episodes, unit="episode", leave=False, disable=label is None) as bar:
            for first in range(0, self.episodes, env.num_envs):
                count = min(env.num_envs, self.episodes - first)
                played = Demonstrations.record(policy, env, count, self.seed + first, deterministic=self.deterministic)
                parts.append(episodes_of(played))
                bar.update(count)
        if any(part.successes is not None for part in parts):
            parts = [replace(p, successes=np.zeros_like(p.terminated)) if p.successes is None else p for p in parts]
        return Demonstrations(join_episodes(parts), "recording")

    def play_randomly(self, env: VecEnv, label: str | None = None) -> Demonstrations:
        return self.play(_RandomPlayer(env.action_space, self.seed), env, label)


class _RandomPlayer:
    """Keeps to the actions that an environment's ``action_masks`` allows."""

    def __init__(self, space: spaces.Space, seed: int):
        self._space = copy.deepcopy(space)
        self._space.seed(seed)

    def predict(
        self, _: Obs, episode_start: np.ndarray, action_masks: np.ndarray | None, **__: object
    ) -> tuple[np.ndarray, None]:
        masks = [None] * len(episode_start) if action_masks is None else map(self._mask, action_masks)
        return np.array([self._space.sample(mask) for mask in masks]), None

    def _mask(self, flags: np.ndarray) -> object:
        flags = flags.astype(np.int8).ravel()
        if isinstance(self._space, spaces.MultiDiscrete) and self._space.nvec.ndim == 1:
            return tuple(np.split(flags, np.cumsum(self._space.nvec)[:-1]))
        return flags if isinstance(self._space, spaces.Discrete) else None


@dataclass(frozen=True)
class Outcome:
    """What some episodes came to.

    :param distance: From the demonstrations, as in the metric of that name.
    :param is_paid: Whether any step had a reward.
    """

    returns: np.ndarray | None
    lengths: np.ndarray | None
    successes: np.ndarray | None
    distance: float
    is_paid: bool

    @classmethod
    def of(cls, played: Demonstrations, distance: float = math.nan) -> "Outcome":
        episodes = episodes_of(played)
        is_paid = episodes.rewards is not None and bool(episodes.rewards.any())
        return cls(played.returns, episodes.lengths if episodes.marked else None, played.successes, distance, is_paid)


class Scorer:
    """The demonstrations, fitted to an environment, as what other episodes are measured against."""

    def __init__(self, demonstrations: Demonstrations, env: VecEnv, run: RunFolder | None):
        given = {}
        if run is not None:
            given = resolve_kwargs(resolve_class(run.settings["discriminator"]), run.settings["discriminator_arg"])
        self._select = ObservationSelector(env.observation_space, given.get("obs_keys"), given.get("features"))
        fitted = expert_data(demonstrations, env, self._select.space)
        self.expert = Demonstrations(fitted.episodes)
        self.is_partial = fitted.is_partial
        self.warnings = fitted.warnings
        self._distance = self._distance_from(fitted.episodes)

    def outcome(self, played: Demonstrations) -> Outcome:
        episodes = episodes_of(played)
        return Outcome.of(played, self._distance(self._select(_sample(episodes)), _termination_rate(episodes)))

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


def _sample(episodes: Episodes) -> Obs:
    return scattered_rows(episodes.observations, episodes.obs_rows()[spread_rows(episodes.n_steps, SAMPLE_SIZE)])


def _termination_rate(episodes: Episodes) -> float:
    return float(episodes.terminated.sum() / episodes.n_steps)


def headline(policy: Outcome, trial: Trial, has_reward: bool) -> str:
    """The line that ``train`` ends with, and ``evaluate`` begins with."""
    if policy.returns is None or not (has_reward or math.isnan(policy.distance)):
        return f"distance: {policy.distance:.2f} from the demonstrations over {trial}; the environment gave no reward"
    mean, low, high = Estimate.of(policy.returns)
    interval = f"; the mean's 95% interval is {low:.1f} to {high:.1f}" if math.isfinite(low) else ""
    return f"return: {mean:.1f} ± {policy.returns.std():.1f} over {trial}{interval}"
