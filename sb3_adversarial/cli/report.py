"""``sb3-adversarial report``"""

import argparse
from pathlib import Path

from sb3_adversarial.cli.parser import Parser, positive
from sb3_adversarial.reporting.report import write_report
from sb3_adversarial.training.run_folder import RunFolder


def add_arguments(parser: Parser) -> None:
    parser.add_argument("run", type=Path, help="a folder that train made")
    parser.add_argument("--out", "--output", "-o", type=Path, metavar="FILE", help="default: report.html in the run")
    parser.add_argument(
        "--dims", type=int, nargs=2, metavar=("X", "Y"), help="the observation dimensions of the reward map"
    )
    parser.add_argument(
        "--episodes", type=positive, default=10, help="policy episodes to compare; default: %(default)s"
    )


def run(arguments: argparse.Namespace) -> None:
    """Write one HTML page that says whether a run is working, and if not, why."""
    path = arguments.out or arguments.run / "report.html"
    print(f"{write_report(RunFolder(arguments.run), path, arguments.episodes, arguments.dims)}\nSaved to {path}")
