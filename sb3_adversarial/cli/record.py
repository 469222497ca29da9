"""``sb3-adversarial record``"""

import argparse
from contextlib import closing
from pathlib import Path

from sb3_adversarial.cli.parser import Parser, positive
from sb3_adversarial.cli.playing import play
from sb3_adversarial.data.demonstrations import Demonstrations
from sb3_adversarial.recording.controls import COMMANDS
from sb3_adversarial.recording.human import make_watchable, record_human
from sb3_adversarial.sb3.models import ALGORITHMS

_MODEL_EPISODES = 20
_FOR_A_MODEL = ("model", "algo", "vecnormalize", "stochastic")
_FOR_A_PERSON = ("key", "speed", "append")


def add_arguments(parser: Parser) -> None:
    parser.add_argument("model", type=Path, nargs="?", help="a run folder, or a model.zip that you trust")
    parser.add_env()
    parser.add_argument("--out", "--output", "-o", type=Path, required=True, metavar="FILE", help="a new file to write")
    parser.add_argument("--episodes", type=positive, help=f"default: {_MODEL_EPISODES}; with --human, until you quit")
    parser.add_argument("--seed", type=int, help="default: 0; with --human, a new one each time")
    parser.add_argument("--algo", type=str.upper, choices=ALGORITHMS, metavar="NAME", help="default: from the model")
    parser.add_argument(
        "--vecnormalize", type=Path, metavar="FILE", help="default: a vecnormalize.pkl beside the model"
    )
    parser.add_argument("--stochastic", action="store_true", help="sample actions; by default the likeliest is taken")
    parser.add_argument("--human", action="store_true", help="play yourself, with the keyboard or a gamepad")
    parser.add_pairs("--key", f"with --human: a key's action, such as left=1, or one of {', '.join(COMMANDS)}")
    parser.add_argument("--speed", type=float, help="with --human: 0.5 is half speed, and 0 a step for each key")
    parser.add_argument("--append", action="store_true", help="with --human: add to FILE if it exists")


def run(arguments: argparse.Namespace) -> None:
    """Record demonstrations from an SB3 model, or with --human, by playing."""
    for name in _FOR_A_MODEL if arguments.human else _FOR_A_PERSON:
        if (value := getattr(arguments, name)) is not None and value is not False:
            given = f"The model {value}" if name == "model" else f"--{name}"
            raise ValueError(f"{given} {'does not go with' if arguments.human else 'needs'} --human.")
    demonstrations = _by_hand(arguments) if arguments.human else _from_model(arguments)
    print("Nothing was saved." if demonstrations is None else f"{demonstrations.summary()}\nSaved to {arguments.out}")


def _by_hand(arguments: argparse.Namespace) -> Demonstrations | None:
    if arguments.env is None:
        raise ValueError("Say what to play: --env ID.")
    keys = dict(arguments.key or {})
    speed = 1.0 if arguments.speed is None else arguments.speed
    with closing(make_watchable(arguments.env, dict(arguments.env_arg or {}))) as env:
        return record_human(
            env, arguments.out, arguments.episodes, arguments.seed, keys=keys, speed=speed, append=arguments.append
        )


def _from_model(arguments: argparse.Namespace) -> Demonstrations:
    if arguments.model is None:
        raise ValueError("Say who plays: a run folder or a model.zip, or --human.")
    if arguments.out.exists():
        raise FileExistsError(f"{arguments.out} already exists. Remove it, or choose another --out.")
    arguments.episodes = arguments.episodes or _MODEL_EPISODES
    arguments.seed = arguments.seed or 0
    demonstrations = play(arguments)
    demonstrations.save(arguments.out)
    return demonstrations
