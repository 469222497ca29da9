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
from sb3_adversarial.learners.models import make_env
from sb3_adversarial.reporting import film
from sb3_adversarial.reporting.evaluation import compare
from sb3_adversarial.training.run_folder import RunFolder

_FILM, _FILMED_EPISODES = "policy.mp4", 3


def add_arguments(parser: Parser) -> None:
    parser.add_policy()
    parser.add_comparison()
    parser.add_argument("--demos", metavar="FILE", help="demonstrations to compare with; default: the run's")
    video = f"film the first {_FILMED_EPISODES} episodes, as .mp4, .webm or .gif; default: {_FILM} in the run"
    parser.add_argument("--video", nargs="?", const=True, type=Path, metavar="FILE", help=video)


def _film_path(video: Path | bool, run: RunFolder | None) -> Path:
    path = video if isinstance(video, Path) else Path(_FILM) if run is None else run.path / _FILM
    if path.exists() and (run is None or path != run.path / _FILM):
        raise FileExistsError(f"{path} already exists. Remove it, or give --video another name.")
    film.require_writable(path)
    return path


def run(arguments: argparse.Namespace) -> None:
    """Measure a policy, beside cloning, the expert and random play."""
    folder, trial = named_run(arguments), trial_of(arguments)
    env_id, env_kwargs = named_env(arguments, folder)
    video = None if arguments.video is None else _film_path(arguments.video, folder)
    # The run's demonstrations, and the clone that was fitted to them, say nothing about another task.
    source = folder if folder is not None and env_id == folder.settings["env"] else None
    expert = Demonstrations.load(arguments.demos) if arguments.demos else source.demonstrations() if source else None
    with closing(make_env(env_id, env_kwargs, trial.n_envs(source))) as env:
        model = named_model(arguments, folder, env)
        if video is not None:
            with film.Camera(env_id, env_kwargs) as camera:
                film.write_film(video, model, camera, replace(trial, episodes=min(trial.episodes, _FILMED_EPISODES)))
        comparison, _ = compare(model, env, trial, expert, None if arguments.demos else source, arguments.clone)
    print(json.dumps(comparison.to_data(), indent=2) if arguments.json else comparison)
    if video is not None:
        print(f"Saved a film to {video}", file=sys.stderr if arguments.json else sys.stdout)
