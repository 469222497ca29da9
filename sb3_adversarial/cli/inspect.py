"""``sb3-adversarial inspect``"""

import argparse

from sb3_adversarial.cli.parser import HINT, Parser
from sb3_adversarial.data.demonstrations import Demonstrations, examine
from sb3_adversarial.learners.models import make_env


def add_arguments(parser: Parser) -> None:
    parser.add_argument("file", help="demonstrations in any supported format")
    parser.add_env()
    parser.add_pairs("--hint", HINT)


def run(arguments: argparse.Namespace) -> None:
    """Describe demonstrations, and with --env, check them against an environment and replay their actions."""
    if arguments.env_arg and arguments.env is None:
        raise ValueError("--env-arg needs --env.")
    demonstrations = Demonstrations.load(arguments.file, **dict(arguments.hint or {}))
    print(demonstrations.summary())
    if arguments.env is not None:
        env = make_env(arguments.env, dict(arguments.env_arg or {}))
        print(*examine(demonstrations, env, arguments.env), sep="\n")
