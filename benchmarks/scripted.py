"""Two tasks whose demonstrations come from a script: a robot arm with Dict observations, and a game from pixels."""

from enum import IntEnum
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Catch(gym.Env):
    """Ten balls fall one after another, and a paddle moves left, not at all, or right. A catch earns 1."""

    SIZE, PADDLE, BALLS, SPEED = 48, 8, 10, 3
    observation_space, action_space = spaces.Box(0, 255, (SIZE, SIZE, 3), np.uint8), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.paddle, self.dropped = self.np_random.integers(self.SIZE - self.PADDLE), 0
        self._drop()
        return self._draw(), {}

    def step(self, action):
        self.paddle = np.clip(self.paddle + (int(action) - 1) * self.SPEED, 0, self.SIZE - self.PADDLE)
        self.height, caught = self.height + self.SPEED, False
        if self.height >= self.SIZE - self.SPEED:
            caught = self.paddle - 3 < self.ball < self.paddle + self.PADDLE
            self._drop()
        return self._draw(), float(caught), False, self.dropped > self.BALLS, {}

    def _drop(self):
        self.ball, self.height, self.dropped = self.np_random.integers(self.SIZE - 3), 0, self.dropped + 1

    def _draw(self):
        image = np.zeros(self.observation_space.shape, np.uint8)
        image[self.height : self.height + 3, self.ball : self.ball + 3, 0] = 255
        image[-3:, self.paddle : self.paddle + self.PADDLE, 1] = 255
        return image


def catch(image):
    gap = np.nonzero(image[..., 0])[1].mean() - np.nonzero(image[..., 1])[1].mean()
    return 1 + int(gap > 2) - int(gap < -2)


def make_fetch_reach():
    import gymnasium_robotics.utils.mujoco_utils as utilities
    import mujoco

    # It looks for a NumPy integer in a tuple of MuJoCo's enums, which MuJoCo 4 no longer finds equal.
    joints = IntEnum("mjtJoint", {name: int(value) for name, value in mujoco.mjtJoint.__members__.items()})
    utilities.mujoco = SimpleNamespace(**vars(mujoco) | {"mjtJoint": joints})
    return gym.make("FetchReach-v4")


def reach(obs):
    return np.append(np.clip(10 * (obs["desired_goal"] - obs["achieved_goal"]), -1, 1), 0)


#: What makes each task, and its expert.
SCRIPTED = {"FetchReach-v4": (make_fetch_reach, reach), "Catch": (Catch, catch)}
