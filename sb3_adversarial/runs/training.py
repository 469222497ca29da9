"""Training into a run folder, which can be stopped and resumed."""

import sys
from contextlib import closing
from pathlib import Path

import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from sb3_adversarial.adversarial import checkpoints
from sb3_adversarial.adversarial.callback import TrainDiscriminatorCallback
from sb3_adversarial.cloning.behavior_cloning import behavior_clone
from sb3_adversarial.contexts.callback import TrainEncoderCallback
from sb3_adversarial.core import files
from sb3_adversarial.core.archive import atomic_write
from sb3_adversarial.core.spaces import has_images
from sb3_adversarial.presets.base import Kwargs
from sb3_adversarial.presets.plain import plain_model, warmup_after_cloning
from sb3_adversarial.presets.prepare import prepare
from sb3_adversarial.runs import guards
from sb3_adversarial.runs.cloning import CHUNKED, prepare_from_clone
from sb3_adversarial.runs.contexts import load_demonstrations
from sb3_adversarial.runs.evaluating import final_evaluation, scorer_for
from sb3_adversarial.runs.folder import CALLBACK_NAME, RunFolder, save_model, write_settings
from sb3_adversarial.runs.progress import TrainingProgress
from sb3_adversarial.runs.settings import NO_PRESET, RunSettings
from sb3_adversarial.runs.stopping import StopOnSignal, resume_command
from sb3_adversarial.sb3.checks.arguments import require_usable_device
from sb3_adversarial.sb3.saving import MODEL, load_learner, saved_device
from sb3_adversarial.sb3.success_log import SuccessLog


def train(path: Path, settings: RunSettings) -> None:
    with guards.new_run_folder(path):
        run = RunFolder.create(path, settings, *load_demonstrations(settings))
        with closing(training_env(run, settings.seed)) as env:
            _learn(run, *_start(run, env))


def resume(path: Path, given: Kwargs) -> None:
    """:param given: The options that came with ``--resume``."""
    run = RunFolder(path)
    if run.settings.is_retrained:
        raise ValueError(f"{path} was made by retrain, which keeps no checkpoints. Retrain into another --out.")
    guards.require_same_settings(run, given)
    run.settings = guards.with_changes(run.settings, given)
    with files.locked(path, wait=False), files.naming_full_disk(path):
        has_checkpoints = bool(checkpoints.numbered_sets(run.files.checkpoints))
        finished = run.finished_steps()
        if not has_checkpoints:
            guards.require_nothing_to_lose(run)
        with closing(training_env(run, None if has_checkpoints else run.settings.seed)) as env:
            model, callback = _restore(run, env) if has_checkpoints else _start(run, env)
            # The model is behind the finished one if the newest checkpoint was damaged.
            if model.num_timesteps < finished and run.settings.steps <= finished:
                print(f"{path} has trained for {finished} steps already. Raise --steps to go on.")
                return
            write_settings(path, run.settings)
            _learn(run, model, callback)


def training_env(run: RunFolder, seed: int | None) -> VecEnv:
    """Also sets torch's number of threads, which depends on the observations."""
    settings = run.settings
    env = run.environment().make(settings.n_envs, seed, settings.vec_env)
    if settings.threads:
        th.set_num_threads(settings.threads)
    elif settings.preset != NO_PRESET and not has_images(env.observation_space):
        th.set_num_threads(1)  # Networks this small are slower on more.
    return env


def _start(run: RunFolder, env: VecEnv) -> tuple[BaseAlgorithm, TrainDiscriminatorCallback]:
    settings = run.settings
    demonstrations = run.demonstrations()
    kwargs = {
        "discriminator_kwargs": settings.discriminator_arg,
        "name": CALLBACK_NAME,
        "save_freq": settings.save_freq,
        "stop_distance": settings.stop_distance,
        **_paths(run),
        **settings.callback_arg,
    }
    try:
        env = VecNormalize(env, norm_reward=False) if settings.normalize else env
        if settings.preset == NO_PRESET:
            model = plain_model(settings.algo, env, settings.seed, settings.model_kwargs())
            if settings.clone:
                kwargs.setdefault("warmup_steps", warmup_after_cloning(settings.algo, settings.steps))
            callback = TrainDiscriminatorCallback(settings.discriminator, demonstrations, **kwargs)
        elif settings.from_run and settings.preset == CHUNKED:  # Other presets clone again, which takes seconds.
            model, callback = prepare_from_clone(run, env, kwargs)
        else:
            model, callback = prepare(
                env,
                demonstrations,
                preset=settings.preset,
                discriminator=settings.discriminator,
                seed=settings.seed,
                model_kwargs=settings.model_kwargs(),
                callback_kwargs=kwargs,
                progress_bar=True,
            )
    except (TypeError, AssertionError) as error:  # SB3 asserts on a user's mistakes.
        raise ValueError(f"Cannot set up {settings.algo} on {settings.env}: {error}") from error
    if settings.preset == NO_PRESET:
        has_cloned = settings.clone
        if has_cloned:
            behavior_clone(model, demonstrations, progress_bar=True)
    else:
        has_cloned = scorer_for(demonstrations, env, run).can_clone
    if has_cloned:
        save_model(model, run.files.clone)
    return model, callback


def _paths(run: RunFolder) -> Kwargs:
    return {"save_path": run.files.checkpoints, "best_model_path": run.files.best_model}


def _restore(run: RunFolder, env: VecEnv) -> tuple[BaseAlgorithm, TrainDiscriminatorCallback]:
    latest = run.checkpoint_to_resume()
    device = run.settings.model_arg.get("device") or saved_device(latest / MODEL)
    require_usable_device(device)
    model = load_learner(latest, env, run.settings.algo, device)
    # Otherwise every resumed run would replay the first one's start states.
    model.set_random_seed((run.settings.seed + model.num_timesteps) % 2**31)
    replacements = _paths(run) | run.custom_objects()
    callback_file = latest / checkpoints.callback_file(CALLBACK_NAME)
    return model, TrainDiscriminatorCallback.load(callback_file, run.demonstrations(), replacements)


def _learn(run: RunFolder, model: BaseAlgorithm, callback: TrainDiscriminatorCallback) -> None:
    steps = run.settings.steps
    stop = StopOnSignal()
    is_fitted = run.files.fitted_reward.exists() and run.finished_steps() == model.num_timesteps >= steps
    callbacks: list[BaseCallback] = [callback]
    if encoder := run.encoder() if run.settings.context_size else None:
        callbacks.append(TrainEncoderCallback(encoder, run.demonstrations()))
    if model.num_timesteps < steps:
        with stop.listening():
            learn_until_done(run, model, [*callbacks, stop])
            if encoder:
                encoder.save(run.files.encoder)
    if stop.requested:
        raise KeyboardInterrupt(f"Saved. Go on with: {resume_command(run.path)}")
    try:
        if not is_fitted:  # Before the model is saved, so that a kill leaves no older fit beside a finished model.
            print("Fitting the reward for retraining, which can take a minute.", file=sys.stderr)
            play_steps = None if run.settings.play else 0
            callback.fit_reward(steps=play_steps, model=model).save(run.files.fitted_reward)
    finally:
        _save_results(run, model)
    print(f"Trained for {model.num_timesteps} steps. The model and the reward are in {run.path}", flush=True)
    print(final_evaluation(run, model))


def learn_until_done(run: RunFolder, model: BaseAlgorithm, callbacks: list[BaseCallback]) -> None:
    """Train up to the run's total of steps, with its log and a progress bar."""
    steps = run.settings.steps
    progress = TrainingProgress(steps, model.num_timesteps, run)
    model.set_logger(run.logs.new_logger())
    with progress.bar, closing(model.logger):
        model.learn(steps - model.num_timesteps, [*callbacks, SuccessLog(), progress], reset_num_timesteps=False)


def _save_results(run: RunFolder, model: BaseAlgorithm) -> None:
    latest = checkpoints.latest_checkpoint(run.files.checkpoints)
    save_model(model, run.path)
    with atomic_write(run.files.reward) as file:
        file.write((latest / checkpoints.reward_file(CALLBACK_NAME)).read_bytes())
