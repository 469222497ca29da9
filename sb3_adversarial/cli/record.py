"""``sb3-adversarial record``"""

import argparse
from pathlib import Path

from sb3_adversarial.cli.parser import Parser
from sb3_adversarial.cli.playing import play


def add_arguments(parser: Parser) -> None:
    parser.add_policy()
    parser.add_argument("--out", "--output", "-o", type=Path, required=True, metavar="FILE", help="a new file to write")


def run(arguments: argparse.Namespace) -> None:
    """Record demonstrations from an SB3 model."""
    if arguments.out.exists():
        raise FileExistsError(f"{arguments.out} already exists. Remove it, or choose another --out.")
    demonstrations = play(arguments)[0]
    demonstrations.save(arguments.out)
    print(f"{demonstrations.summary()}\nSaved to {arguments.out}")
