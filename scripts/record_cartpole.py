"""Writes the CartPole demonstrations that the simulator benchmark uses."""

from pathlib import Path

import numpy as np

from sb3_adversarial import Demonstrations

PATH = Path(__file__).parent.parent / "benchmarks/data/CartPole-v1.npz"
GAINS = np.array([0.5, 1.0, 15.0, 3.0])


def make():
    rng = np.random.default_rng(0)

    def controller(obs):
        # A little noise makes the expert wander, and so shows how it recovers.
        return int(GAINS @ obs + rng.logistic(scale=0.3) > 0)

    return Demonstrations.record(controller, "CartPole-v1", n_episodes=10, seed=0)


if __name__ == "__main__":
    demonstrations = make()
    demonstrations.save(PATH)
    print(demonstrations)
