"""Demonstrations fitted to one environment, gathered a batch at a time so that they are held only once."""

import warnings
from dataclasses import replace

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv

from sb3_adversarial.core.coordinates import Coordinates
from sb3_adversarial.core.observations import Obs, Rows, map_obs, put, take
from sb3_adversarial.core.spaces import require_supported
from sb3_adversarial.core.transitions import Transitions
from sb3_adversarial.core.vec_envs import env_attribute, time_limit
from sb3_adversarial.data import continuity
from sb3_adversarial.data.checks import conform, fits, without_one_hot
from sb3_adversarial.data.episodes import Episodes
from sb3_adversarial.data.storage import scattered_rows
from sb3_adversarial.data.terminations import with_env_time_limit

_MOST_EPISODES = 512


class ExpertData:
    """A ``TransitionSource`` whose rows are the steps of the demonstrations.

    :param partial_space: A part of the observation, in which the demonstrations may come instead of the whole.
    """

    def __init__(self, episodes: Episodes, env: VecEnv, partial_space: spaces.Space | None = None):
        coordinates = Coordinates(env)
        space = coordinates.observation_space
        stacking = coordinates.stacking
        require_supported(space, env.action_space)
        frame_space = space if stacking is None else stacking.frame_space(space)
        episodes, self.warnings = without_one_hot(episodes, space)
        self.warnings += continuity.suspicions(episodes)
        if episodes.successes is not None and not episodes.successes.all():
            self.warnings.append(
                f"{(~episodes.successes).sum()} of the {len(episodes.lengths)} demonstrations failed, by their own "
                "record, and will be imitated like the others. To leave them out, load with the hint "
                "successful_only=True (--hint successful_only=true)."
            )
        self.context_code = env_attribute(env, "context_code")
        if not fits(episodes.observations, space) and not fits(episodes.observations, frame_space):
            episodes = self._with_contexts(episodes)
        elif episodes.contexts is not None and self.context_code is None:
            self.warnings.append(
                "The demonstrations have contexts but the environment does not, so the behaviours will be blended. "
                "Wrap it in ContextWrapper(env, demonstrations.contexts)."
            )
        self._stacking = None
        self.is_partial = False
        if not fits(episodes.observations, space):
            if fits(episodes.observations, frame_space):
                episodes.require_marked("Stacking frames")
                space = frame_space
                self._stacking = stacking
            elif partial_space is not None and fits(episodes.observations, partial_space):
                space = partial_space
                self.is_partial = True
        contexts = {} if self.context_code is None or self.is_partial else self.context_code.columns
        episodes, found = conform(episodes, space, env.action_space, coordinates.has_users_normalizer, contexts)
        self.warnings += found
        if limit := time_limit(env):
            episodes = with_env_time_limit(episodes, limit)
        self.episodes = episodes
        self.episode_ids = np.repeat(np.arange(len(episodes.lengths)), episodes.lengths)
        self.termination_rate = float(episodes.terminated.sum() / episodes.n_steps)
        self.with_next_obs = False
        self._obs_rows = episodes.obs_rows()
        self._first_obs_rows = episodes.first_obs_rows
        self._episode_steps = None
        if coordinates.stacks_normalized and episodes.marked:
            self._episode_steps = np.arange(episodes.n_steps) - episodes.first_steps[self.episode_ids]
        self._has_next = episodes.has_next()
        self._terminated = episodes.at_last_steps(episodes.terminated)

    def warn(self) -> None:
        for message in self.warnings:
            warnings.warn(message, stacklevel=2)

    def usable_rows(self, needs_next_obs: bool, needs_terminal_obs: bool) -> np.ndarray:
        usable = self.episodes.used_steps()
        if needs_next_obs:
            usable = usable & (self._has_next | (self._terminated & (not needs_terminal_obs)))
        if not usable.any():
            raise ValueError("No step of the demonstrations has a next observation. Give longer episodes, or those.")
        return np.flatnonzero(usable)

    def end_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """The first and the last steps of the episodes; of a few hundred, if there are more."""
        every = len(self.episodes.lengths) // _MOST_EPISODES + 1
        return self.episodes.first_steps[::every], self.episodes.last_steps[::every]

    def take(self, rows: Rows) -> Transitions:
        """Where a step has no next observation, ``next_obs`` is a placeholder: see ``usable_rows``."""
        episodes = self.episodes
        obs_rows = self._obs_rows[rows]
        return Transitions(
            obs=self._observations(obs_rows, rows),
            actions=take(episodes.actions, rows),
            next_obs=self._observations(obs_rows + self._has_next[rows], rows) if self.with_next_obs else None,
            terminated=self._terminated[rows],
            rewards=take(episodes.rewards, rows),
            action_masks=take(episodes.action_masks, rows),
            episode_steps=take(self._episode_steps, rows),
        )

    def _observations(self, obs_rows: np.ndarray, steps: Rows) -> Obs:
        if self._stacking is None:
            return scattered_rows(self.episodes.observations, obs_rows)
        first_rows = self._first_obs_rows[self.episode_ids[steps]]
        frames = []
        for age in reversed(range(self._stacking.n_frames)):
            frame = scattered_rows(self.episodes.observations, np.maximum(obs_rows - age, first_rows))
            put(frame, obs_rows - age < first_rows, map_obs(lambda _: 0, frame))
            frames.append(frame)
        return self._stacking.join(frames)

    def _with_contexts(self, episodes: Episodes) -> Episodes:
        if self.context_code is None:
            return episodes
        if episodes.contexts is None:
            raise ValueError(
                "The environment has a ContextWrapper, but the demonstrations have no contexts. Add one for each "
                "episode with demonstrations.with_contexts([...])."
            )
        vectors = np.repeat(self.context_code(episodes.contexts), episodes.obs_lengths, axis=0)
        names = episodes.observation_names
        return replace(
            episodes,
            observations=self.context_code.join(episodes.observations, vectors),
            observation_names=names and (*names, *(f"context[{index}]" for index in range(vectors.shape[1]))),
        )
