"""An environment that does to its own process what a cluster, a crash or a user would."""

import os
import signal
import time
from pathlib import Path

import gymnasium as gym
import numpy as np

from tests.third_party import Walk


class Troubled(Walk):
    """At its step number ``at``, the first process to find the file ``once`` deletes it and meets ``trouble``.

    :param trouble: "error"; "orphan", which kills the process whose id is in the file ``parent``; or the name of a
        signal for itself.
    :param also: Another process that gets the signal, as all do from a terminal.
    """

    def __init__(self, trouble=None, at=20, also=None, noise=0):
        super().__init__()
        self.trouble, self.at, self.also, self.noise, self.steps = trouble, at, also, noise, 0

    def step(self, action):
        self.steps += 1
        if self.trouble and self.steps == self.at and self._is_first():
            if self.trouble == "error":
                raise RuntimeError("The simulator broke.")
            if self.trouble == "orphan":
                os.kill(int(Path("parent").read_text()), signal.SIGKILL)
            else:
                for process in filter(None, (self.also, os.getpid())):
                    os.kill(process, getattr(signal, self.trouble))
            time.sleep(0.2)
        obs, *rest = super().step(action)
        return obs + (np.random.uniform(0, self.noise) if self.noise else 0), *rest

    def _is_first(self):
        try:
            Path("once").unlink()
        except FileNotFoundError:
            return False
        return True


gym.register("Troubled-v0", Troubled)
