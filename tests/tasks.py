"""Toy environments, and small helpers that many tests share."""

import copy

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch as th
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_adversarial import Demonstrations, Discriminator, TrainDiscriminatorCallback

OFF_POLICY = ("SAC", "TD3", "DDPG", "DQN", "TQC", "CrossQ", "QRDQN")
ON_POLICY = ("PPO", "A2C", "TRPO", "MaskablePPO", "RecurrentPPO")
DISCRETE_ONLY = ("DQN", "QRDQN", "MaskablePPO")
NO_DENSITY = ("TD3", "DDPG", "DQN", "QRDQN")


def algorithm(name):
    return getattr(sb3, name, None) or getattr(pytest.importorskip("sb3_contrib"), name)


class FlatParts(BaseFeaturesExtractor):
    """SB3's own extractor for a Dict gives images a CNN, which tiny ones do not fit."""

    def __init__(self, observation_space):
        super().__init__(observation_space, spaces.flatdim(observation_space))

    def forward(self, obs):
        return th.cat([part.flatten(1) for part in obs.values()], dim=1)


def tiny_model(name, env, **overrides):
    """Just large enough to exercise every step of the algorithm."""
    kwargs = {"policy_kwargs": {"net_arch": [8]}, "seed": 0, "device": "cpu"}
    if name in OFF_POLICY:
        kwargs |= {"learning_starts": 8, "batch_size": 16, "buffer_size": 200, "train_freq": 4}
    else:
        kwargs |= {"n_steps": 8} | ({} if name == "A2C" else {"batch_size": 8})
        kwargs |= {"n_epochs": 1} if "PPO" in name else {"n_critic_updates": 1} if name == "TRPO" else {}
    if name == "RecurrentPPO":
        kwargs["policy_kwargs"]["lstm_hidden_size"] = 8
    if isinstance(env.observation_space, spaces.Dict):
        kwargs["policy_kwargs"]["features_extractor_class"] = FlatParts
    kwargs["policy_kwargs"] |= overrides.pop("policy_kwargs", {})
    kind = "MultiInput" if isinstance(env.observation_space, spaces.Dict) else "Mlp"
    return algorithm(name)(f"{kind}{'Lstm' * (name == 'RecurrentPPO')}Policy", env, **kwargs | overrides)


def tiny_callback(discriminator, demonstrations, **kwargs):
    return TrainDiscriminatorCallback(discriminator, demonstrations, **{"batch_size": 16, "gradient_steps": 2} | kwargs)


def vec(env_class, n_envs=2, **kwargs):
    return DummyVecEnv([lambda: env_class(**kwargs)] * n_envs)


def random_demonstrations(env, n_episodes=4):
    space = copy.deepcopy(env.action_space)
    space.seed(0)
    return Demonstrations.record(lambda _: space.sample(), env, n_episodes, seed=0)


def weights(module):
    return th.cat([tensor.detach().cpu().flatten().float() for tensor in module.state_dict().values()])


class Hook(BaseCallback):
    """Calls plain functions of itself from SB3's hooks."""

    def __init__(self, step=None, rollout_start=None, rollout_end=None):
        super().__init__()
        self.step, self.rollout_start, self.rollout_end = step, rollout_start, rollout_end

    def _on_step(self):
        return self.step is None or self.step(self) is not False

    def _on_rollout_start(self):
        if self.rollout_start:
            self.rollout_start(self)

    def _on_rollout_end(self):
        if self.rollout_end:
            self.rollout_end(self)


class Counter(gym.Env):
    """Observes 10 × episode + step. Even episodes terminate after 2 steps, odd ones time out after 3."""

    observation_space = spaces.Box(0, 1e4, (1,))

    def __init__(self, discrete=False, reward=100.0):
        self.action_space = spaces.Discrete(2) if discrete else spaces.Box(0, 0.5, (1,))
        self.episode, self.reward = -1, reward

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode, self.time = self.episode + 1, 0
        return np.float32([10 * self.episode]), {}

    def step(self, action):
        self.time += 1
        terminated = self.episode % 2 == 0 and self.time == 2
        return np.float32([10 * self.episode + self.time]), self.reward, terminated, self.time == 3, {}

    def action_masks(self):
        return np.ones(2, bool)


class KnownReward(Discriminator):
    """Pays s + 2 s′ + a on ``Counter``, and 3 in the absorbing state, whatever it learns."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, inputs=["obs", "action", "next_obs"], normalize_inputs=False, **kwargs)

    def policy_reward(self, batch):
        return (batch.obs + 2 * batch.next_obs + batch.action[:, -1:])[:, 0]

    def absorbing_reward(self):
        return th.tensor(3.0)


class Noise(gym.Env):
    """Random observations from any spaces, in episodes that terminate or time out. Logs what really happened."""

    def __init__(self, observation_space=None, action_space=None, reward=1.0):
        self.observation_space = copy.deepcopy(
            spaces.Box(1, 5, (3,)) if observation_space is None else observation_space
        )
        self.action_space = copy.deepcopy(spaces.Box(-0.5, 2, (2,)) if action_space is None else action_space)
        self.reward, self.log = reward, []
        self._source = copy.deepcopy(self.observation_space)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._source.seed(int(self.np_random.integers(2**31)))
        self.obs, self.time = self._source.sample(), 0
        return copy.deepcopy(self.obs), {}

    def step(self, action):
        previous, self.obs, self.time = self.obs, self._source.sample(), self.time + 1
        terminated, truncated = bool(self.np_random.random() < 0.15), self.time == 5
        self.log.append((previous, np.array(action), self.obs, terminated, truncated))
        return copy.deepcopy(self.obs), self.reward * self.time, terminated, truncated, {}

    def action_masks(self):
        space = self.action_space
        return np.ones(
            space.n
            if isinstance(space, spaces.Discrete)
            else np.sum(getattr(space, "nvec", 2 * np.ones(space.shape, int))),
            bool,
        )


class Match(gym.Env):
    """Shows one of two targets, and pays 1 for the action that matches it. The best return is 1; random gets 0.5."""

    def __init__(self, continuous=False, form="vector"):
        self.continuous, self.form = continuous, form
        self.action_space = spaces.Box(-2, 2, (1,)) if continuous else spaces.Discrete(2)
        self.observation_space = {
            "vector": spaces.Box(-1, 1, (1,)),
            "dict": spaces.Dict({"target": spaces.Discrete(2), "noise": spaces.Box(-1, 1, (2,))}),
            "image": spaces.Box(0, 255, (36, 36, 1), np.uint8),
        }[form]

    def observe(self):
        self.target = int(self.np_random.integers(2))
        if self.form == "dict":
            return {"target": self.target, "noise": self.np_random.uniform(-1, 1, 2).astype(np.float32)}
        if self.form == "image":
            image = np.zeros((36, 36, 1), np.uint8)
            image[18 * self.target : 18 * self.target + 18] = 255
            return image
        return np.float32([2 * self.target - 1])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        reward = float(int(np.ravel(action)[0] > 0) == self.target) / 10
        self.time += 1
        return self.observe(), reward, False, self.time == 10, {}

    def action_masks(self):
        return np.ones(2, bool)

    @classmethod
    def demonstrations(cls, **kwargs):
        env, rng = cls(**kwargs), np.random.default_rng(0)

        def expert(_):
            return [2 * env.target - 1 + 0.3 * rng.normal()] if env.continuous else env.target

        return Demonstrations.record(expert, env, 20, seed=0)


gym.register("Match-v0", Match)


class Exit(gym.Env):
    """Action 1 ends the episode, once three steps have passed. The return is the episode's length, at most 20."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.float32([0]), {}

    def step(self, action):
        terminated = bool(self.time >= 3 and action == 1)
        self.time += 1
        return np.float32([self.time >= 3]), 1.0, terminated, self.time == 20, {}


class Line(gym.Env):
    """A point that moves by its action. The return is where it ends up."""

    observation_space, action_space = spaces.Box(-30, 30, (2,)), spaces.Box(-1, 1, (1,))

    def __init__(self, direction=1):
        self.direction = direction

    def observe(self):
        return np.float32([self.position, self.np_random.uniform(-1, 1)])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.time = self.np_random.uniform(-0.5, 0.5), 0
        return self.observe(), {}

    def step(self, action):
        move = self.direction * float(action[0])
        self.position, self.time = self.position + move, self.time + 1
        return self.observe(), move, False, self.time == 10, {}

    @classmethod
    def demonstrations(cls, goal=3.0):
        rng = np.random.default_rng(0)
        return Demonstrations.record(lambda obs: [goal - obs[0] + 0.3 * rng.normal()], cls(), 20, seed=0)


class Target(Line):
    """The second column is a goal, which each reset sets."""

    def observe(self):
        if self.time == 0:
            self.goal = self.np_random.uniform(-4, 4)
        return np.float32([self.position, self.goal])

    @classmethod
    def demonstrations(cls):
        return Demonstrations.record(lambda obs: [obs[1] - obs[0]], cls(), 20, seed=0)


def balance(obs):
    """A CartPole expert."""
    return int(obs[2] + 0.5 * obs[3] + 0.02 * obs[0] + 0.05 * obs[1] > 0)


def quick_ppo(env, policy="MlpPolicy", **kwargs):
    settings = {"n_steps": 32, "batch_size": 128, "n_epochs": 4, "learning_rate": 5e-3, "gamma": 0.9, "seed": 0}
    return sb3.PPO(policy, env, device="cpu", **settings | kwargs)


def mean_return(model, env, n_episodes=20, deterministic=True):
    return Demonstrations.record(model, env, n_episodes, seed=1, deterministic=deterministic).returns.mean()


class TinyCnn(BaseFeaturesExtractor):
    def __init__(self, observation_space):
        super().__init__(observation_space, 4)
        self.cnn = th.nn.Conv2d(1, 1, 3, stride=18)

    def forward(self, obs):
        return self.cnn(obs).flatten(1)
