"""Episodes of the policy that the arguments name."""

import argparse

from stable_baselines3.common.vec_env import VecEnv

from sb3_adversarial.data.demonstrations import Demonstrations
from sb3_adversarial.learners.models import make_env
from sb3_adversarial.learners.saving import load_model
from sb3_adversarial.training.run_folder import RunFolder


def play(arguments: argparse.Namespace) -> tuple[Demonstrations, VecEnv, RunFolder | None]:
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
