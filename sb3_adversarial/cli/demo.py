"""The ``demo`` command."""

import argparse
from importlib.resources import as_file, files

import torch as th
from stable_baselines3 import PPO

from sb3_adversarial.adversarial.callback import TrainDiscriminatorCallback
from sb3_adversarial.cli.parser import Parser
from sb3_adversarial.data.demonstrations import Demonstrations
from sb3_adversarial.evaluation.comparison import mean_return
from sb3_adversarial.evaluation.trial import Trial
from sb3_adversarial.presets.plain import QUICK_PPO
from sb3_adversarial.runs.progress import TrainingProgress
from sb3_adversarial.sb3.models import make_env

_ENV = "CartPole-v1"
_STEPS = 61_440


def add_arguments(parser: Parser) -> None:
    parser.add_argument("--seed", type=int, default=0, help="default: %(default)s")


def run(arguments: argparse.Namespace) -> None:
    """Learn to balance a pole with AIRL, from demonstrations that ship with the package."""
    th.set_num_threads(1)  # Networks this small are slower on more.
    with as_file(files("sb3_adversarial.cli") / "cartpole.npz") as path:
        expert = Demonstrations.load(path)
    print(
        f"AIRL on {_ENV}, from {expert.n_episodes} demonstrations. The policy never sees the true reward.", flush=True
    )
    model = PPO("MlpPolicy", make_env(_ENV, {}, 8), seed=arguments.seed, device="cpu", **QUICK_PPO)
    model.learn(_STEPS, callback=[TrainDiscriminatorCallback("AIRL", expert), TrainingProgress(_STEPS)])
    trial = Trial()
    env = make_env(_ENV, {}, trial.episodes)
    print(f"Over {trial}:")
    print(f"random return:  {mean_return(trial.play_randomly(env)):6.1f}")
    print(f"learned return: {mean_return(trial.play(model, env)):6.1f}")
    print(f"expert return:  {mean_return(expert):6.1f}")
