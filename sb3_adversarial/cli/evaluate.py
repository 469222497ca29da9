"""``sb3-adversarial evaluate``"""

import argparse
import math

from sb3_adversarial.cli.parser import Parser
from sb3_adversarial.cli.playing import play
from sb3_adversarial.data.demonstrations import Demonstrations
from sb3_adversarial.reporting.evaluation import mean_return, normalized_score, random_return


def add_arguments(parser: Parser) -> None:
    parser.add_policy()
    parser.add_argument(
        "--demos", metavar="FILE", help="demonstrations with rewards, for the score; default: the run's"
    )


def run(arguments: argparse.Namespace) -> None:
    """Measure a model's true return and, where the expert's is known, its normalised score."""
    expert = None if arguments.demos is None else Demonstrations.load(arguments.demos)
    played, env, folder = play(arguments)
    returns = played.returns
    assert returns is not None
    print(f"return: {returns.mean():.1f} ± {returns.std():.1f} over {played.n_episodes} episodes")
    if expert is None and folder is not None and arguments.env in (None, folder.settings["env"]):
        expert = folder.demonstrations()
    if expert is None or expert.returns is None:
        print("normalised score: unknown; it needs --demos with rewards")
        return
    random = random_return(env, arguments.episodes, arguments.seed)
    score = normalized_score(returns.mean(), random, mean_return(expert))
    print(f"expert: {mean_return(expert):.1f}\nrandom: {random:.1f}")
    print(f"normalised score: {'unknown; the expert does not beat random' if math.isnan(score) else f'{score:.2f}'}")
