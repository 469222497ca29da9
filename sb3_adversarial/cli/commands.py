"""The commands: arguments in, calls out."""

import argparse
import math

from stable_baselines3.common.vec_env import VecEnv

from sb3_adversarial.data.demonstrations import Demonstrations, examine
from sb3_adversarial.learners.models import make_env
from sb3_adversarial.learners.saving import load_model
from sb3_adversarial.reporting.evaluation import mean_return, normalized_score, random_return
from sb3_adversarial.reporting.report import write_report
from sb3_adversarial.training import folder_training
from sb3_adversarial.training.run_folder import DEFAULTS, RunFolder


def _play(arguments: argparse.Namespace) -> tuple[Demonstrations, VecEnv, RunFolder | None]:
    run = RunFolder(arguments.model) if arguments.model.is_dir() else None
    if arguments.env is not None:
        env = make_env(arguments.env, dict(arguments.env_arg or {}))
    elif run is not None:
        env = make_env(run.settings["env"], run.settings["env_arg"] | dict(arguments.env_arg or {}))
    else:
        raise ValueError("A model file does not name its environment. Pass --env ID.")
    if run is None:
        model = load_model(arguments.model, env, arguments.algo, arguments.vecnormalize)
    elif arguments.algo in (None, run.settings["algo"]):
        model = run.model(env, arguments.vecnormalize)
    else:
        raise ValueError(f"{run.path} was trained with {run.settings['algo']}. Leave out --algo.")
    played = Demonstrations.record(
        model, env, arguments.episodes, arguments.seed, deterministic=not arguments.stochastic, progress_bar=True
    )
    return played, env, run


def record(arguments: argparse.Namespace) -> None:
    """Record demonstrations from an SB3 model."""
    if arguments.out.exists():
        raise FileExistsError(f"{arguments.out} already exists. Remove it, or choose another --out.")
    demonstrations = _play(arguments)[0]
    demonstrations.save(arguments.out)
    print(f"{demonstrations.summary()}\nSaved to {arguments.out}")


def inspect(arguments: argparse.Namespace) -> None:
    """Describe demonstrations, and with --env, check them against an environment and replay their actions."""
    if arguments.env_arg and arguments.env is None:
        raise ValueError("--env-arg needs --env.")
    demonstrations = Demonstrations.load(arguments.file, **dict(arguments.hint or {}))
    print(demonstrations.summary())
    if arguments.env is not None:
        env = make_env(arguments.env, dict(arguments.env_arg or {}))
        print(*examine(demonstrations, env, arguments.env), sep="\n")


def train(arguments: argparse.Namespace) -> None:
    """Imitate demonstrations, into a run folder. Ctrl-C saves, and --resume goes on."""
    given = {name: value for name in DEFAULTS if (value := getattr(arguments, name)) is not None}
    given = {name: dict(value) if isinstance(value, list) else value for name, value in given.items()}
    if arguments.resume is None:
        folder_training.train(arguments.out, given)
    elif arguments.resume is not True and arguments.out and arguments.out.resolve() != arguments.resume.resolve():
        raise ValueError("A run goes on in its own folder. Leave out --out, or copy the run there and resume the copy.")
    else:
        folder_training.resume(arguments.out if arguments.resume is True else arguments.resume, given)


def report(arguments: argparse.Namespace) -> None:
    """Write one HTML page that says whether a run is working, and if not, why."""
    path = arguments.out or arguments.run / "report.html"
    print(f"{write_report(RunFolder(arguments.run), path, arguments.episodes, arguments.dims)}\nSaved to {path}")


def evaluate(arguments: argparse.Namespace) -> None:
    """Measure a model's true return and, where the expert's is known, its normalised score."""
    expert = None if arguments.demos is None else Demonstrations.load(arguments.demos)
    played, env, run = _play(arguments)
    returns = played.returns
    assert returns is not None
    print(f"return: {returns.mean():.1f} ± {returns.std():.1f} over {played.n_episodes} episodes")
    if expert is None and run is not None and arguments.env in (None, run.settings["env"]):
        expert = run.demonstrations()
    if expert is None or expert.returns is None:
        print("normalised score: unknown; it needs --demos with rewards")
        return
    random = random_return(env, arguments.episodes, arguments.seed)
    score = normalized_score(returns.mean(), random, mean_return(expert))
    print(f"expert: {mean_return(expert):.1f}\nrandom: {random:.1f}")
    print(f"normalised score: {'unknown; the expert does not beat random' if math.isnan(score) else f'{score:.2f}'}")
