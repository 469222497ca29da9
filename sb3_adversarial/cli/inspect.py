"""``sb3-adversarial inspect``"""

import argparse

from sb3_adversarial.cli.parser import HINT, Parser, positive
from sb3_adversarial.contexts.encoders import infer_contexts
from sb3_adversarial.contexts.summary import describe_behaviours
from sb3_adversarial.data.demonstrations import Demonstrations, examine
from sb3_adversarial.sb3.models import make_env


def add_arguments(parser: Parser) -> None:
    parser.add_argument("file", help="demonstrations in any supported format")
    parser.add_env()
    parser.add_pairs("--hint", HINT)
    parser.add_argument("--contexts", type=positive, metavar="N", help="how many behaviours to find; default: chosen")


def run(arguments: argparse.Namespace) -> None:
    """Describe demonstrations and their behaviours. With --env, check them against it and replay their actions."""
    if arguments.env_arg and arguments.env is None:
        raise ValueError("--env-arg needs --env.")
    demonstrations = Demonstrations.load(arguments.file, **dict(arguments.hint or {}))
    print(demonstrations.summary())
    if arguments.env is not None:
        env = make_env(arguments.env, dict(arguments.env_arg or {}))
        print(*examine(demonstrations, env, arguments.env), sep="\n")
    if arguments.contexts or (demonstrations.contexts is None and demonstrations.n_episodes > 1):
        print(_behaviours(demonstrations, arguments.contexts))


def _behaviours(demonstrations: Demonstrations, count: int | None) -> str:
    try:
        return describe_behaviours(infer_contexts(demonstrations, count, seed=0).label(demonstrations))
    except ValueError as error:
        if count:
            raise
        return f"behaviours: unknown. {error}"
