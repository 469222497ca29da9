"""The folder that ``train`` writes and the other commands read."""

import json
import shutil
import warnings
from dataclasses import fields
from pathlib import Path

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_adversarial.adversarial import checkpoints
from sb3_adversarial.contexts.encoders import ContextEncoder
from sb3_adversarial.core.archive import naming_damage
from sb3_adversarial.data.demonstrations import Demonstrations
from sb3_adversarial.discriminators.catalog import resolve_class, resolve_kwargs
from sb3_adversarial.evaluation.held_out import HeldOutErrors
from sb3_adversarial.presets.base import Kwargs
from sb3_adversarial.rewards.learned import LearnedReward
from sb3_adversarial.runs.contexts import RunContexts
from sb3_adversarial.runs.environment import Environment, playback_env
from sb3_adversarial.runs.logs import Logs
from sb3_adversarial.runs.settings import RunSettings
from sb3_adversarial.runs.yaml_files import write_yaml
from sb3_adversarial.sb3.checks.arguments import is_usable_device
from sb3_adversarial.sb3.folding import save_for_raw_observations
from sb3_adversarial.sb3.models import algorithm_class
from sb3_adversarial.sb3.saving import MODEL, REPLAY_BUFFER, VEC_NORMALIZE, load_model, saved_device, saved_steps

CALLBACK_NAME = "discriminator"


class RunFiles:
    """The path of everything that training writes into a run folder."""

    def __init__(self, folder: Path):
        self.settings = folder / "settings.json"
        self.configuration = folder / "config.yaml"
        self.demonstrations = folder / "demonstrations.npz"
        self.encoder = folder / "encoder.zip"
        self.errors = folder / "held_out.json"
        self.logs = folder / "logs"
        self.checkpoints = folder / "checkpoints"
        self.model = folder / MODEL
        self.statistics = folder / VEC_NORMALIZE
        self.best_model = folder / "best_model.zip"
        self.best_statistics = folder / "best_model"
        self.reward = folder / "reward.zip"
        self.fitted_reward = folder / "fitted_reward.zip"
        #: A folder, because a model beside the final one would be loaded with that one's statistics.
        self.clone = folder / "clone"
        #: The output of a run that trained in another process.
        self.job = folder / "job"

    @property
    def cloned_model(self) -> Path:
        return self.clone / MODEL

    def remove(self) -> None:
        """Leaves all other files, because the folder may be the working directory."""
        for path in vars(self).values():
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            else:
                path.unlink(missing_ok=True)


def write_configuration(folder: Path, settings: RunSettings, demonstrations_file: Path, **more: object) -> None:
    """What repeats the training in ``folder``. It names the folder's own demonstrations, which need no hints."""
    demos = {"demos": demonstrations_file.relative_to(folder).as_posix(), "hint": {}}
    comment = "Repeat this with: sb3-adversarial train --config FILE. Edit a copy, because --resume rewrites it."
    write_yaml(RunFiles(folder).configuration, settings.to_data() | demos | more, comment)


def write_settings(folder: Path, settings: RunSettings) -> None:
    files = RunFiles(folder)
    settings.save(files.settings)
    if not (settings.is_retrained or settings.is_clone):
        write_configuration(folder, settings, files.demonstrations)


def save_model(model: BaseAlgorithm, folder: Path) -> None:
    save_for_raw_observations(model, folder / MODEL, folder / VEC_NORMALIZE)


class RunFolder:
    def __init__(self, path: Path):
        self.path = path
        self.files = RunFiles(path)
        if not self.files.settings.is_file():
            raise FileNotFoundError(f"{path} is not a run folder: it has no settings.json. 'train' makes one.")
        self.settings = RunSettings.load(self.files.settings)
        self.logs = Logs(self.files.logs)

    @classmethod
    def create(
        cls, path: Path, settings: RunSettings, demonstrations: Demonstrations, encoder: ContextEncoder | None
    ) -> "RunFolder":
        """With its own copy of the demonstrations, so that it can be moved."""
        files = RunFiles(path)
        demonstrations.save(files.demonstrations)
        if encoder is not None:
            encoder.save(files.encoder)
        write_settings(path, settings)  # Last, because the settings mark the folder as complete.
        return cls(path)

    def log(self) -> dict[str, np.ndarray]:
        return self.logs.columns()

    def demonstrations(self) -> Demonstrations:
        return Demonstrations.load(self.files.demonstrations)

    def encoder(self) -> ContextEncoder | None:
        has_encoder = self.settings.infers_contexts or self.files.encoder.exists()
        return ContextEncoder.load(self.files.encoder) if has_encoder else None

    def environment(self) -> Environment:
        encoder = self.encoder()
        contexts = None if encoder is None else RunContexts(encoder, np.asarray(self.demonstrations().contexts))
        settings = self.settings
        return Environment(settings.env, settings.env_arg, contexts, settings.resize, settings.frame_stack)

    def playback(self) -> VecEnv:
        """What stands in for the environment of a clone."""
        return playback_env(self.demonstrations(), self.settings.frame_stack)

    def held_out_errors(self) -> HeldOutErrors | None:
        with naming_damage(self.files.errors, ValueError, KeyError, TypeError):
            stored = json.loads(self.files.errors.read_bytes())
            is_measured = stored["held_out_error"] is not None
            return HeldOutErrors(*(stored[each.name] for each in fields(HeldOutErrors))) if is_measured else None

    def checkpoint_to_resume(self) -> Path:
        required = [checkpoints.callback_file(CALLBACK_NAME), checkpoints.reward_file(CALLBACK_NAME)]
        if issubclass(algorithm_class(self.settings.algo), OffPolicyAlgorithm):
            required.append(REPLAY_BUFFER)
        return checkpoints.newest_whole_set(self.files.checkpoints, [*required, *self._statistics])

    def model_file(self) -> Path:
        """The ``model.zip`` that a user ships, unless the run has trained on since that was saved."""
        return self._newest(MODEL, self.files.model)

    def model(self, env: VecEnv, vecnormalize: Path | None = None) -> BaseAlgorithm:
        """A clone's spaces have other bounds than ``env``'s, which SB3 would refuse. It can still play there."""
        return self._load(self.model_file(), self.playback() if self.settings.is_clone else env, vecnormalize)

    def clone(self, env: VecEnv) -> BaseAlgorithm | None:
        """The policy before training, if the run cloned."""
        return self._load(self.files.cloned_model, env, None) if self.has_cloned() else None

    def has_cloned(self) -> bool:
        # Earlier versions also saved a "clone" where the demonstrations have no actions.
        return self.files.cloned_model.exists() and self.demonstrations().has_actions

    def reward(self) -> LearnedReward:
        path = self._newest(checkpoints.reward_file(CALLBACK_NAME), self.files.reward)
        return LearnedReward.load(path, custom_objects=self.custom_objects())

    def fitted_reward(self) -> LearnedReward:
        if not (path := self.files.fitted_reward).exists():
            raise FileNotFoundError(
                f"{self.path} has no {path.name}: it is unfinished, or from an earlier version. "
                "train --resume RUN fits one."
            )
        return LearnedReward.load(path, custom_objects=self.custom_objects())

    def finished_steps(self) -> int:
        """Those of the model that ``train`` last finished with; 0 if there is none that can be read."""
        try:
            return saved_steps(self.files.model)
        except (FileNotFoundError, ValueError):
            return 0

    def discriminator_kwargs(self) -> Kwargs:
        return resolve_kwargs(resolve_class(self.settings.discriminator), self.settings.discriminator_arg)

    def custom_objects(self) -> Kwargs:
        """The classes and functions that the settings name by import path, which saved files do not hold."""
        code = {name: value for name, value in self.discriminator_kwargs().items() if callable(value)}
        return {"discriminator": resolve_class(self.settings.discriminator), **code}

    def _load(self, path: Path, env: VecEnv, vecnormalize: Path | None) -> BaseAlgorithm:
        """On the device that it trained on, if this machine has that."""
        device = saved_device(path)
        return load_model(path, env, self.settings.algo, vecnormalize, device if is_usable_device(device) else "auto")

    @property
    def _statistics(self) -> list[str]:
        return [VEC_NORMALIZE] if self.settings.normalize else []

    def _newest(self, in_checkpoint: str, finished: Path) -> Path:
        """A finished run needs no checkpoints, and a damaged one must not hide its results."""
        required = [in_checkpoint, *self._statistics]
        try:
            folder = checkpoints.newest_whole_set(self.files.checkpoints, required, [REPLAY_BUFFER])
        except FileNotFoundError:
            if not finished.exists():
                raise
            return finished
        if not finished.exists():
            return folder / in_checkpoint
        try:
            is_current = saved_steps(self.files.model) >= saved_steps(folder / MODEL)
        except (FileNotFoundError, ValueError) as error:
            warnings.warn(f"{error} Using {folder} instead; train --resume RUN saves it again.", stacklevel=2)
            is_current = False
        return finished if is_current else folder / in_checkpoint
