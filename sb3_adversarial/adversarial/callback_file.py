"""The file that holds a callback."""

import warnings
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath
from typing import Any, TypedDict

import torch as th

from sb3_adversarial.adversarial.checkpoints import CheckpointWriter, numbered_sets
from sb3_adversarial.adversarial.negatives import HistoryData, RolloutHistory
from sb3_adversarial.adversarial.reservoir import Reservoir, ReservoirData
from sb3_adversarial.adversarial.settings import Settings
from sb3_adversarial.adversarial.state import Adversary, CallbackState, own_rng
from sb3_adversarial.adversarial.value_model import ValueModel, ValueModelData
from sb3_adversarial.core.archive import PathLike, read_archive, write_archive
from sb3_adversarial.core.files import real_path
from sb3_adversarial.data.demonstrations import DemonstrationSource, fingerprint
from sb3_adversarial.discriminators.catalog import option_defaults
from sb3_adversarial.discriminators.code_names import (
    code_to_names,
    names_to_code,
    naming_load_errors,
    require_replaceable,
)
from sb3_adversarial.discriminators.spec import DiscriminatorSpec, SpecData, saved_class, saved_kwargs
from sb3_adversarial.discriminators.trainer import DiscriminatorTrainer, TrainerData

#: The arguments that later formats added, with the values that keep an older callback training as it did.
_ADDED_ARGUMENTS: dict[str, Any] = {
    "cloning_weight": 0.0,
    "protect_clone": False,
    "stop_distance": None,
    "best_model_path": None,
    "neighbor_weight": 0.0,  # This and the rest are new in format 3.
    "ending_weight": 0.0,
    "goal_weight": 0.0,
    "infer_actions": False,
    "action_noise": None,
    "value_gradient_weight": 0.0,
}
_ARGUMENTS = (
    *("discriminator", "discriminator_kwargs", "learning_rate", "batch_size", "gradient_steps", "train_freq"),
    *("history", "absorbing", "normalize_reward", "reward_weight", "env_reward_weight", "warmup_steps"),
    *("expert_share", "name", "save_path", "save_freq", "seed", "verbose", *_ADDED_ARGUMENTS),
)
#: Fields of ``Adversary``. Those that an older format lacks take their defaults.
_COUNTERS = (
    *("rounds", "steps_seen", "steps_at_last_round", "saturated_rounds", "warnings_given"),
    *("accuracy", "least_distance"),  # Since format 2.
    *("ending_discount", "inverse_fits", "steps_at_last_inverse_fit", "inferred_actions"),  # Since format 3.
)


class _AdversaryData(TypedDict):
    blueprint: SpecData  # The key is part of the format.
    trainer: TrainerData
    history: HistoryData
    reservoir: ReservoirData  # Not in format 1.
    value_model: ValueModelData | None  # Not in formats 1 and 2.
    rng: Mapping[str, Any]  # NumPy's PCG64 state.
    counters: dict[str, Any]  # _COUNTERS.


class _CallbackFile(TypedDict):
    arguments: dict[str, Any]  # _ARGUMENTS.
    adversary: _AdversaryData | None
    demonstrations: str | None  # Their fingerprint.
    checkpoints: dict[str, Any]  # "written", "steps_at_last_save", "in_own_folder" and "model_updates".
    n_calls: int
    metrics: dict[str, float]


def save_callback(path: PathLike, state: CallbackState) -> None:
    if state.fingerprint is None and state.started is not None:
        state.fingerprint = fingerprint(state.demonstrations)
    content: _CallbackFile = {
        "arguments": code_to_names({name: getattr(state.settings, name) for name in _ARGUMENTS}),
        "adversary": None if state.started is None else _adversary_data(state.started),
        "demonstrations": state.fingerprint,
        "checkpoints": _checkpoint_data(real_path(path), state),
        "n_calls": state.n_calls,
        "metrics": state.metrics,
    }
    write_archive(path, "callback", content)


def load_callback(
    path: PathLike, demonstrations: DemonstrationSource, custom_objects: Mapping[str, Any]
) -> CallbackState:
    content: _CallbackFile = read_archive(path, "callback")
    with naming_load_errors(path):
        saved = _ADDED_ARGUMENTS | content["arguments"]
        kind = saved_class(saved.pop("discriminator"), custom_objects)
        kwargs = saved.pop("discriminator_kwargs")
        known = {"discriminator": kind, "gamma": None, "discriminator_kwargs": option_defaults(kind) | kwargs}
        require_replaceable(custom_objects, dict.fromkeys(_ARGUMENTS) | known)
        settings = Settings(kind, saved_kwargs(kind, kwargs, custom_objects), **names_to_code(saved, custom_objects))
        adversary = content["adversary"] and _adversary(content["adversary"], settings, custom_objects)
        writer = _writer(real_path(path), content["checkpoints"])
        if writer.folder is not None and "save_path" not in custom_objects:
            is_copy = real_path(settings.save_path or "") != writer.folder
            if is_copy and settings.best_model_path and "best_model_path" not in custom_objects:
                settings.best_model_path = str(writer.folder / Path(settings.best_model_path).name)
            settings.save_path = str(writer.folder)
        state = CallbackState(settings, demonstrations, adversary, None, writer, content["metrics"], content["n_calls"])
        state.model_updates = content["checkpoints"].get("model_updates")
    if content["demonstrations"] is not None:
        state.fingerprint = fingerprint(state.demonstrations)
        if state.fingerprint != content["demonstrations"]:
            warnings.warn(f"These are not the demonstrations that {path} was trained on.", stacklevel=2)
    return state


def _checkpoint_data(path: Path, state: CallbackState) -> dict[str, Any]:
    save_path = state.settings.save_path
    in_own_folder = save_path is not None and path.parent.parent == real_path(save_path)
    return {
        "written": state.checkpoints.written if in_own_folder else [],
        "steps_at_last_save": state.checkpoints.steps_at_last_save,
        "in_own_folder": in_own_folder,
        "model_updates": state.model_updates,
    }


def _writer(path: Path, data: dict[str, Any]) -> CheckpointWriter:
    """A callback loaded from a checkpoint saves beside it, even if the folder has been moved or copied."""
    names = [PureWindowsPath(written).name for written in data["written"]]  # Format 1 has whole paths, of any system.
    folder = path.parent.parent
    sets = numbered_sets(folder).values()
    if not (data.get("in_own_folder", path.parent.name in names) and path.parent in sets):
        return CheckpointWriter([], data["steps_at_last_save"])
    # A checkpoint that was copied out alone is a backup, and must not be pruned.
    owned = names if all(folder / name in sets for name in names) else []
    return CheckpointWriter(owned, data["steps_at_last_save"], folder)


def _adversary_data(adversary: Adversary) -> _AdversaryData:
    return {
        "blueprint": adversary.spec.to_data(),
        "trainer": adversary.trainer.to_data(),
        "history": adversary.history.to_data(),
        "reservoir": adversary.reservoir.to_data(),
        "value_model": None if adversary.value_model is None else adversary.value_model.to_data(),
        "rng": adversary.rng.bit_generator.state,
        "counters": {name: getattr(adversary, name) for name in _COUNTERS},
    }


def _adversary(data: _AdversaryData, settings: Settings, custom_objects: Mapping[str, Any]) -> Adversary:
    spec = DiscriminatorSpec.from_data(data["blueprint"], custom_objects)
    trainer = DiscriminatorTrainer(spec.restore(data["trainer"]["weights"]), th.device("cpu"), data["trainer"])
    history = RolloutHistory(settings.past_rollouts)
    rng = own_rng(settings.seed, settings.name)
    history.restore(data["history"])
    if "seed" not in custom_objects:
        rng.bit_generator.state = data["rng"]
    adversary = Adversary(spec, trainer, history, rng, **data["counters"])
    adversary.reservoir = Reservoir.from_data(data.get("reservoir"))
    if value_model := data.get("value_model"):
        adversary.value_model = ValueModel.from_data(value_model)
    return adversary
