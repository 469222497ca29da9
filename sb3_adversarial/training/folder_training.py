"""Training into a run folder, which can be stopped and resumed."""

import itertools
import re
from pathlib import Path
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.logger import configure
from stable_baselines3.common.vec_env import VecNormalize

from sb3_adversarial.core import files
from sb3_adversarial.core.archive import atomic_write
from sb3_adversarial.data.demonstrations import Demonstrations
from sb3_adversarial.learners.cloning import behavior_clone
from sb3_adversarial.learners.models import make_env, make_model
from sb3_adversarial.learners.saving import MODEL, VEC_NORMALIZE, load_learner
from sb3_adversarial.training import checkpoints, run_guards
from sb3_adversarial.training.callback import TrainDiscriminatorCallback
from sb3_adversarial.training.progress import TrainingProgress
from sb3_adversarial.training.run_folder import CALLBACK_NAME, DEFAULTS, RunFolder
from sb3_adversarial.training.stopping import StopOnSignal, resume_command

#: For 8 environments. The learning rate is constant, so that a resumed run can be made longer.
QUICK_PPO: dict[str, Any] = {"n_steps": 256, "batch_size": 256, "learning_rate": 1e-3, "gamma": 0.95}
_CLONING_WARMUP_SHARE = 0.1


def resume(path: Path | None, given: dict[str, Any]) -> None:
    if path is None:
        raise ValueError("Say which run to go on with: --resume RUN.")
    run = RunFolder(path)
    run_guards.require_same_settings(run, given)
    with files.locked(path, wait=False):
        run.settings["steps"] = steps = given.get("steps", run.settings["steps"])
        has_checkpoints, finished = bool(checkpoints.numbered_sets(run.checkpoints)), run.finished_steps()
        if not has_checkpoints:
            run_guards.require_nothing_to_lose(run)
        model, callback = _restore(run) if has_checkpoints else _start(run)
        if model.num_timesteps < finished and steps <= finished:  # Its newest checkpoint is damaged.
            print(f"{path} has trained for {finished} steps already. Raise --steps to go on.")
            return
        RunFolder.write_settings(path, run.settings)
        _learn(run, model, callback)


def train(path: Path | None, given: dict[str, Any]) -> None:
    """:param given: The settings that differ from ``DEFAULTS``."""
    if not {"env", "demos"} <= given.keys():
        raise ValueError("train needs --env and --demos, or --resume RUN.")
    settings = DEFAULTS | given
    settings["n_envs"] = settings["n_envs"] or (8 if settings["algo"] == "PPO" else 1)
    path = path or _free_path(settings)
    with run_guards.new_run_folder(path):
        run = RunFolder.create(path, settings, Demonstrations.load(settings["demos"], **settings["hint"]))
        _learn(run, *_start(run))


def _free_path(settings: dict[str, Any]) -> Path:
    stem = re.sub(r"[^\w.-]", "_", f"{settings['env']}_{settings['discriminator']}")
    return next(path for number in itertools.count(1) if not (path := Path("runs") / f"{stem}_{number}").exists())


def _start(run: RunFolder) -> tuple[BaseAlgorithm, TrainDiscriminatorCallback]:
    settings, demonstrations = run.settings, run.demonstrations()
    env = make_env(settings["env"], settings["env_arg"], settings["n_envs"], settings["seed"])
    kwargs = (QUICK_PPO if settings["algo"] == "PPO" else {}) | settings["model_arg"]
    warmup = {"warmup_steps": int(_CLONING_WARMUP_SHARE * settings["steps"])}
    try:
        env = VecNormalize(env, norm_reward=False) if settings["normalize"] else env
        model = make_model(settings["algo"], env, settings["seed"], kwargs)
        callback = TrainDiscriminatorCallback(
            settings["discriminator"],
            demonstrations,
            discriminator_kwargs=settings["discriminator_arg"],
            name=CALLBACK_NAME,
            save_path=run.checkpoints,
            save_freq=settings["save_freq"],
            **(warmup if settings["clone"] and "DQN" not in settings["algo"] else {}) | settings["callback_arg"],
        )
    except (TypeError, AssertionError) as error:  # SB3 asserts on a user's mistakes.
        raise ValueError(f"Cannot set up {settings['algo']} on {settings['env']}: {error}") from error
    if settings["clone"]:
        behavior_clone(model, demonstrations, progress_bar=True)
    return model, callback


def _restore(run: RunFolder) -> tuple[BaseAlgorithm, TrainDiscriminatorCallback]:
    latest = run.checkpoint_to_resume()
    model = load_learner(latest, run.make_env(run.settings["n_envs"]), run.settings["algo"])
    # Otherwise every resumed run would replay the first one's start states.
    model.set_random_seed((run.settings["seed"] + model.num_timesteps) % 2**31)
    replacements = {"save_path": run.checkpoints, **run.own_code()}
    callback_file = latest / checkpoints.callback_file(CALLBACK_NAME)
    return model, TrainDiscriminatorCallback.load(callback_file, run.demonstrations(), replacements)


def _learn(run: RunFolder, model: BaseAlgorithm, callback: TrainDiscriminatorCallback) -> None:
    steps, stop = run.settings["steps"], StopOnSignal()
    if model.num_timesteps < steps:
        model.set_logger(configure(str(run.new_log_folder()), ["csv"]))
        progress = TrainingProgress(steps, model.num_timesteps)
        try:
            with stop.listening():
                model.learn(steps - model.num_timesteps, [callback, progress, stop], reset_num_timesteps=False)
        finally:
            progress.bar.close()
            model.logger.close()
    if stop.requested:
        raise KeyboardInterrupt(f"Saved. Go on with: {resume_command(run.path)}")
    latest = checkpoints.latest_checkpoint(run.checkpoints)
    finals = {MODEL: "model.zip", checkpoints.reward_file(CALLBACK_NAME): "reward.zip"}
    for source, target in (finals | {VEC_NORMALIZE: VEC_NORMALIZE}).items():
        if (latest / source).exists():
            with atomic_write(run.path / target) as file:
                file.write((latest / source).read_bytes())
    print(f"Trained for {model.num_timesteps} steps. The model and the reward are in {run.path}")
