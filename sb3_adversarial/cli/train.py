"""``sb3-adversarial train``"""

import argparse
from pathlib import Path

from sb3_adversarial.cli.parser import HINT, Parser, positive
from sb3_adversarial.learners.models import ALGORITHMS
from sb3_adversarial.learners.presets import PRESETS
from sb3_adversarial.training import folder_training
from sb3_adversarial.training.run_folder import DEFAULTS, NO_PRESET


def add_arguments(parser: Parser) -> None:
    parser.add_env()
    parser.add_argument("--demos", metavar="FILE", help="demonstrations in any supported format")
    parser.add_argument("--out", "--output", "-o", type=Path, metavar="RUN", help="a new folder; default: under runs/")
    parser.add_argument("--resume", nargs="?", const=True, type=Path, metavar="RUN", help="go on with a stopped run")
    parser.add_argument("--steps", type=positive, help=f"environment steps in all; default: {DEFAULTS['steps']}")
    presets = "fast: the least time (default); frugal: the fewest steps; none: a plain model"
    parser.add_argument("--preset", type=str.lower, choices=[*PRESETS, NO_PRESET], help=presets)
    algorithms = f"{', '.join(ALGORITHMS)}; any but PPO runs with no preset"
    parser.add_argument("--algo", type=str.upper, choices=ALGORITHMS, metavar="NAME", help=algorithms)
    parser.add_argument("--stop-distance", type=float, help="stop once the policy is this near the demonstrations")
    parser.add_argument("--discriminator", metavar="NAME", help="AIRL, GAIL, or another; default: GAIL")
    parser.add_argument("--n-envs", type=positive, help="default: the preset's; with none, 8 for PPO, else 1")
    parser.add_argument("--normalize", action="store_true", default=None, help="standardise the policy's observations")
    parser.add_argument(
        "--clone", action="store_true", default=None, help="start from behaviour cloning, as presets do"
    )
    parser.add_argument(
        "--save-freq", type=positive, help=f"steps between checkpoints; default: {DEFAULTS['save_freq']}"
    )
    parser.add_argument("--seed", type=int, help="default: 0")
    parser.add_pairs("--hint", HINT)
    parser.add_pairs("--model-arg", "an argument for the SB3 model, such as gamma=0.97")
    parser.add_pairs("--callback-arg", "an argument for the callback, such as gradient_steps=20")
    parser.add_pairs("--discriminator-arg", "an argument for the discriminator, such as inputs='[\"obs\"]'")


def run(arguments: argparse.Namespace) -> None:
    """Imitate demonstrations, into a run folder. Ctrl-C saves, and --resume goes on."""
    given = {name: value for name in DEFAULTS if (value := getattr(arguments, name)) is not None}
    given = {name: dict(value) if isinstance(value, list) else value for name, value in given.items()}
    if arguments.resume is None:
        folder_training.train(arguments.out, given)
    elif arguments.resume is not True and arguments.out and arguments.out.resolve() != arguments.resume.resolve():
        raise ValueError("A run goes on in its own folder. Leave out --out, or copy the run there and resume the copy.")
    else:
        folder_training.resume(arguments.out if arguments.resume is True else arguments.resume, given)
