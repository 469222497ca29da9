"""VecEnvs and environments that stray from SB3's conventions, as those of real simulators do."""

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnvWrapper


class Passing(VecEnvWrapper):
    def reset(self):
        return self.venv.reset()

    def step_wait(self):
        return self.venv.step_wait()


class Without(Passing):
    def __init__(self, venv, key):
        super().__init__(venv)
        self.key = key

    def step_wait(self):
        *step, infos = self.venv.step_wait()
        return *step, [{key: info[key] for key in info if key != self.key} for info in infos]


class Unlabelled(Without):
    """As SuperSuit: no word of time-outs, flags of uint8, and no way to seed it or to ask it anything."""

    def __init__(self, venv):
        super().__init__(venv, "TimeLimit.truncated")

    def step_wait(self):
        obs, rewards, dones, infos = super().step_wait()
        return obs, rewards, dones.astype(np.uint8), infos

    def has_attr(self, attr_name):
        raise AttributeError(attr_name)


class FinalAfterReset(Passing):
    """As ManiSkill and EnvPool's example, by a view, and as Isaac Lab without final observations."""

    def step_wait(self):
        obs, rewards, dones, infos = self.venv.step_wait()
        for index in np.flatnonzero(dones):
            infos[index]["terminal_observation"] = obs[index]
        return obs, rewards, dones, infos


class Doubled(Passing):
    def reset(self):
        return 2 * self.venv.reset()

    def step_wait(self):
        obs, *rest = self.venv.step_wait()
        return 2 * obs, *rest


class OneArray(Passing):
    def reset(self):
        self.array = self.venv.reset()
        return self.array

    def step_wait(self):
        self.array[:], *rest = self.venv.step_wait()
        return self.array, *rest


class InPlace(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.array = np.zeros(env.observation_space.shape, env.observation_space.dtype)

    def observation(self, observation):
        self.array[:] = observation
        return self.array


class Walk(gym.Env):
    """Steps of exactly 1 from a random start, for ``length`` steps."""

    observation_space, action_space = gym.spaces.Box(0, 1e4, (1,), np.float64), gym.spaces.Box(-1, 1, (1,))

    def __init__(self, length=4, terminates=False, stays=False, last=None):
        self.length, self.terminates, self.stays, self.last, self.position = length, terminates, stays, last, 0.5

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.position = 0, self.position if self.stays else self.np_random.uniform(0, 100)
        return np.array([self.position]), {}

    def step(self, action):
        self.time, self.position = self.time + 1, self.position + 1
        ends = self.time == self.length
        obs = np.array([self.last if ends and self.last else self.position])
        return obs, 1.0, ends and self.terminates, ends and not self.terminates, {}


gym.register("Walk-v0", Walk)
