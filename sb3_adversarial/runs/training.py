"""Training into a run folder, which can be stopped and resumed."""

import itertools
import re
from contextlib import closing
from pathlib import Path
from typing import Any, cast

import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.logger import configure
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from sb3_adversarial.core import files
from sb3_adversarial.core.archive import atomic_write
from sb3_adversarial.core.spaces import has_images
from sb3_adversarial.data.demonstrations import Demonstrations
from sb3_adversarial.cloning.behavior_cloning import behavior_clone
from sb3_adversarial.sb3.models import make_model
from sb3_adversarial.sb3.folding import save_for_raw_observations
from sb3_adversarial.presets.catalog import PRESETS
from sb3_adversarial.sb3.saving import MODEL, VEC_NORMALIZE, load_learner
from sb3_adversarial.adversarial import checkpoints
from sb3_adversarial.runs import guards as run_guards
from sb3_adversarial.adversarial.callback import TrainDiscriminatorCallback
from sb3_adversarial.runs.clone import save_clone
from sb3_adversarial.contexts.callback import TrainEncoderCallback
from sb3_adversarial.presets.prepare import prepare
from sb3_adversarial.runs.progress import TrainingProgress
from sb3_adversarial.runs.contexts import ENCODER
from sb3_adversarial.runs.folder import BEST_MODEL, CALLBACK_NAME, DEFAULTS, FITTED_REWARD, NO_PRESET, RunFolder
from sb3_adversarial.runs.stopping import StopOnSignal, resume_command

#: With no preset, for 8 environments. The learning rate is constant, so that a resumed run can be made longer.
QUICK_PPO: dict[str, Any] = {"n_steps": 256, "batch_size": 256, "learning_rate": 1e-3, "gamma": 0.95}
_CLONING_WARMUP_SHARE = 0.1


def resume(path: Path, given: dict[str, Any]) -> None:
    run = RunFolder(path)
    if "retrained_from" in run.settings:
        raise ValueError(f"{path} was made by retrain, which keeps no checkpoints. Retrain into another --out.")
    run_guards.require_same_settings(run, given)
    with files.locked(path, wait=False):
        run.settings |= {name: given[name] for name in run_guards.CHANGEABLE if name in given}
        has_checkpoints = bool(checkpoints.numbered_sets(run.checkpoints))
        finished = run.finished_steps()
        if not has_checkpoints:
            run_guards.require_nothing_to_lose(run)
        model, callback = _restore(run) if has_checkpoints else _start(run)
        with closing(cast(VecEnv, model.env)):
            if model.num_timesteps < finished and run.settings["steps"] <= finished:  # A damaged newest checkpoint.
                print(f"{path} has trained for {finished} steps already. Raise --steps to go on.")
                return
            RunFolder.write_settings(path, run.settings)
            _learn(run, model, callback)


def train(path: Path | None, given: dict[str, Any]) -> Path:
    """:param given: The settings that differ from ``DEFAULTS``."""
    settings = complete_settings(given)
    path = path or free_path(settings)
    with run_guards.new_run_folder(path):
        run = RunFolder.create(path, settings, Demonstrations.load(settings["demos"], **settings["hint"]))
        model, callback = _start(run)
        with closing(cast(VecEnv, model.env)):
            _learn(run, model, callback)
    return path


def complete_settings(given: dict[str, Any]) -> dict[str, Any]:
    if not {"env", "demos"} <= given.keys():
        raise ValueError("train needs --env and --demos, or --resume RUN.")
    settings = DEFAULTS | given
    settings["preset"] = given.get("preset", "fast" if settings["algo"] == "PPO" else NO_PRESET)
    if settings["preset"] != NO_PRESET and settings["algo"] != "PPO":
        raise ValueError(f"--preset {settings['preset']} is for PPO. Leave out --algo or --preset.")
    preset = PRESETS.get(settings["preset"])
    settings["n_envs"] = settings["n_envs"] or (preset.n_envs if preset else 8 if settings["algo"] == "PPO" else 1)
    return settings


def free_path(settings: dict[str, Any]) -> Path:
    stem = re.sub(r"[^\w.-]", "_", f"{settings['env']}_{settings['discriminator']}")
    return next(path for number in itertools.count(1) if not (path := Path("runs") / f"{stem}_{number}").exists())


def _start(run: RunFolder) -> tuple[BaseAlgorithm, TrainDiscriminatorCallback]:
    settings = run.settings
    demonstrations = run.demonstrations()
    env = _training_env(run, settings["seed"])
    kwargs = {"discriminator_kwargs": settings["discriminator_arg"], "name": CALLBACK_NAME, **_paths(run)}
    kwargs |= {"save_freq": settings["save_freq"], "stop_distance": settings["stop_distance"]} | settings[
        "callback_arg"
    ]
    try:
        env = VecNormalize(env, norm_reward=False) if settings["normalize"] else env
        if settings["preset"] != NO_PRESET:
            chosen = {name: settings[name] for name in ("preset", "discriminator", "seed")}
            return prepare(env, demonstrations, **chosen, model_kwargs=settings["model_arg"], callback_kwargs=kwargs)
        defaults = QUICK_PPO if settings["algo"] == "PPO" else {}
        model = make_model(settings["algo"], env, settings["seed"], defaults | settings["model_arg"])
        if settings["clone"] and "DQN" not in settings["algo"]:
            kwargs.setdefault("warmup_steps", int(_CLONING_WARMUP_SHARE * settings["steps"]))
        callback = TrainDiscriminatorCallback(settings["discriminator"], demonstrations, **kwargs)
    except (TypeError, AssertionError) as error:  # SB3 asserts on a user's mistakes.
        raise ValueError(f"Cannot set up {settings['algo']} on {settings['env']}: {error}") from error
    if settings["clone"]:
        behavior_clone(model, demonstrations, progress_bar=True)
    return model, callback


def _training_env(run: RunFolder, seed: int | None) -> VecEnv:
    env = run.make_env(run.settings["n_envs"], seed, run.settings["vec_env"])
    if run.settings["threads"]:
        th.set_num_threads(run.settings["threads"])
    elif run.settings["preset"] != NO_PRESET and not has_images(env.observation_space):
        th.set_num_threads(1)  # Networks this small are slower on more.
    return env


def _paths(run: RunFolder) -> dict[str, Any]:
    return {"save_path": run.checkpoints, "best_model_path": run.path / BEST_MODEL}


def _restore(run: RunFolder) -> tuple[BaseAlgorithm, TrainDiscriminatorCallback]:
    latest = run.checkpoint_to_resume()
    model = load_learner(latest, _training_env(run, None), run.settings["algo"])
    # Otherwise every resumed run would replay the first one's start states.
    model.set_random_seed((run.settings["seed"] + model.num_timesteps) % 2**31)
    replacements = _paths(run) | run.own_code()
    callback_file = latest / checkpoints.callback_file(CALLBACK_NAME)
    return model, TrainDiscriminatorCallback.load(callback_file, run.demonstrations(), replacements)


def _learn(run: RunFolder, model: BaseAlgorithm, callback: TrainDiscriminatorCallback) -> None:
    steps = run.settings["steps"]
    stop = StopOnSignal()
    is_fitted = (run.path / FITTED_REWARD).exists() and run.finished_steps() == model.num_timesteps >= steps
    save_clone(run, model)
    contexts = run.contexts() if run.settings["context_size"] else None
    further = [TrainEncoderCallback(contexts.encoder, run.demonstrations())] if contexts else []
    progress = TrainingProgress(steps, model.num_timesteps, run)
    with progress.bar:
        if model.num_timesteps < steps:
            model.set_logger(configure(str(run.new_log_folder()), ["csv"]))
            with closing(model.logger), stop.listening():
                callbacks = [callback, *further, progress, stop]
                model.learn(steps - model.num_timesteps, callbacks, reset_num_timesteps=False)
                if contexts:
                    contexts.encoder.save(run.path / ENCODER)
        if stop.requested:
            raise KeyboardInterrupt(f"Saved. Go on with: {resume_command(run.path)}")
        try:
            if not is_fitted:  # Before the model is saved, so that a kill leaves no older fit beside a finished model.
                play_steps = None if run.settings["play"] else 0
                callback.fit_reward(steps=play_steps, model=model).save(run.path / FITTED_REWARD)
        finally:
            _save_results(run, model)
        result = progress.conclude(model)  # Last, because it closes the environment.
    print(f"Trained for {model.num_timesteps} steps. The model and the reward are in {run.path}\n{result}")


def _save_results(run: RunFolder, model: BaseAlgorithm) -> None:
    latest = checkpoints.latest_checkpoint(run.checkpoints)
    save_for_raw_observations(model, run.path / MODEL, run.path / VEC_NORMALIZE)
    with atomic_write(run.path / "reward.zip") as file:
        file.write((latest / checkpoints.reward_file(CALLBACK_NAME)).read_bytes())
