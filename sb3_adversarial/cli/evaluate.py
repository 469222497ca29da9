"""``sb3-adversarial evaluate``"""

import argparse
import json
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from sb3_adversarial.cli.parser import Parser, trial_of
from sb3_adversarial.cli.playing import named_env, named_model, named_run
from sb3_adversarial.data.demonstrations import Demonstrations
from sb3_adversarial.evaluation import summary
from sb3_adversarial.report import film
from sb3_adversarial.runs.environment import Environment
from sb3_adversarial.runs.evaluating import compare, n_evaluation_envs
from sb3_adversarial.runs.folder import RunFolder

_FILM = "policy.mp4"
_FILMED_EPISODES = 3


def add_arguments(parser: Parser) -> None:
    parser.add_policy()
    parser.add_comparison()
    parser.add_argument("--demos", metavar="FILE", help="demonstrations to compare with; default: the run's")
    context = "for a run with contexts: a behaviour's number, or a file that shows it; default: drawn as in training"
    parser.add_argument("--context", metavar="N|FILE", help=context)
    video = f"film the first {_FILMED_EPISODES} episodes, as .mp4, .webm or .gif; default: {_FILM} in the run"
    parser.add_argument("--video", nargs="?", const=True, type=Path, metavar="FILE", help=video)


def _film_path(video: Path | bool, run: RunFolder | None) -> Path:
    path = video if isinstance(video, Path) else Path(_FILM) if run is None else run.path / _FILM
    if path.exists() and (run is None or path != run.path / _FILM):
        raise FileExistsError(f"{path} already exists. Remove it, or give --video another name.")
    film.require_writable(path)
    return path


def _in_context(
    arguments: argparse.Namespace, environment: Environment, expert: Demonstrations | None
) -> tuple[Environment, Demonstrations | None]:
    if (contexts := environment.contexts) is None:
        if arguments.context is not None:
            raise ValueError("--context needs a run folder from train --contexts or --context-size.")
        return environment, expert
    if arguments.demos and expert is not None:
        expert = contexts.encoder.label(expert)
    if arguments.context is not None:
        contexts, expert = contexts.choose(arguments.context, expert)
    return replace(environment, contexts=contexts), expert


def run(arguments: argparse.Namespace) -> None:
    """Measure a policy, beside cloning, the expert and random play."""
    folder = named_run(arguments)
    trial = trial_of(arguments)
    environment = named_env(arguments, folder)
    is_clone = folder is not None and folder.settings.is_clone
    if is_clone and arguments.env is None:
        raise ValueError(f"{arguments.model} was made by clone, with no environment. Pass --env ID, or use report.")
    video = None if arguments.video is None else _film_path(arguments.video, folder)
    # The run's demonstrations, and the clone that was fitted to them, say nothing about another task.
    source = folder if folder is not None and (is_clone or environment.id == folder.settings.env) else None
    expert = Demonstrations.load(arguments.demos) if arguments.demos else source.demonstrations() if source else None
    environment, expert = _in_context(arguments, environment, expert)
    with closing(environment.make(n_evaluation_envs(source, trial))) as env:
        model = named_model(arguments, folder, env)
        if video is not None:
            with film.Camera(environment) as camera:
                film.write_film(video, model, camera, replace(trial, episodes=min(trial.episodes, _FILMED_EPISODES)))
        with_clone = arguments.clone and not is_clone
        comparison, _ = compare(model, env, trial, expert, None if arguments.demos else source, with_clone)
    print(json.dumps(summary.to_data(comparison), indent=2) if arguments.json else summary.full_text(comparison))
    if video is not None:
        print(f"Saved a film to {video}", file=sys.stderr if arguments.json else sys.stdout)
