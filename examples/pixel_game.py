"""A policy learns to catch a falling ball from pixels alone.

With --human you give the demonstrations yourself, with the arrow keys. That needs the extra human.
"""

import sys

import gymnasium as gym
import numpy as np

from sb3_adversarial import Demonstrations, prepare, record_human


class Catch(gym.Env):
    """On a board of 6 by 6, the paddle moves left, stays or moves right. The return is 1 if it catches the ball."""

    metadata = {"render_fps": 3}  # noqa: RUF012
    observation_space = gym.spaces.Box(0, 255, (36, 36, 1), np.uint8)
    action_space = gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row, (self.ball, self.paddle) = 0, self.np_random.integers(6, size=2)
        return self.pixels(), {}

    def step(self, action):
        self.row, self.paddle = self.row + 1, np.clip(self.paddle + action - 1, 0, 5)
        has_landed = self.row == 5
        return self.pixels(), float(has_landed and self.ball == self.paddle), has_landed, False, {}

    def pixels(self):
        board = np.zeros((6, 6, 1), np.uint8)
        board[5, self.paddle], board[self.row, self.ball] = 128, 255
        return board.repeat(6, axis=0).repeat(6, axis=1)


def follow_the_ball(obs):
    return 1 + np.sign(game.ball - game.paddle)


game = Catch()
if "--human" in sys.argv:
    expert = record_human(game, "catch.npz", append=True) or sys.exit("There are no episodes to learn from.")
else:
    expert = Demonstrations.record(follow_the_ball, game, n_episodes=60, seed=0)

model, callback = prepare(Catch, expert, preset="frugal", seed=0)  # Images get a CNN.
model.learn(5_000, callback=callback)

for name, policy in {"idle": lambda obs: 1, "expert": follow_the_ball, "learned": model}.items():
    print(f"{name} return: {Demonstrations.record(policy, game, 100, seed=1000).returns.mean():.2f}")
