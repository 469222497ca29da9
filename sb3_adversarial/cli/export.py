"""``sb3-adversarial export``"""

import argparse
from contextlib import closing
from pathlib import Path

from sb3_adversarial.cli.parser import Parser
from sb3_adversarial.export.onnx import export_onnx
from sb3_adversarial.runs.folder import RunFolder


def add_arguments(parser: Parser) -> None:
    parser.add_argument("run", type=Path, help="a folder that train or clone made")


def run(arguments: argparse.Namespace) -> None:
    """Write a run's policy and reward into its folder as ONNX, to use without torch or SB3."""
    folder = RunFolder(arguments.run)
    policy = folder.path / "policy.onnx"
    reward = folder.path / "reward.onnx"
    with closing(folder.playback() if folder.settings.is_clone else folder.environment().make()) as env:
        print(f"{policy}: {export_onnx(folder.model(env), policy, folder.demonstrations())}")
    if folder.settings.is_clone:
        return
    print(f"{reward}: {export_onnx(folder.reward(), reward)}")
    if folder.files.fitted_reward.exists():
        fitted = folder.files.fitted_reward.with_suffix(".onnx")
        print(f"{fitted}: {export_onnx(folder.fitted_reward(), fitted)}")
