"""Tasks whose demonstrations come from a script: a robot arm, a maze, a game from pixels, a lander flown by keys."""

from collections import deque
from enum import IntEnum
from functools import partial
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


def make_fetch(task):
    import gymnasium_robotics.utils.mujoco_utils as utilities
    import mujoco

    # It looks for a NumPy integer in a tuple of MuJoCo's enums, which MuJoCo 4 no longer finds equal.
    joints = IntEnum("mjtJoint", {name: int(value) for name, value in mujoco.mjtJoint.__members__.items()})
    utilities.mujoco = SimpleNamespace(**vars(mujoco) | {"mjtJoint": joints})
    return gym.make(task, disable_env_checker=True)


def reach(obs):
    return np.append(np.clip(10 * (obs["desired_goal"] - obs["achieved_goal"]), -1, 1), 0)


def make_maze():
    """Its episodes go on at the goal, so that the ball has to stay there."""
    import gymnasium_robotics

    gym.register_envs(gymnasium_robotics)
    return gym.make("PointMaze_UMazeDense-v3", max_episode_steps=200)


def round_the_bend(obs):
    """The maze has three rows, at y = −1, 0 and 1, and they are joined at x = 1."""
    position, velocity, goal = obs["observation"][:2], obs["observation"][2:], obs["desired_goal"]
    row, goal_row = np.round([position[1], goal[1]])
    target = goal
    if row != goal_row:
        target = np.array([1, row if row and position[0] < 0.75 else goal_row])
    return np.clip(10 * (target - position) - 1.5 * velocity, -1, 1)


class HesitantPicker:
    """Picks and places as a person might. It pauses at random, and comes at the block from the left or the right."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.goal = None

    def __call__(self, obs):
        gripper, block = obs["observation"][:3], obs["achieved_goal"]
        if not np.array_equal(self.goal, obs["desired_goal"]):
            self.goal = obs["desired_goal"].copy()
            self.side = self.rng.choice([-0.07, 0.07])
            self.stage = self.pause = self.closing = 0
        fingers = 1.0 if self.stage < 3 else -1.0
        if self.pause or self.rng.random() < 0.06:
            self.pause = self.pause - 1 if self.pause else self.rng.integers(1, 4)
            return np.array([0, 0, 0, fingers])
        waypoints = [block + np.array([0, self.side, 0.08]), block + np.array([0, 0, 0.05]), block, block]
        gap = (waypoints[self.stage] - gripper) if self.stage < 4 else self.goal - block
        self.closing += self.stage == 3
        if (self.stage < 3 and np.linalg.norm(gap) < (0.03, 0.015, 0.01)[self.stage]) or self.closing == 2:
            self.stage += 1
            self.closing = 0
        return np.append(np.clip(15 * gap + self.rng.normal(0, 0.05, 3), -1, 1), fingers)


class KeyboardPilot:
    """Flies the continuous lander as a person would: it sees each frame late, and holds a key for a while."""

    #: In frames, of which there are 50 a second.
    DELAY = 6
    HOLD = (2, 6)

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.seen = deque(maxlen=self.DELAY + 1)
        self.keys = np.zeros(2)
        self.frames_held = np.zeros(2, int)

    def __call__(self, obs):
        if self.seen and obs[1] > self.seen[-1][1] + 0.5:  # A new episode has begun, at the top.
            self.seen.clear()
        self.seen.append(obs)
        x, y, x_speed, y_speed, angle, spin, *legs = self.seen[0]
        tilt = np.clip(0.3 * x + 0.5 * x_speed, -0.3, 0.3)
        turn = angle + 0.8 * spin - tilt
        descent = 0.1 + 0.35 * max(y - 0.5 * abs(x), 0)
        wanted = [1.0 if y_speed < -descent else -1.0, np.sign(turn) * (abs(turn) > 0.15)]
        is_free = self.frames_held <= 0
        self.keys = np.where(is_free, [-1.0, 0.0] if any(legs) else wanted, self.keys)
        self.frames_held = np.where(is_free, self.rng.integers(*self.HOLD, size=2), self.frames_held) - 1
        return self.keys


#: What makes each task, and its expert.
SCRIPTED = {
    "FetchReach-v4": (partial(make_fetch, "FetchReach-v4"), reach),
    "PointMaze": (make_maze, round_the_bend),
    "Catch": (Catch, catch),
}
PICK_AND_PLACE = "FetchPickAndPlace-v4"
PILOTED = "LunarLanderContinuous-v3"
