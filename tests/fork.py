"""A task with two right ways, whose average is wrong."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_adversarial import Demonstrations

SMALL = {"policy_kwargs": {"net_arch": [64, 64], "n_proposals": 8}}


class Fork(gym.Env):
    """A point under position control moves up, and must pass a wall on its left or its right."""

    observation_space = spaces.Box(-10, 10, (2,))
    action_space = spaces.Box(-10, 10, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.point = np.array([0, self.np_random.uniform(-0.1, 0.1)], np.float32)
        self.steps = 0
        return self.point.copy(), {}

    def step(self, action):
        self.point = np.array(action, np.float32)
        self.steps += 1
        has_passed = self.point[1] > 1.5 and abs(self.point[0]) > 0.5
        return self.point.copy(), float(has_passed and self.steps == 12), False, self.steps == 12, {}


gym.register("Fork-v0", Fork)


def fork_demonstrations(n_episodes=20):
    """The expert goes straight for three steps, so nothing that it sees tells which side it will take."""

    def expert(side):
        def act(obs):
            sideways = 0 if obs[1] < 0.5 else np.clip(side - obs[0], -0.25, 0.25)
            return obs + np.array([sideways, 0.2])

        return act

    return Demonstrations.join(
        Demonstrations.record(expert((-1) ** n), Fork(), 1, seed=n // 2) for n in range(n_episodes)
    )
