"""Runs a policy and keeps its episodes, in raw coordinates."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, cast

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv, VecNormalize, unwrap_vec_normalize
from tqdm import tqdm

from sb3_adversarial.core.archive import PathLike
from sb3_adversarial.core.coordinates import Coordinates
from sb3_adversarial.core.episode_ends import OVERWRITTEN, TERMINAL, TRUNCATED, FinalObservations, never_repeats
from sb3_adversarial.core.observations import Obs, map_obs, space_shapes, stack, take
from sb3_adversarial.core.spaces import require_supported, space_of_predictions
from sb3_adversarial.core.vec_envs import as_vec_env, time_limit
from sb3_adversarial.data.episodes import Episodes, join_episodes, one_episode
from sb3_adversarial.data.names import unused_note
from sb3_adversarial.data.terminations import infer_terminations
from sb3_adversarial.recording import saved_statistics
from sb3_adversarial.recording.rollout import Predictor, Situation, Step, frozen_statistics, rollout
from sb3_adversarial.recording.text_keys import ArraysOnly, TextKeys
from sb3_adversarial.recording.vector_adapter import ONLY_RESET, GymnasiumVector, is_vector_env

#: With no time limit, an episode of this many steps is taken never to end.
ENDLESS = 50_000


class _Actor:
    """A model or a plain function, as one call from a batch of observations to actions."""

    def __init__(
        self,
        policy: Any,
        env: VecEnv,
        coordinates: Coordinates,
        deterministic: bool,
        vecnormalize: VecNormalize | PathLike | None,
        text: TextKeys,
    ):
        if not (hasattr(policy, "predict") or callable(policy)):
            raise ValueError(f"policy must be an SB3 model or a function from observation to action, not {policy!r}.")
        self._policy = policy
        self._text = text
        self._predict = Predictor(policy, deterministic) if hasattr(policy, "predict") else None
        self._space = env.action_space if self._predict is None else space_of_predictions(env.action_space)
        self._stacked: Obs | None = None
        self._restack = None
        self._episode_steps = np.zeros(env.num_envs, np.int64)
        # A model brings its own normalisation and stacking to an environment that has none.
        own_env = policy.get_env() if hasattr(policy, "get_env") else None
        self._view = Coordinates(own_env) if own_env is not None and coordinates.normalizer is None else None
        if self._view is not None and space_shapes(self._view.observation_space) != space_shapes(
            coordinates.observation_space
        ):
            self._restack = self._view.stacking
            self._view = self._view if self._restack is not None or self._view.normalizer is not None else None
        self._statistics = None if vecnormalize is None else saved_statistics.load_statistics(vecnormalize, env)
        if self._statistics is None and not any(map(unwrap_vec_normalize, filter(None, (env, own_env)))):
            saved_statistics.warn_if_missing(policy)
        if self._statistics is not None and (coordinates.normalizer or (self._view and self._view.normalizer)):
            raise ValueError("The model or the environment has a VecNormalize already. Leave out vecnormalize.")

    def __call__(self, now: Situation) -> np.ndarray:
        count = len(now.starts)
        if self._statistics is not None:
            normalized = self._statistics.normalize_obs(now.seen)
            now = now._replace(seen=normalized, raw=normalized)
        if self._predict is None:
            actions = np.array([np.array(self._policy(self._text.restored(now.seen, index))) for index in range(count)])
        else:
            actions = self._predict(now._replace(seen=self._as_the_model_sees(now)))
        space = self._space
        shape = space.shape or ()
        if actions.size != count * np.prod(shape):
            raise ValueError(f"The policy returned an action of shape {actions.shape[1:]}, which is not in {space}.")
        actions = actions.reshape(count, *shape)
        return actions.clip(space.low, space.high).astype(space.dtype) if isinstance(space, spaces.Box) else actions

    def _as_the_model_sees(self, now: Situation) -> Obs:
        raw = now.raw
        if self._restack is not None:
            raw = self._stacked = self._restack.push(self._stacked, raw, now.starts)
        self._episode_steps = np.where(now.starts, 0, self._episode_steps + 1)
        return now.seen if self._view is None else self._view.to_policy(raw, self._episode_steps)


@contextmanager
def _seeded(env: VecEnv, seed: int | None) -> Iterator[None]:
    """With a seed, the policy gets random streams of its own, and the caller's are left as they were."""
    if seed is None:
        yield
        return
    numpy_state = np.random.get_state()
    with th.random.fork_rng(devices=range(th.cuda.device_count()) if th.cuda.is_initialized() else []):
        th.manual_seed(seed)
        np.random.seed(seed)
        try:
            env.seed(seed)
        except (AttributeError, NotImplementedError):  # As in SuperSuit, Godot RL and EnvPool.
            warnings.warn("This VecEnv cannot be seeded, so seed applies only to the policy.", stacklevel=2)
        try:
            yield
        finally:
            np.random.set_state(numpy_state)


class _Recorder:
    def __init__(self, env: VecEnv):
        self.env = env
        self.coordinates = Coordinates(env)
        require_supported(self.coordinates.observation_space, env.action_space)
        self._time_limit = time_limit(env)
        self._finals = FinalObservations(env, self.coordinates)
        self._reports_time_outs = False
        self._successes: list[bool | None] = []

    def play(self, act: _Actor, n_episodes: int) -> Iterator[Episodes]:
        """Yield episodes as they end. Each environment has a fixed quota, or short episodes would be favoured."""
        n_envs = self.env.num_envs
        quotas = np.array([len(range(index, n_episodes, n_envs)) for index in range(n_envs)])
        running: list[list[tuple]] = [[] for _ in quotas]
        for step in rollout(self.env, self.coordinates, act):
            self._finals.after_step()
            for index in np.flatnonzero(quotas).tolist():
                if step.infos[index].get(ONLY_RESET):
                    continue
                columns = step.before.raw, step.actions, step.rewards, step.before.masks
                running[index].append(tuple(take(column, index) for column in columns))
                if step.dones[index]:
                    yield self._episode(running[index], index, step)
                    running[index] = []
                    quotas[index] -= 1
                elif len(running[index]) == ENDLESS and self._time_limit is None:
                    raise ValueError(
                        f"An episode has not ended after {ENDLESS:,} steps, and the environment has no time limit. "
                        "Give it one: gymnasium.make(..., max_episode_steps=N), or --env-arg max_episode_steps=N."
                    )
            if not quotas.any():
                return

    def _episode(self, rows: list[tuple], index: int, last: Step) -> Episodes:
        obs, actions, rewards, masks = (list(column) for column in zip(*rows, strict=True))
        info = last.infos[index]
        if (final := info.get(TERMINAL)) is not None:
            if isinstance(self.env, VecEnv) and not self._finals.is_settled:
                self._finals.after_end(index, final, last.before.seen, last.next_seen, never_repeats(stack(obs)))
            final = take(self.coordinates.terminal(final, last.before.raw, index), 0)
            obs.append(map_obs(lambda part, like: np.asarray(part, like.dtype), final, obs[0]))
        self._reports_time_outs |= TRUNCATED in info
        self._successes.append(info.get("is_success"))
        terminated = not info.get(TRUNCATED, False)
        return one_episode(
            stack(obs), terminated, actions=stack(actions), rewards=stack(rewards), action_masks=stack(masks)
        )

    def join(self, played: list[Episodes]) -> Episodes:
        """Applies what all the episodes together have shown about the VecEnv's time-outs and final observations."""
        episodes = join_episodes(played)
        if self._finals.are_overwritten:
            warnings.warn(f"{OVERWRITTEN} The episodes are recorded without their last observation.", stacklevel=2)
            episodes = episodes.without_finals(episodes.has_final)
        elif not isinstance(self.env, VecEnv) and not episodes.has_final.all():
            warnings.warn(
                "The vector environment resets within the step, and its info has no 'final_obs', so the episodes are "
                "recorded without their last observation. Record inside the wrapper that removes or moves that key.",
                stacklevel=2,
            )
        if not self._reports_time_outs:
            episodes = replace(
                episodes, terminated=np.zeros(len(played), bool), inferred=np.ones(len(played), bool), settled=False
            )
        if any(flag is not None for flag in self._successes):  # Some environments set it only on a success.
            episodes = replace(episodes, successes=np.array([bool(np.all(flag)) for flag in self._successes]))
        return infer_terminations(episodes, self._time_limit).checked()


def record(
    policy: object,
    env: Any,
    n_episodes: int,
    seed: int | None,
    deterministic: bool,
    progress_bar: bool,
    vecnormalize: VecNormalize | PathLike | None = None,
) -> Episodes:
    made_here = isinstance(env, str)
    env = gym.make(env) if made_here else env
    if not isinstance(env, VecEnv) and is_vector_env(env):
        env = GymnasiumVector(env)
    elif isinstance(env, gym.Env):
        env = ArraysOnly(env)
    recorder = _Recorder(cast(VecEnv, env) if isinstance(env, GymnasiumVector) else as_vec_env(env))
    text = env.text_keys if isinstance(env, GymnasiumVector | ArraysOnly) else TextKeys(env.observation_space)
    actor = _Actor(policy, recorder.env, recorder.coordinates, deterministic, vecnormalize, text)
    with frozen_statistics(recorder.env), _seeded(recorder.env, seed):
        episodes = recorder.play(actor, n_episodes)
        played = list(tqdm(episodes, "Playing", n_episodes, unit="episode", disable=not progress_bar))
    if made_here:
        env.close()
    return recorder.join(played).noting(*unused_note(text.keys))
