"""The kinds of arguments that the commands share."""

import argparse
import json
import re
from pathlib import Path
from typing import NoReturn

from sb3_adversarial.evaluation.trial import Trial
from sb3_adversarial.sb3.models import ALGORITHMS

HINT = "a hint for Demonstrations.load, such as episode_length=200"


def _key_value(text: str) -> tuple[str, object]:
    key, separator, value = text.partition("=")
    if not separator:
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, got {text!r}")
    try:
        return key, json.loads({"True": "true", "False": "false", "None": "null"}.get(value, value))
    except RecursionError:
        raise argparse.ArgumentTypeError(f"the value of {key} is nested too deeply") from None
    except json.JSONDecodeError:
        # JSON has no .01 or 1., which people type.
        return key, float(value) if re.fullmatch(r"[-+]?(\.\d+|\d+\.)([eE][-+]?\d+)?", value) else value


def positive(text: str) -> int:
    value = float(text)
    if not (value >= 1 and value.is_integer()):
        raise argparse.ArgumentTypeError(f"expected a whole number of at least 1, got {text!r}")
    return int(value)


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message} (see '{self.prog} --help')\n")

    def add_pairs(self, flag: str, meaning: str) -> None:
        help_text = f"{meaning}; VALUE is JSON or text; repeatable"
        self.add_argument(flag, type=_key_value, action="append", metavar="KEY=VALUE", help=help_text)

    def add_env(self, required: bool = False) -> None:
        self.add_argument("--env", metavar="ID", required=required, help="a Gymnasium id, or 'module:ID' for your own")
        self.add_pairs("--env-arg", "an argument for gymnasium.make")

    def add_cameras(self) -> None:
        resize = "bring all images to this size, as they are read"
        self.add_argument("--resize", type=positive, nargs=2, metavar=("HEIGHT", "WIDTH"), help=resize)
        self.add_argument("--frame-stack", type=positive, metavar="N", help="show the policy the last N observations")

    def add_policy(self) -> None:
        self.add_argument("model", type=Path, help="a run folder, or a model.zip that you trust")
        self.add_env()
        self.add_argument("--algo", type=str.upper, choices=ALGORITHMS, metavar="NAME", help="default: from the model")
        self.add_argument(
            "--vecnormalize", type=Path, metavar="FILE", help="default: a vecnormalize.pkl beside the model"
        )
        self.add_episodes()

    def add_episodes(self) -> None:
        self.add_argument("--episodes", type=positive, default=Trial.episodes, help="default: %(default)s")
        self.add_argument("--seed", type=int, default=0, help="default: %(default)s")
        self.add_argument("--stochastic", action="store_true", help="sample actions; by default the likeliest is taken")

    def add_comparison(self) -> None:
        """After ``add_policy`` or ``add_episodes``."""
        self.set_defaults(seed=Trial.seed)
        self.add_argument("--no-clone", dest="clone", action="store_false", help="do not compare with cloning")
        self.add_argument("--json", action="store_true", help="print the figures as JSON, and nothing else")


def trial_of(arguments: argparse.Namespace) -> Trial:
    return Trial(arguments.episodes, arguments.seed, not arguments.stochastic)
