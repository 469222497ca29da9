"""Training into a run folder, which can be stopped and resumed."""

import itertools
import re
import shlex
import shutil
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import configure
from stable_baselines3.common.vec_env import VecNormalize

from sb3_adversarial.core.archive import atomic_write
from sb3_adversarial.data.demonstrations import Demonstrations
from sb3_adversarial.learners.cloning import behavior_clone
from sb3_adversarial.learners.models import make_env, make_model
from sb3_adversarial.learners.normalization import save_for_raw_observations
from sb3_adversarial.learners.presets import PRESETS
from sb3_adversarial.learners.saving import MODEL, VEC_NORMALIZE, load_learner
from sb3_adversarial.training import checkpoints
from sb3_adversarial.training.callback import TrainDiscriminatorCallback
from sb3_adversarial.training.prepare import prepare
from sb3_adversarial.training.progress import TrainingProgress
from sb3_adversarial.training.run_folder import CALLBACK_NAME, DEFAULTS, NO_PRESET, RunFolder

#: With no preset, for 8 environments. The learning rate is constant, so that a resumed run can be made longer.
QUICK_PPO: dict[str, Any] = {"n_steps": 256, "batch_size": 256, "learning_rate": 1e-3, "gamma": 0.95}
_CLONING_WARMUP_SHARE = 0.1


def resume(path: Path | None, given: dict[str, Any]) -> None:
    run = _reopen(path, given)
    _learn(run, *(_restore(run) if any(run.checkpoints.glob("checkpoint_*")) else _start(run)))


def train(path: Path | None, given: dict[str, Any]) -> None:
    """:param given: The settings that differ from ``DEFAULTS``."""
    if not {"env", "demos"} <= given.keys():
        raise ValueError("train needs --env and --demos, or --resume RUN.")
    settings = DEFAULTS | given
    settings["preset"] = given.get("preset", "fast" if settings["algo"] == "PPO" else NO_PRESET)
    if settings["preset"] != NO_PRESET and settings["algo"] != "PPO":
        raise ValueError(f"--preset {settings['preset']} is for PPO. Leave out --algo or --preset.")
    preset = PRESETS.get(settings["preset"])
    settings["n_envs"] = settings["n_envs"] or (preset.n_envs if preset else 8 if settings["algo"] == "PPO" else 1)
    path = path or _free_path(settings)
    if path.exists() and (path.is_file() or any(path.iterdir())):
        raise FileExistsError(f"{path} already exists, and a run is never overwritten. Use --resume, or another --out.")
    run = RunFolder.create(path, settings, Demonstrations.load(settings["demos"], **settings["hint"]))
    model = None
    try:
        model, callback = _start(run)
        _learn(run, model, callback)
    except Exception:
        if model is None or model.num_timesteps == 0:  # Refused at the start: leave the name free for the next try.
            shutil.rmtree(path)
        raise


def _free_path(settings: dict[str, Any]) -> Path:
    stem = re.sub(r"[^\w.-]", "_", f"{settings['env']}_{settings['discriminator']}")
    return next(path for number in itertools.count(1) if not (path := Path("runs") / f"{stem}_{number}").exists())


def _reopen(path: Path | None, given: dict[str, Any]) -> RunFolder:
    if path is None:
        raise ValueError("Say which run to go on with: --resume RUN.")
    run = RunFolder(path)
    if changed := [name for name, value in given.items() if name != "steps" and value != run.settings[name]]:
        raise ValueError(
            f"A resumed run keeps its settings; only --steps can change, not --{changed[0].replace('_', '-')}."
        )
    run.settings |= given
    RunFolder.write_settings(path, run.settings)
    return run


def _start(run: RunFolder) -> tuple[BaseAlgorithm, TrainDiscriminatorCallback]:
    settings, demonstrations = run.settings, run.demonstrations()
    env = make_env(settings["env"], settings["env_arg"], settings["n_envs"], settings["seed"])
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


def _paths(run: RunFolder) -> dict[str, Any]:
    return {"save_path": run.checkpoints, "best_model_path": run.path / "best_model.zip"}


def _restore(run: RunFolder) -> tuple[BaseAlgorithm, TrainDiscriminatorCallback]:
    latest = checkpoints.latest_checkpoint(run.checkpoints)
    model = load_learner(latest, run.make_env(run.settings["n_envs"]), run.settings["algo"])
    # Otherwise every resumed run would replay the first one's start states.
    model.set_random_seed((run.settings["seed"] + model.num_timesteps) % 2**31)
    replacements = _paths(run) | run.own_code()
    callback_file = latest / checkpoints.callback_file(CALLBACK_NAME)
    return model, TrainDiscriminatorCallback.load(callback_file, run.demonstrations(), replacements)


class _StopOnSignal(BaseCallback):
    """Stops between two steps, so that what is saved is not halfway through an update."""

    requested = False

    def _on_step(self) -> bool:
        return not self.requested

    @contextmanager
    def listening(self) -> Iterator[None]:
        def request(*_: Any) -> None:
            if self.requested:  # A second Ctrl-C means now.
                raise KeyboardInterrupt
            self.requested = True

        previous = {number: signal.signal(number, request) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)


def _learn(run: RunFolder, model: BaseAlgorithm, callback: TrainDiscriminatorCallback) -> None:
    steps, stop = run.settings["steps"], _StopOnSignal()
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
        raise KeyboardInterrupt(f"Saved. Go on with: sb3-adversarial train --resume {shlex.quote(str(run.path))}")
    latest = checkpoints.latest_checkpoint(run.checkpoints)
    save_for_raw_observations(model, run.path / MODEL, run.path / VEC_NORMALIZE)
    with atomic_write(run.path / "reward.zip") as file:
        file.write((latest / checkpoints.reward_file(CALLBACK_NAME)).read_bytes())
    print(f"Trained for {model.num_timesteps} steps. The model and the reward are in {run.path}")
