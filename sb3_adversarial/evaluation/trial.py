"""The episodes by which the progress bar, ``train``, ``evaluate`` and ``report`` all judge a policy."""

import copy
from dataclasses import dataclass, replace

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv
from tqdm import tqdm

from sb3_adversarial.core.observations import Obs
from sb3_adversarial.data.demonstrations import Demonstrations, episodes_of
from sb3_adversarial.data.episodes import join_episodes


@dataclass(frozen=True)
class Trial:
    """Episode i begins with ``reset(seed + i)``.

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
