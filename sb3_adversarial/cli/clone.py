"""``sb3-adversarial clone``"""

import json
import sys
from argparse import Namespace
from pathlib import Path

from sb3_adversarial.cli.parser import HINT, Parser
from sb3_adversarial.presets.catalog import PRESETS
from sb3_adversarial.runs.cloning import CHUNKED, HELD_OUT, clone, errors_data


def add_arguments(parser: Parser) -> None:
    parser.add_argument("--demos", metavar="FILE", required=True, help="demonstrations in any supported format")
    parser.add_argument("--out", "--output", "-o", type=Path, metavar="RUN", required=True, help="a new folder")
    presets = f"default: {CHUNKED}, or fast for discrete actions"
    parser.add_argument("--preset", type=str.lower, choices=list(PRESETS), help=presets)
    held_out = "the share of the episodes on which the error is measured; default: %(default)s"
    parser.add_argument("--held-out", type=float, default=HELD_OUT, metavar="SHARE", help=held_out)
    parser.add_argument("--seed", type=int, default=0, help="default: %(default)s")
    parser.add_cameras()
    parser.add_pairs("--hint", HINT)
    parser.add_pairs("--model-arg", "an argument for the model, such as cloning_steps=5000")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON, and nothing else")


def run(arguments: Namespace) -> None:
    """Clone demonstrations with no environment, and measure the error on episodes that were held out."""
    names = ("demos", "out", "preset", "held_out", "seed", "resize", "frame_stack")
    given = {name: getattr(arguments, name) for name in names}
    errors = clone(**given, hint=dict(arguments.hint or {}), model_arg=dict(arguments.model_arg or {})).errors
    if arguments.json:
        print(json.dumps(errors_data(errors), indent=2))
    elif errors is not None:
        print(errors.text())
    print(f"Saved to {arguments.out}", file=sys.stderr if arguments.json else sys.stdout)
