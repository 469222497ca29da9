"""The ``demo`` command."""

import argparse

import numpy as np
import torch as th

from sb3_adversarial.cli.parser import Parser
from sb3_adversarial.data.demonstrations import Demonstrations
from sb3_adversarial.evaluation.comparison import mean_return
from sb3_adversarial.evaluation.trial import Trial
from sb3_adversarial.presets.prepare import prepare
from sb3_adversarial.runs.progress import TrainingProgress
from sb3_adversarial.sb3.models import make_env

ENV = "Pendulum-v1"
STEPS = 20_000


def swing_up(obs: np.ndarray) -> np.ndarray:
    """The expert: it pumps energy into the pendulum, and balances it near the top."""
    cos, sin, speed = obs
    energy = speed**2 / 30 + cos - 1
    return np.clip([-10 * sin - 2 * speed if cos > 0.85 else -5 * energy * speed], -2, 2)


def add_arguments(parser: Parser) -> None:
    parser.add_argument("--seed", type=int, default=0, help="default: %(default)s")


def run(arguments: argparse.Namespace) -> None:
    """Learn to swing a pendulum up from one demonstration, where cloning it fails."""
    th.set_num_threads(1)  # Networks this small are slower on more.
    print(f"GAIL on {ENV}, from one demonstration. The policy never sees the true reward.", flush=True)
    expert = Demonstrations.record(swing_up, ENV, 1, seed=0)
    model, callback = prepare(ENV, expert, preset="off-policy", seed=arguments.seed)
    trial = Trial()
    env = make_env(ENV, {}, trial.episodes)
    cloned = mean_return(trial.play(model, env))
    model.learn(STEPS, callback=[callback, TrainingProgress(STEPS)])
    print(f"Over {trial}:")
    print(f"random return:  {mean_return(trial.play_randomly(env)):7.1f}")
    print(f"cloned return:  {cloned:7.1f}")
    print(f"learned return: {mean_return(trial.play(model, env)):7.1f}")
    print(f"expert return:  {mean_return(Demonstrations.record(swing_up, env, trial.episodes, trial.seed)):7.1f}")
