"""Argument parsing, and the turning of errors into one line."""

import argparse
import json
import re
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym

from sb3_adversarial.cli import commands, demo
from sb3_adversarial.core.version import __version__
from sb3_adversarial.learners.models import ALGORITHMS
from sb3_adversarial.learners.presets import PRESETS
from sb3_adversarial.training.run_folder import DEFAULTS, NO_PRESET

_USER_ERRORS = (ValueError, OSError, ImportError, FloatingPointError, gym.error.Error)
_TORCH_OUT_OF_MEMORY = re.compile("out of memory|not enough memory|can.t allocate memory")


def _key_value(text: str) -> tuple[str, Any]:
    key, separator, value = text.partition("=")
    if not separator:
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, got {text!r}")
    try:
        return key, json.loads({"True": "true", "False": "false", "None": "null"}.get(value, value))
    except json.JSONDecodeError:
        # JSON has no .01 or 1., which people type.
        return key, float(value) if re.fullmatch(r"[-+]?(\.\d+|\d+\.)([eE][-+]?\d+)?", value) else value


def _positive(text: str) -> int:
    value = float(text)
    if not (value >= 1 and value.is_integer()):
        raise argparse.ArgumentTypeError(f"expected a whole number of at least 1, got {text!r}")
    return int(value)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> Any:
        self.exit(2, f"error: {message} (see '{self.prog} --help')\n")

    def add_pairs(self, flag: str, meaning: str) -> None:
        help_text = f"{meaning}; VALUE is JSON or text; repeatable"
        self.add_argument(flag, type=_key_value, action="append", metavar="KEY=VALUE", help=help_text)

    def add_env(self, required: bool = False) -> None:
        self.add_argument("--env", metavar="ID", required=required, help="a Gymnasium id, or 'module:ID' for your own")
        self.add_pairs("--env-arg", "an argument for gymnasium.make")

    def add_policy(self) -> None:
        self.add_argument("model", type=Path, help="a run folder, or a model.zip that you trust")
        self.add_env()
        self.add_argument("--algo", type=str.upper, choices=ALGORITHMS, metavar="NAME", help="default: from the model")
        self.add_argument(
            "--vecnormalize", type=Path, metavar="FILE", help="default: a vecnormalize.pkl beside the model"
        )
        self.add_argument("--episodes", type=_positive, default=20, help="default: %(default)s")
        self.add_argument("--seed", type=int, default=0, help="default: %(default)s")
        self.add_argument("--stochastic", action="store_true", help="sample actions; by default the likeliest is taken")


def _parser() -> _Parser:
    parser = _Parser(prog="sb3-adversarial", description="Adversarial imitation learning with Stable-Baselines3.")
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, function: Any) -> Any:
        subparser = subparsers.add_parser(name, help=function.__doc__, description=function.__doc__)
        subparser.set_defaults(function=function)
        return subparser

    hint = "a hint for Demonstrations.load, such as episode_length=200"
    command("demo", demo.demo).add_argument("--seed", type=int, default=0, help="default: %(default)s")

    sub = command("record", commands.record)
    sub.add_policy()
    sub.add_argument("--out", "--output", "-o", type=Path, required=True, metavar="FILE", help="a new file to write")

    sub = command("inspect", commands.inspect)
    sub.add_argument("file", help="demonstrations in any supported format")
    sub.add_env()
    sub.add_pairs("--hint", hint)

    sub = command("train", commands.train)
    sub.add_env()
    sub.add_argument("--demos", metavar="FILE", help="demonstrations in any supported format")
    sub.add_argument("--out", "--output", "-o", type=Path, metavar="RUN", help="a new folder; default: under runs/")
    sub.add_argument("--resume", nargs="?", const=True, type=Path, metavar="RUN", help="go on with a stopped run")
    sub.add_argument("--steps", type=_positive, help=f"environment steps in all; default: {DEFAULTS['steps']}")
    presets = "fast: the least time (default); frugal: the fewest steps; none: a plain model"
    sub.add_argument("--preset", type=str.lower, choices=[*PRESETS, NO_PRESET], help=presets)
    algorithms = f"{', '.join(ALGORITHMS)}; any but PPO runs with no preset"
    sub.add_argument("--algo", type=str.upper, choices=ALGORITHMS, metavar="NAME", help=algorithms)
    sub.add_argument("--stop-distance", type=float, help="stop once the policy is this near the demonstrations")
    sub.add_argument("--discriminator", metavar="NAME", help="AIRL, GAIL, or another; default: GAIL")
    sub.add_argument("--n-envs", type=_positive, help="default: the preset's; with none, 8 for PPO, else 1")
    sub.add_argument("--normalize", action="store_true", default=None, help="standardise the policy's observations")
    sub.add_argument("--clone", action="store_true", default=None, help="start from behaviour cloning, as presets do")
    sub.add_argument("--save-freq", type=_positive, help=f"steps between checkpoints; default: {DEFAULTS['save_freq']}")
    sub.add_argument("--seed", type=int, help="default: 0")
    sub.add_pairs("--hint", hint)
    sub.add_pairs("--model-arg", "an argument for the SB3 model, such as gamma=0.97")
    sub.add_pairs("--callback-arg", "an argument for the callback, such as gradient_steps=20")
    sub.add_pairs("--discriminator-arg", "an argument for the discriminator, such as inputs='[\"obs\"]'")

    sub = command("evaluate", commands.evaluate)
    sub.add_policy()
    sub.add_argument("--demos", metavar="FILE", help="demonstrations with rewards, for the score; default: the run's")

    sub = command("report", commands.report)
    sub.add_argument("run", type=Path, help="a folder that train made")
    sub.add_argument("--out", "--output", "-o", type=Path, metavar="FILE", help="default: report.html in the run")
    sub.add_argument(
        "--dims", type=int, nargs=2, metavar=("X", "Y"), help="the observation dimensions of the reward map"
    )
    sub.add_argument("--episodes", type=_positive, default=10, help="policy episodes to compare; default: %(default)s")
    return parser


def _one_line(message: Any) -> str:
    return " ".join(str(message).split())


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    # A shell leaves the ~ of --out=~/run as it is.
    vars(arguments).update(
        {name: path.expanduser() for name, path in vars(arguments).items() if isinstance(path, Path)}
    )
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print(f"warning: {_one_line(message)}", file=sys.stderr)
        try:
            arguments.function(arguments)
        except _USER_ERRORS as error:
            print(f"error: {_one_line(error)}", file=sys.stderr)
            return 1
        except (MemoryError, RuntimeError) as error:
            if isinstance(error, RuntimeError) and not _TORCH_OUT_OF_MEMORY.search(str(error)):
                raise
            advice = "Lower --n-envs, or the model's buffer_size, n_steps or batch_size with --model-arg."
            print(f"error: Out of memory ({_one_line(error) or 'no details'}). {advice}", file=sys.stderr)
            return 1
        except KeyboardInterrupt as interrupt:
            print(f"Interrupted. {interrupt}".strip(), file=sys.stderr)
            return 130
    return 0
