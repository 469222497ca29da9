"""Runs a policy and keeps its episodes, in raw coordinates."""

import inspect
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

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
from sb3_adversarial.core.spaces import require_supported
from sb3_adversarial.core.vec_envs import as_vec_env, has_env_attribute, time_limit
from sb3_adversarial.data.episodes import Episodes, infer_terminations, join_episodes, one_episode
from sb3_adversarial.recording import saved_statistics
from sb3_adversarial.recording.vector_adapter import ONLY_RESET, GymnasiumVector

#: With no time limit, an episode of this many steps is taken never to end.
ENDLESS = 50_000


class _CopiedObservations(gym.Wrapper):
    """An environment may update one array in place, and then its reset overwrites an episode's last observation."""

    def step(self, action: Any) -> Any:
        obs, *rest = self.env.step(action)
        return map_obs(np.array, obs), *rest


class _Actor:
    """A model or a plain function, as one call from a batch of observations to actions."""

    def __init__(
        self,
        policy: Any,
        env: Any,
        coordinates: Coordinates,
        deterministic: bool,
        vecnormalize: VecNormalize | PathLike | None,
    ):
        if not (hasattr(policy, "predict") or callable(policy)):
            raise ValueError(f"policy must be an SB3 model or a function from observation to action, not {policy!r}.")
        self.policy = policy
        self.env = env
        self.deterministic = deterministic
        self._stacked: Obs | None = None
        self._state = None
        self._restack = None
        self._takes_masks = (
            hasattr(policy, "predict") and "action_masks" in inspect.signature(policy.predict).parameters
        )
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

    def __call__(self, seen: Obs, raw: Obs, starts: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        if self._statistics is not None:
            seen = raw = self._statistics.normalize_obs(seen)
        if hasattr(self.policy, "predict"):
            if self._restack is not None:
                raw = self._stacked = self._restack.push(self._stacked, raw, starts)
            actions, self._state = self.policy.predict(
                seen if self._view is None else self._view.to_policy(raw),
                state=self._state,
                episode_start=starts,
                deterministic=self.deterministic,
                **({"action_masks": masks} if self._takes_masks else {}),
            )
        else:
            actions = np.array([np.array(self.policy(take(seen, index))) for index in range(len(starts))])
        space = self.env.action_space
        if actions.size != len(starts) * np.prod(space.shape):
            raise ValueError(f"The policy returned an action of shape {actions.shape[1:]}, which is not in {space}.")
        actions = actions.reshape(len(starts), *space.shape)
        return actions.clip(space.low, space.high).astype(space.dtype) if isinstance(space, spaces.Box) else actions


@contextmanager
def _undisturbed(env: Any, seed: int | None) -> Iterator[None]:
    """Freeze VecNormalize, and with a seed, give the policy random streams of its own."""
    normalizer = unwrap_vec_normalize(env) if isinstance(env, VecEnv) else None
    was_training = getattr(normalizer, "training", False)
    numpy_state = np.random.get_state()
    devices = range(th.cuda.device_count()) if th.cuda.is_initialized() else []
    with th.random.fork_rng(devices=devices, enabled=seed is not None):
        if normalizer is not None:
            normalizer.training = False
        if seed is not None:
            th.manual_seed(seed)
            np.random.seed(seed)
            try:
                env.seed(seed)
            except (AttributeError, NotImplementedError):  # As in SuperSuit and Godot RL.
                warnings.warn("This VecEnv cannot be seeded, so seed applies only to the policy.", stacklevel=2)
        try:
            yield
        finally:
            if seed is not None:
                np.random.set_state(numpy_state)
            if normalizer is not None:
                normalizer.training = was_training


class _Recorder:
    def __init__(self, env: Any):
        self.env = env
        self.coordinates = Coordinates(env)
        require_supported(self.coordinates.observation_space, env.action_space)
        self._time_limit = time_limit(env)
        self._finals = FinalObservations(env, self.coordinates)
        self._reports_time_outs = False
        self._successes: list[Any] = []

    def play(self, act: _Actor, n_episodes: int) -> Iterator[dict[str, Any]]:
        """Yield episodes as they end. Each environment has a fixed quota, or short episodes would be favoured."""
        env = self.env
        coordinates = self.coordinates
        normalizer = unwrap_vec_normalize(self.env)
        has_masks = has_env_attribute(env, "action_masks")
        quotas = np.array([len(range(index, n_episodes, env.num_envs)) for index in range(env.num_envs)])
        running: list[list[Any]] = [[] for _ in quotas]
        seen = env.reset()
        dones = np.ones(env.num_envs, bool)
        raw = coordinates.current(seen)
        while quotas.any():
            masks = np.stack(env.env_method("action_masks")) if has_masks else None
            actions = act(seen, raw, dones, masks)
            before = seen
            seen, rewards, dones, infos = env.step(actions.copy())
            dones = dones.astype(bool)
            rewards = rewards if normalizer is None else normalizer.get_original_reward()
            self._finals.after_step()
            for index in np.flatnonzero(quotas).tolist():
                if infos[index].get(ONLY_RESET):
                    continue
                running[index].append((take(raw, index), actions[index], rewards[index], take(masks, index)))
                if dones[index]:
                    yield self._episode(running[index], index, infos[index], raw, (before, seen))
                    running[index] = []
                    quotas[index] = quotas[index] - 1
                elif len(running[index]) == ENDLESS and self._time_limit is None:
                    raise ValueError(
                        f"An episode has not ended after {ENDLESS:,} steps, and the environment has no time limit. "
                        "Give it one: gymnasium.make(..., max_episode_steps=N), or --env-arg max_episode_steps=N."
                    )
            raw = coordinates.after_step(seen, raw, dones)

    def _episode(
        self, steps: list[Any], index: int, info: dict[str, Any], raw: Obs, around: tuple[Obs, Obs]
    ) -> dict[str, Any]:
        obs, *columns = (list(column) for column in zip(*steps, strict=True))
        if (final := info.get(TERMINAL)) is not None:
            if isinstance(self.env, VecEnv) and not self._finals.is_settled:
                self._finals.after_end(index, final, *around, never_repeats(stack(obs)))
            final = take(self.coordinates.terminal(final, raw, index), 0)
            obs.append(map_obs(lambda part, like: np.asarray(part, like.dtype), final, obs[0]))
        self._reports_time_outs |= TRUNCATED in info
        self._successes.append(info.get("is_success"))
        named = dict(zip(("actions", "rewards", "action_masks"), map(stack, columns), strict=True))
        return {"observations": stack(obs), "terminated": not info.get(TRUNCATED, False), **named}

    def join(self, played: list[dict[str, Any]]) -> Episodes:
        """Only now is it known how far the environment's account of its episode ends can be believed."""
        if self._finals.are_overwritten:
            warnings.warn(f"{OVERWRITTEN} The episodes are recorded without their last observation.", stacklevel=2)
        for episode in played:
            if self._finals.are_overwritten:
                episode["observations"] = take(episode["observations"], slice(len(episode["actions"])))
            if not self._reports_time_outs:
                episode["terminated"] = None
        episodes = join_episodes([one_episode(**episode) for episode in played])
        if any(flag is not None for flag in self._successes):  # Some environments set it only on a success.
            episodes = replace(episodes, successes=np.array([bool(np.all(flag)) for flag in self._successes]))
        return infer_terminations(episodes, self._time_limit).checked()


def record(
    policy: Any,
    env: Any,
    n_episodes: int,
    seed: int | None,
    deterministic: bool,
    progress_bar: bool,
    vecnormalize: VecNormalize | PathLike | None = None,
) -> Episodes:
    made_here = isinstance(env, str)
    env = gym.make(env) if made_here else env
    env = _CopiedObservations(env) if isinstance(env, gym.Env) else env
    recorder = _Recorder(GymnasiumVector(env) if isinstance(env, gym.vector.VectorEnv) else as_vec_env(env))
    actor = _Actor(policy, recorder.env, recorder.coordinates, deterministic, vecnormalize)
    with _undisturbed(recorder.env, seed):
        played = [
            *tqdm(recorder.play(actor, n_episodes), "Playing", n_episodes, unit="episode", disable=not progress_bar)
        ]
    if made_here:
        env.close()
    return recorder.join(played)
