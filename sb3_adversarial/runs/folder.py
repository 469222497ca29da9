"""The folder that ``train`` writes and the other commands read."""

import csv
import json
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_adversarial.contexts.encoders import ContextEncoder
from sb3_adversarial.core.archive import atomic_write, naming_damage
from sb3_adversarial.data.demonstrations import Demonstrations
from sb3_adversarial.discriminators.catalog import resolve_class, resolve_kwargs
from sb3_adversarial.sb3.models import algorithm_class, make_env
from sb3_adversarial.sb3.saving import MODEL, REPLAY_BUFFER, VEC_NORMALIZE, load_model, saved_steps
from sb3_adversarial.rewards.learned import LearnedReward
from sb3_adversarial.adversarial import checkpoints
from sb3_adversarial.runs.contexts import ENCODER, RunContexts, infer_into
from sb3_adversarial.runs.yaml_files import write_yaml

CALLBACK_NAME = "discriminator"
BEST_MODEL = "best_model.zip"
FITTED_REWARD = "fitted_reward.zip"
CONFIGURATION = "config.yaml"
JOB = "job"  #: The output of a run that trained in another process.
NO_PRESET = "none"
_VERSION = 2
#: The keys of settings.json besides "version", with their defaults. They are ``train``'s flags and YAML keys too.
DEFAULTS: dict[str, Any] = {
    **{"env": None, "demos": None, "steps": 100_000, "algo": "PPO", "discriminator": "GAIL", "n_envs": None},
    **{"normalize": False, "clone": False, "save_freq": 20_000, "seed": 0},
    **{"preset": NO_PRESET, "stop_distance": None},  # Not in version 1, which ran as these defaults say.
    **{"vec_env": "dummy", "threads": None, "play": True, "contexts": None, "context_size": None},
    **{name: {} for name in ("env_arg", "hint", "model_arg", "callback_arg", "discriminator_arg")},
}


def write_configuration(folder: Path, settings: dict[str, Any], demonstrations_file: Path, **more: object) -> None:
    """What repeats the training in ``folder``. It names the folder's own demonstrations, which need no hints."""
    demos = {"demos": demonstrations_file.relative_to(folder).as_posix(), "hint": {}}
    comment = "Repeat this with: sb3-adversarial train --config FILE. Edit a copy, because --resume rewrites it."
    write_yaml(folder / CONFIGURATION, {name: settings[name] for name in DEFAULTS} | demos | more, comment)


class RunFolder:
    def __init__(self, path: Path):
        self.path = path
        self.checkpoints = path / "checkpoints"
        self.demonstrations_file = path / "demonstrations.npz"
        settings_file = path / "settings.json"
        if not settings_file.is_file():
            raise FileNotFoundError(f"{path} is not a run folder: it has no settings.json. 'train' makes one.")
        with naming_damage(settings_file, ValueError, KeyError, TypeError):
            self.settings = DEFAULTS | json.loads(settings_file.read_bytes())
            version = self.settings["version"]
        if version > _VERSION:
            raise ValueError(f"{path} is from a newer version of sb3_adversarial. Upgrade it.")

    @classmethod
    def create(cls, path: Path, settings: dict[str, Any], demonstrations: Demonstrations) -> "RunFolder":
        """With its own copy of the demonstrations, so that it can be moved."""
        infer_into(path, settings, demonstrations).save(path / "demonstrations.npz")
        cls.write_settings(path, settings)
        return cls(path)

    @staticmethod
    def write_settings(path: Path, settings: dict[str, Any]) -> None:
        with atomic_write(path / "settings.json") as file:
            file.write(json.dumps({**settings, "version": _VERSION}, indent=2).encode())
        if "retrained_from" not in settings:
            write_configuration(path, DEFAULTS | settings, path / "demonstrations.npz")

    def make_env(self, n_envs: int = 1, seed: int | None = None, vec_env: str = "dummy") -> VecEnv:
        make = make_env if (contexts := self.contexts()) is None else contexts.make_env
        return make(self.settings["env"], self.settings["env_arg"], n_envs, seed, vec_env)

    def contexts(self) -> RunContexts | None:
        if self.settings["contexts"] is self.settings["context_size"] is None and not (self.path / ENCODER).exists():
            return None
        return RunContexts(ContextEncoder.load(self.path / ENCODER), np.asarray(self.demonstrations().contexts))

    def demonstrations(self) -> Demonstrations:
        return Demonstrations.load(self.demonstrations_file)

    def checkpoint_to_resume(self) -> Path:
        required = [checkpoints.callback_file(CALLBACK_NAME), checkpoints.reward_file(CALLBACK_NAME)]
        required += [REPLAY_BUFFER] if issubclass(algorithm_class(self.settings["algo"]), OffPolicyAlgorithm) else []
        return checkpoints.newest_whole_set(self.checkpoints, [*required, *self._statistics])

    def model(self, env: VecEnv, vecnormalize: Path | None = None) -> BaseAlgorithm:
        return load_model(self._newest(MODEL, MODEL), env, self.settings["algo"], vecnormalize)

    def reward(self) -> LearnedReward:
        path = self._newest(checkpoints.reward_file(CALLBACK_NAME), "reward.zip")
        return LearnedReward.load(path, custom_objects=self.own_code())

    def fitted_reward(self) -> LearnedReward:
        if not (path := self.path / FITTED_REWARD).exists():
            raise FileNotFoundError(
                f"{self.path} has no {FITTED_REWARD}: it is unfinished, or from an earlier version. "
                "train --resume RUN fits one."
            )
        return LearnedReward.load(path, custom_objects=self.own_code())

    @property
    def _statistics(self) -> list[str]:
        return [VEC_NORMALIZE] if self.settings["normalize"] else []

    def _newest(self, in_checkpoint: str, finished: str) -> Path:
        """A finished run needs no checkpoints, and a damaged one must not hide its results."""
        try:
            folder = checkpoints.newest_whole_set(self.checkpoints, [in_checkpoint, *self._statistics], [REPLAY_BUFFER])
        except FileNotFoundError:
            if not (self.path / finished).exists():
                raise
            return self.path / finished
        return self.path / finished if self.finished_steps() > saved_steps(folder / MODEL) else folder / in_checkpoint

    def finished_steps(self) -> int:
        """Those of the model that ``train`` last finished with; 0 if there is none that can be read."""
        try:
            return saved_steps(self.path / MODEL)
        except (FileNotFoundError, ValueError):
            return 0

    def own_code(self) -> dict[str, Any]:
        """The classes and functions that the settings name by import path."""
        discriminator = resolve_class(self.settings["discriminator"])
        kwargs = resolve_kwargs(discriminator, self.settings["discriminator_arg"])
        return {"discriminator": discriminator, **{name: value for name, value in kwargs.items() if callable(value)}}

    def new_log_folder(self) -> Path:
        """One for each start, because SB3's CSV writer overwrites its file."""
        return self.path / "logs" / f"{len(list(self.path.glob('logs/*'))) + 1:03d}"

    def logged_steps(self) -> int:
        """How far the newest start has come. It is cheap, and safe while another process writes."""
        for path in sorted(self.path.glob("logs/*/progress.csv"), reverse=True):
            lines = path.read_text().split("\n")[:-1]
            for row in csv.DictReader([*lines[:1], *lines[1:][-1:]]):
                if (steps := row.get("time/total_timesteps") or "").isdigit():
                    return int(steps)
        return 0

    def log(self) -> dict[str, np.ndarray]:
        """All starts as one table. What a killed run logged after its last checkpoint is left out."""
        rows: list[dict[str, str]] = []
        for path in sorted(self.path.glob("logs/*/progress.csv")):
            with path.open(newline="") as file:
                new = [
                    row for row in csv.DictReader(file) if row.get("time/total_timesteps") and None not in row.values()
                ]
            if new:
                first_step = float(new[0]["time/total_timesteps"])
                rows = [row for row in rows if float(row["time/total_timesteps"]) < first_step] + new
        keys = dict.fromkeys(key for row in rows for key in row)
        return {key: np.array([float(row.get(key) or "nan") for row in rows]) for key in keys}
