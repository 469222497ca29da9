"""The policy that the arguments name, and its episodes."""

import argparse
from contextlib import closing
from dataclasses import replace

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_adversarial.data.demonstrations import Demonstrations
from sb3_adversarial.runs import sets
from sb3_adversarial.runs.environment import Environment
from sb3_adversarial.runs.folder import RunFolder
from sb3_adversarial.sb3.saving import load_model


def named_run(arguments: argparse.Namespace) -> RunFolder | None:
    if runs := sets.members(arguments.model):
        raise ValueError(f"{arguments.model} holds several runs. Name one, such as {runs[0]}, or give it to report.")
    return RunFolder(arguments.model) if arguments.model.is_dir() else None


def named_env(arguments: argparse.Namespace, run: RunFolder | None) -> Environment:
    kwargs = dict(arguments.env_arg or {})
    if run is not None:
        own = run.environment()
        return own.changed(None, kwargs) if arguments.env is None else replace(own, id=arguments.env, kwargs=kwargs)
    if arguments.env is None:
        raise ValueError("A model file does not name its environment. Pass --env ID.")
    return Environment(arguments.env, kwargs)


def named_model(arguments: argparse.Namespace, run: RunFolder | None, env: VecEnv) -> BaseAlgorithm:
    if run is None:
        return load_model(arguments.model, env, arguments.algo, arguments.vecnormalize)
    if arguments.algo not in (None, run.settings.algo):
        raise ValueError(f"{run.path} was trained with {run.settings.algo}. Leave out --algo.")
    return run.model(env, arguments.vecnormalize)


def play(arguments: argparse.Namespace) -> Demonstrations:
    run = named_run(arguments)
    with closing(named_env(arguments, run).make()) as env:
        model = named_model(arguments, run, env)
        return Demonstrations.record(
            model, env, arguments.episodes, arguments.seed, deterministic=not arguments.stochastic, progress_bar=True
        )
