"""A trained policy, played with more and more noise: every level of skill, down to random play."""

import copy
from collections.abc import Callable
from itertools import islice

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_adversarial.core.coordinates import Coordinates
from sb3_adversarial.core.episode_ends import TRUNCATED
from sb3_adversarial.core.observations import Obs, concatenate, take
from sb3_adversarial.core.samples import Sample, affordable_rows
from sb3_adversarial.recording.rollout import Predictor, Situation, rollout
from sb3_adversarial.sb3.borrowed_env import borrowed_env

#: The share of steps that take a random action.
NOISE = np.array([0, 0.15, 0.3, 0.5, 0.75, 1])
#: In some episodes a choice is held for about this many steps, because independent noise averages out.
_HELD_STEPS = 10


def play_with_noise(
    model: BaseAlgorithm, steps: int, select: Callable[[Obs], Obs], rng: np.random.Generator
) -> list[Sample]:
    """A sample for each level of ``NOISE``, from ``steps`` steps of the model's environment at most."""
    env = model.get_env()
    assert env is not None
    n_turns = -(-len(NOISE) // env.num_envs)
    if not (length := steps // (n_turns * env.num_envs)):
        return []
    levels = np.arange(n_turns * env.num_envs).reshape(n_turns, -1) % len(NOISE)
    with borrowed_env(model, env):
        turns = [_play(_NoisyPolicy(model, turn, rng), env, length, n_turns, select) for turn in levels]
    obs, obs_levels, endings, ending_levels = (concatenate(parts) for parts in zip(*turns, strict=True))
    return [
        Sample(
            take(obs, obs_levels == level),
            take(endings, ending_levels == level),
            np.sum(ending_levels == level) / (length * np.sum(levels == level)),
        )
        for level in range(len(NOISE))
    ]


class _NoisyPolicy:
    """Replaces some of a model's actions by random ones.

    :param levels: For each environment, an index into ``NOISE``.
    """

    def __init__(self, model: BaseAlgorithm, levels: np.ndarray, rng: np.random.Generator):
        self.levels = levels
        self._predict = Predictor(model, deterministic=True)
        self._rng = rng
        self._space = copy.deepcopy(model.action_space)
        self._space.seed(int(rng.integers(2**31)))
        self._holds = np.ones(len(levels))
        self._is_random = np.zeros(len(levels), bool)
        self._random = np.array([self._space.sample()] * len(levels))

    def __call__(self, now: Situation) -> np.ndarray:
        count = len(self.levels)
        actions = self._predict(now).copy()
        self._holds[now.starts] = self._rng.choice([1, _HELD_STEPS], now.starts.sum())
        chooses = now.starts | (self._rng.random(count) * self._holds < 1)
        self._is_random[chooses] = (self._rng.random(count) < NOISE[self.levels])[chooses]
        for index in np.flatnonzero(self._is_random & (chooses | (now.masks is not None))):
            self._random[index] = _random_action(self._space, take(now.masks, index))
        actions[self._is_random] = self._random[self._is_random]
        return actions


def _play(policy: _NoisyPolicy, env: VecEnv, length: int, n_turns: int, select: Callable[[Obs], Obs]) -> list[Obs]:
    """Observations and their levels; then the observations that terminated, and their levels."""
    kept = []
    endings = []
    for number, step in enumerate(islice(rollout(env, Coordinates(env), policy), length)):
        raw = step.before.raw
        if number == 0:
            stride = -(-length * env.num_envs * n_turns // affordable_rows(select(raw)))
            endings.append((take(select(raw), slice(0)), policy.levels[:0]))
        if number % stride == 0:
            kept.append((select(raw), policy.levels))
        if ended := [index for index in np.flatnonzero(step.dones) if not step.infos[index].get(TRUNCATED)]:
            endings.append((select(take(raw, ended)), policy.levels[ended]))
    return [concatenate(column) for rows in (kept, endings) for column in zip(*rows, strict=True)]


def _random_action(space: spaces.Space, mask: np.ndarray | None) -> np.ndarray:
    if mask is None or isinstance(space, spaces.Box):
        return space.sample()
    allowed = mask.ravel().astype(np.int8)
    if isinstance(space, spaces.MultiDiscrete):
        return space.sample(tuple(np.split(allowed, np.cumsum(space.nvec)[:-1])))
    # Gymnasium's mask for a bit is 0 or 1 for that value, and 2 for either.
    return space.sample(allowed[1::2] * (1 + allowed[::2]) if isinstance(space, spaces.MultiBinary) else allowed)
