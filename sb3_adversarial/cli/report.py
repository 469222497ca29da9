"""``sb3-adversarial report``"""

import argparse
import json
import sys
from pathlib import Path

from sb3_adversarial.cli.parser import Parser, trial_of
from sb3_adversarial.evaluation import summary
from sb3_adversarial.report.clone_run import UNMEASURED, write_clone_report
from sb3_adversarial.report.one_run import Contents, write_report
from sb3_adversarial.report.page import SIGNATURE
from sb3_adversarial.report.several_runs import common_folder, write_several
from sb3_adversarial.runs import sets
from sb3_adversarial.runs.cloning import errors_data
from sb3_adversarial.runs.folder import RunFolder


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def add_arguments(parser: Parser) -> None:
    parser.add_argument("runs", type=Path, nargs="+", metavar="RUN", help="folders that train, clone or retrain made")
    parser.add_argument("--out", "--output", "-o", type=Path, metavar="FILE", help="default: report.html in the run")
    parser.add_episodes()
    parser.add_comparison()
    dims = "the observation dimensions of the reward map; default: the two that matter most"
    parser.add_argument("--dims", type=int, nargs=2, metavar=("X", "Y"), help=dims)
    for role in ("obs", "action"):
        meaning = f"a name for each {role} dimension; default: the demonstrations' columns"
        parser.add_argument(f"--{role}-names", type=_names, metavar="A,B,...", help=meaning)
    parser.add_argument("--no-film", dest="film", action="store_false", help="do not render the environment")


def _run_paths(given: list[Path]) -> list[Path]:
    paths: dict[Path, Path] = {}
    for path in map(Path.expanduser, given):
        paths |= {run.resolve(): run for run in sets.members(path) or [RunFolder(path).path]}
    return list(paths.values())


def run(arguments: argparse.Namespace) -> None:
    """Write one HTML page that says whether a run is working, and what to try next. Several runs get intervals."""
    paths = _run_paths(arguments.runs)
    choices = (arguments.clone, arguments.film, arguments.dims, arguments.obs_names, arguments.action_names)
    contents = Contents(trial_of(arguments), *choices)
    folder = arguments.runs[0].expanduser() if len(arguments.runs) == 1 else common_folder(paths)
    path = arguments.out or folder / "report.html"
    if len(paths) == 1 and RunFolder(paths[0]).settings.is_clone:
        errors = write_clone_report(RunFolder(paths[0]), path, contents)
        text = UNMEASURED if errors is None else errors.text()
        data = errors_data(errors)
    elif len(paths) == 1:
        comparison = write_report(RunFolder(paths[0]), path, contents)
        text = summary.full_text(comparison)
        data = summary.to_data(comparison)
    elif arguments.out is None and path.exists() and SIGNATURE.encode() not in path.read_bytes():
        raise FileExistsError(f"{path} already exists, and is not a report on runs. Choose another --out.")
    else:
        text, data = write_several(paths, path, contents)
    print(json.dumps(data, indent=2) if arguments.json else text)
    print(f"Saved to {path}", file=sys.stderr if arguments.json else sys.stdout)
