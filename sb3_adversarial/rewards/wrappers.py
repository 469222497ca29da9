"""Environments whose reward is a learned one."""

import os
import warnings

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, unwrap_vec_normalize
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from sb3_adversarial.core.archive import PathLike
from sb3_adversarial.core.coordinates import Coordinates
from sb3_adversarial.core.episode_ends import (
    OVERWRITTEN,
    TERMINAL,
    TRUNCATED,
    FinalObservations,
    TimeOuts,
    require_final_observation,
)
from sb3_adversarial.core.observations import Nested, Obs, map_obs, put, take
from sb3_adversarial.core.spaces import same_layout
from sb3_adversarial.core.vec_envs import time_limit
from sb3_adversarial.rewards.learned import LearnedReward


def _matching(reward: object, observation_space: spaces.Space, action_space: spaces.Space) -> LearnedReward:
    reward = LearnedReward.load(reward) if isinstance(reward, str | os.PathLike) else reward
    if not isinstance(reward, LearnedReward):
        raise ValueError(f"reward must be a LearnedReward or the path of one, not {reward!r}.")
    pairs = {"observation": (reward.observation_space, observation_space)}
    if "action" in reward.inputs:
        pairs["action"] = (reward.action_space, action_space)
    for role, (learned_in, found) in pairs.items():
        if not same_layout(learned_in, found):
            raise ValueError(
                f"The reward was learned with the {role} space {learned_in}, but this environment has {found}. "
                "Wrap the environment as it was wrapped in training."
            )
    return reward


class VecLearnedReward(VecEnvWrapper):
    """Returns ``reward`` instead of the environment's own, which goes to ``info["original_reward"]``.

    :param reward: A ``LearnedReward``, or its path.
    :param gamma: The new learner's discount, for the reward of terminating. By default the one it was learned with.
    """

    def __init__(self, vec_env: VecEnv, reward: LearnedReward | PathLike, gamma: float | None = None):
        if not isinstance(vec_env, VecEnv):
            raise ValueError("VecLearnedReward wraps a VecEnv. For a single environment, use LearnedRewardWrapper.")
        super().__init__(vec_env)
        self._coordinates = Coordinates(vec_env)
        self.learned_reward = _matching(reward, self._coordinates.observation_space, vec_env.action_space)
        self._gamma = gamma
        self._rewards_termination = bool(self.learned_reward.termination_reward(gamma))
        limit = time_limit(vec_env)
        self._time_outs = TimeOuts(self.num_envs, {limit} if limit else set())
        self._finals = FinalObservations(vec_env, self._coordinates)
        self._inner_normalizer = unwrap_vec_normalize(vec_env)
        if self._inner_normalizer is not None and self._inner_normalizer.norm_reward:
            self._inner_normalizer.norm_reward = False
            warnings.warn(
                "norm_reward was turned off in the VecNormalize inside VecLearnedReward, because its statistics are of "
                "the environment's reward. To normalise the learned one, use VecNormalize(VecLearnedReward(env, ...)).",
                stacklevel=2,
            )

    def reset(self) -> VecEnvObs:
        self._obs: Nested = self.venv.reset()
        self._raw_obs = self._coordinates.current(self._obs)
        self._time_outs.restart()
        return self._obs

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions
        self.venv.step_async(actions)

    def step_wait(self) -> VecEnvStepReturn:
        obs: Nested
        obs, original_rewards, dones, infos = self.venv.step_wait()
        previous = self._raw_obs
        self._raw_obs = self._coordinates.after_step(obs, self._raw_obs, dones)
        next_obs = map_obs(np.copy, self._raw_obs)
        terminated = np.zeros(self.num_envs, bool)
        # New dicts, because some VecEnvs share one between their environments.
        infos = [info | {"original_reward": float(own)} for info, own in zip(infos, original_rewards, strict=True)]
        self._time_outs.steps += 1
        self._finals.after_step()
        for index in np.flatnonzero(dones).tolist():
            infos[index] = info = self._time_outs.label(index, infos[index])
            if self._rewards_termination:
                self._time_outs.require_no_hidden_limit()
            terminated[index] = not info.get(TRUNCATED, False)
            if "next_obs" in self.learned_reward.inputs:
                require_final_observation(info)
                if not self._finals.is_settled:
                    self._finals.after_end(index, info[TERMINAL], self._obs, obs, is_continuous=False)
                put(next_obs, [index], self._coordinates.terminal(info[TERMINAL], previous, index))
        if self._finals.are_overwritten:
            raise ValueError(OVERWRITTEN)
        rewards = self.learned_reward(previous, self._actions, next_obs, terminated=terminated)
        if terminated.any():
            rewards[terminated] += self.learned_reward.termination_reward(self._gamma, take(previous, terminated))
        self._obs = obs
        if self._inner_normalizer is not None:  # Off-policy models store this, and not what step() returns.
            self._inner_normalizer.old_reward = rewards.copy()
        return obs, rewards, dones, infos


class LearnedRewardWrapper(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """``VecLearnedReward`` for a single Gymnasium environment."""

    def __init__(self, env: gym.Env, reward: LearnedReward | PathLike, gamma: float | None = None):
        if isinstance(env, VecEnv):
            raise ValueError("LearnedRewardWrapper wraps a single environment. For a VecEnv, use VecLearnedReward.")
        gym.utils.RecordConstructorArgs.__init__(self, reward=reward, gamma=gamma, _disable_deepcopy=True)
        super().__init__(env)
        self.learned_reward = _matching(reward, env.observation_space, env.action_space)
        self.learned_reward.termination_reward(gamma)  # Refuses a bad gamma.
        self._gamma = gamma

    def reset(
        self, *, seed: int | None = None, options: dict[str, object] | None = None
    ) -> tuple[Obs, dict[str, object]]:
        obs, info = self.env.reset(seed=seed, options=options)
        self._obs = map_obs(np.array, obs)
        return obs, info

    def step(self, action: np.ndarray) -> tuple[Obs, float, bool, bool, dict[str, object]]:
        obs, original, terminated, truncated, info = self.env.step(action)
        reward = self.learned_reward(self._obs, action, obs, terminated=terminated)
        reward += self.learned_reward.termination_reward(self._gamma, self._obs) if terminated else 0.0
        self._obs = map_obs(np.array, obs)
        return obs, reward, terminated, truncated, {**info, "original_reward": original}
