"""The episodes by which the progress bar, ``train``, ``evaluate`` and ``report`` all judge a policy."""

import copy
from dataclasses import dataclass, replace

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn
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
        """The episodes in the order of their seeds, so that two policies' can be paired.

        :param label: That of a progress bar.
        """
        parts = []
        env = _EndOrder(env)
        with tqdm(desc=label, total=self.episodes, unit="episode", leave=False, disable=label is None) as bar:
            for first in range(0, self.episodes, env.num_envs):
                count = min(env.num_envs, self.episodes - first)
                played = Demonstrations.record(policy, env, count, self.seed + first, deterministic=self.deterministic)
                parts.append(episodes_of(played).select(env.positions(count)))
                bar.update(count)
        if any(part.successes is not None for part in parts):
            parts = [replace(p, successes=np.zeros_like(p.terminated)) if p.successes is None else p for p in parts]
        return Demonstrations(join_episodes(parts), "recording")

    def play_randomly(self, env: VecEnv, label: str | None = None) -> Demonstrations:
        return self.play(_RandomPlayer(env.action_space, self.seed), env, label)


class _EndOrder(VecEnvWrapper):
    """Notes the order in which the environments end their episodes, because that is the order of a recording."""

    def reset(self) -> VecEnvObs:
        self._ended: list[int] = []
        return self.venv.reset()

    def step_wait(self) -> VecEnvStepReturn:
        obs, rewards, dones, infos = self.venv.step_wait()
        self._ended += np.flatnonzero(dones).tolist()
        return obs, rewards, dones, infos

    def positions(self, count: int) -> np.ndarray:
        """For each of the first ``count`` environments, where its episode is in the recording."""
        return np.argsort([index for index in dict.fromkeys(self._ended) if index < count])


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
