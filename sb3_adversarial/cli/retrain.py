"""``sb3-adversarial retrain``"""

import argparse
from pathlib import Path

from sb3_adversarial.cli.parser import Parser, positive
from sb3_adversarial.presets.catalog import PRESETS
from sb3_adversarial.runs.folder import RunFolder
from sb3_adversarial.runs.retraining import DEFAULT_STEPS, DEFAULT_STEPS_WITHOUT_ACTIONS, REWARDS, retrain
from sb3_adversarial.runs.settings import DEFAULT_PRESET


def add_arguments(parser: Parser) -> None:
    parser.add_argument("run", type=Path, help="a folder that train made")
    parser.add_argument("--out", "--output", "-o", type=Path, required=True, metavar="DIR", help="a new folder")
    parser.add_env()
    parser.add_argument("--preset", type=str.lower, choices=PRESETS, help=f"the learner; default: {DEFAULT_PRESET}")
    rewards = "default: fitted, or its part for states where the run's policy fails in the changed environment"
    parser.add_argument("--reward", type=str.lower, choices=REWARDS, help=rewards)
    steps = f"default: {DEFAULT_STEPS}, or {DEFAULT_STEPS_WITHOUT_ACTIONS} on a reward of states"
    parser.add_argument("--steps", type=positive, help=steps)
    parser.add_argument("--n-envs", type=positive, help="default: the preset's, or 1 if the run had 1")
    parser.add_argument("--seed", type=int, help="default: 0")
    parser.add_pairs("--model-arg", "an argument for the SB3 model, such as gamma=0.97")


def run(arguments: argparse.Namespace) -> None:
    """Train a fresh policy on a run's learned reward, in the same environment or a changed one."""
    names = ("env", "env_arg", "preset", "steps", "n_envs", "seed", "model_arg")
    given = {name: value for name in names if (value := getattr(arguments, name)) is not None}
    pairs = {name: dict(value) for name, value in given.items() if isinstance(value, list)}
    retrain(RunFolder(arguments.run), arguments.out, given | pairs, arguments.reward)
