"""Argument parsing, and the turning of errors into one line."""

import re
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

import gymnasium as gym

from sb3_adversarial.cli import clone, demo, evaluate, export, inspect, record, report, retrain, train
from sb3_adversarial.cli.parser import Parser
from sb3_adversarial.core.version import __version__

_COMMANDS = (demo, record, inspect, clone, train, evaluate, report, retrain, export)
_USER_ERRORS = (ValueError, OSError, ImportError, FloatingPointError, gym.error.Error)
_TORCH_OUT_OF_MEMORY = re.compile("out of memory|not enough memory|can.t allocate memory")


def _parser() -> Parser:
    parser = Parser(prog="sb3-adversarial", description="Adversarial imitation learning with Stable-Baselines3.")
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in _COMMANDS:
        name = command.__name__.rpartition(".")[2]
        purpose = command.run.__doc__
        subparser = subparsers.add_parser(name, help=purpose, description=purpose)
        subparser.set_defaults(function=command.run)
        command.add_arguments(subparser)
    return parser


def _one_line(message: object) -> str:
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
