"""Runs a policy and keeps its episodes, in raw coordinates."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize
from tqdm import tqdm

from sb3_adversarial.core.coordinates import Coordinates
from sb3_adversarial.core.observations import Obs, map_obs, space_shapes, stack, take
from sb3_adversarial.core.spaces import require_supported
from sb3_adversarial.core.vec_envs import as_vec_env
from sb3_adversarial.data.episodes import Episodes, join_episodes, one_episode


class _GymnasiumVector:
    """The few VecEnv calls that recording makes, on a ``gymnasium.vector.VectorEnv``."""

    def __init__(self, env: Any):
        self.env, self.num_envs, self._seed = env, env.num_envs, None
        self.observation_space, self.action_space = env.single_observation_space, env.single_action_space

    def has_attr(self, name: str) -> bool:
        return False

    def seed(self, seed: Any) -> None:
        self._seed = seed

    def reset(self) -> Obs:
        return self.env.reset(seed=self._seed)[0]

    def step(self, actions: np.ndarray) -> tuple[Obs, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        obs, rewards, terminated, truncated, info = self.env.step(actions)
        dones, infos = terminated | truncated, [{"TimeLimit.truncated": not flag} for flag in terminated]
        for index in np.flatnonzero(dones):
            final = info["final_obs"][index] if "final_obs" in info else take(obs, index)
            infos[index]["terminal_observation"] = map_obs(np.array, final)
        if dones.any() and "final_obs" not in info:
            obs = self.env.reset(options={"reset_mask": dones.copy()})[0]
        return obs, rewards, dones, infos


class _Actor:
    """A model or a plain function, as one call from a batch of observations to actions."""

    def __init__(self, policy: Any, env: Any, coordinates: Coordinates, deterministic: bool):
        if not (hasattr(policy, "predict") or callable(policy)):
            raise ValueError(f"policy must be an SB3 model or a function from observation to action, not {policy!r}.")
        self.policy, self.env, self.deterministic = policy, env, deterministic
        self._stacked: Obs | None = None
        self._state, self._restack = None, None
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

    def __call__(self, seen: Obs, raw: Obs, starts: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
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
            actions = np.array([self.policy(take(seen, index)) for index in range(len(starts))])
        space = self.env.action_space
        if actions.size != len(starts) * np.prod(space.shape):
            raise ValueError(f"The policy returned an action of shape {actions.shape[1:]}, which is not in {space}.")
        actions = actions.reshape(len(starts), *space.shape)
        return actions.clip(space.low, space.high).astype(space.dtype) if isinstance(space, spaces.Box) else actions


@contextmanager
def _undisturbed(env: Any, seed: int | None) -> Iterator[None]:
    """Freeze VecNormalize, and with a seed, give the policy random streams of its own."""
    normalizer = unwrap_vec_normalize(env) if isinstance(env, VecEnv) else None
    was_training, numpy_state = getattr(normalizer, "training", False), np.random.get_state()
    devices = range(th.cuda.device_count()) if th.cuda.is_initialized() else []
    with th.random.fork_rng(devices=devices, enabled=seed is not None):
        if normalizer is not None:
            normalizer.training = False
        if seed is not None:
            th.manual_seed(seed)
            np.random.seed(seed)
            env.seed(seed)
        try:
            yield
        finally:
            if seed is not None:
                np.random.set_state(numpy_state)
            if normalizer is not None:
                normalizer.training = was_training


def _play(policy: Any, env: Any, n_episodes: int, seed: int | None, deterministic: bool) -> Iterator[Episodes]:
    """Yield episodes as they end. Each environment has a fixed quota, or short episodes would be favoured."""
    made_here = isinstance(env, str)
    env = _GymnasiumVector(env) if isinstance(env, gym.vector.VectorEnv) else as_vec_env(env)
    coordinates = Coordinates(env)
    require_supported(coordinates.observation_space, env.action_space)
    act, has_masks = _Actor(policy, env, coordinates, deterministic), env.has_attr("action_masks")
    normalizer = unwrap_vec_normalize(env)
    quotas = np.array([len(range(index, n_episodes, env.num_envs)) for index in range(env.num_envs)])
    running: list[list[Any]] = [[] for _ in quotas]
    with _undisturbed(env, seed):
        seen, dones = env.reset(), np.ones(env.num_envs, bool)
        raw = coordinates.current(seen)
        while quotas.any():
            masks = np.stack(env.env_method("action_masks")) if has_masks else None
            actions = act(seen, raw, dones, masks)
            seen, rewards, dones, infos = env.step(actions)
            rewards = rewards if normalizer is None else normalizer.get_original_reward()
            for index in np.flatnonzero(quotas):
                running[index].append((take(raw, index), actions[index], rewards[index], take(masks, index)))
                if dones[index]:
                    obs, *columns = (list(column) for column in zip(*running[index], strict=True))
                    if (final := infos[index].get("terminal_observation")) is not None:
                        final = take(coordinates.terminal(final, raw, index), 0)
                        obs.append(map_obs(lambda part, like: np.asarray(part, like.dtype), final, obs[0]))
                    named = dict(zip(("actions", "rewards", "action_masks"), map(stack, columns), strict=True))
                    yield one_episode(stack(obs), not infos[index].get("TimeLimit.truncated", False), **named)
                    running[index], quotas[index] = [], quotas[index] - 1
            raw = coordinates.after_step(seen, raw, dones)
    if made_here:
        env.close()


def record(
    policy: Any, env: Any, n_episodes: int, seed: int | None, deterministic: bool, progress_bar: bool
) -> Episodes:
    episodes = _play(policy, env, n_episodes, seed, deterministic)
    return join_episodes([*tqdm(episodes, "Playing", n_episodes, unit="episode", disable=not progress_bar)]).checked()
