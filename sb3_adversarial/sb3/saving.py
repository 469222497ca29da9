"""SB3's own files: a model, its VecNormalize and its replay buffer."""

import io
import json
import pickle
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from sb3_adversarial.core.archive import naming_damage
from sb3_adversarial.core.errors import NotFiniteError
from sb3_adversarial.sb3.models import algorithm_class

MODEL = "model.zip"
VEC_NORMALIZE = "vecnormalize.pkl"
REPLAY_BUFFER = "replay_buffer.pkl"
# To act, a model needs only its policy, and any algorithm that shares the policy's class can load it.
_POLICY_PACKAGES = {
    "sb3.td3_policy": "TD3",
    "sb3.chunked_policy": "CHUNKEDIQL",
    "common.maskable": "MASKABLEPPO",
    "common.recurrent": "RECURRENTPPO",
    **{name.lower(): name for name in ("SAC", "TD3", "DQN", "TQC", "CROSSQ", "QRDQN")},
    "common": "PPO",
}


class _BufferPickler(pickle.Pickler):
    """Leaves out the rows that were never written. NumPy alone puts them back, so SB3 loads the file as ever."""

    def __init__(self, file: IO[bytes], buffer: ReplayBuffer):
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._rows = buffer.buffer_size
        self._filled = buffer.size() + 1  # A lean buffer writes one row ahead.

    def reducer_override(self, value: Any) -> Any:
        is_column = type(value) is np.ndarray and value.shape[:1] == (self._rows,) and value.dtype.kind in "biuf"
        if not is_column or self._filled >= self._rows or value[self._filled :].any():
            return NotImplemented
        filled = slice(self._filled)
        return np.zeros, (value.shape, value.dtype), None, None, iter([(filled, value[filled])])


def save_learner(model: BaseAlgorithm, folder: Path) -> None:
    if not all(weight.isfinite().all() for weight in model.policy.parameters()):
        raise NotFiniteError(
            "The model's weights are not finite, so it was not saved, and earlier checkpoints are kept. Check the "
            "environment for NaN or huge values (VecCheckNan does), or lower the model's learning_rate."
        )
    model.save(folder / MODEL)
    if (normalizer := model.get_vec_normalize_env()) is not None:
        normalizer.save(str(folder / VEC_NORMALIZE))
    if isinstance(model, OffPolicyAlgorithm) and model.replay_buffer is not None:
        with (folder / REPLAY_BUFFER).open("wb") as file:
            _BufferPickler(file, model.replay_buffer).dump(model.replay_buffer)


def saved_steps(path: Path) -> int:
    """How many steps a saved model has trained for."""
    with naming_damage(path, KeyError, ValueError), zipfile.ZipFile(path) as archive:
        return int(json.loads(archive.read("data"))["num_timesteps"])


def saved_device(path: Path) -> str:
    """Where a saved model's policy was. SB3 does not record it, but torch does, with each tensor."""
    locations = []

    def note(storage: Any, location: str) -> Any:
        locations.append(location)
        return storage

    with naming_damage(path, KeyError), zipfile.ZipFile(path) as archive:
        th.load(io.BytesIO(archive.read("policy.pth")), map_location=note, weights_only=True)
    return locations[0]


def load_learner(folder: Path, env: VecEnv, algorithm: str, device: str) -> BaseAlgorithm:
    model = load_model(folder / MODEL, env, algorithm, None, device)
    if isinstance(model, OffPolicyAlgorithm) and (folder / REPLAY_BUFFER).exists():
        model.load_replay_buffer(folder / REPLAY_BUFFER)
    return model


def _saved_algorithm(path: Path) -> str:
    with naming_damage(path, KeyError, ValueError), zipfile.ZipFile(path) as archive:
        data = json.loads(archive.read("data"))
        module = data["policy_class"]["__module__"]
    for package, algorithm in _POLICY_PACKAGES.items():
        if f".{package}." in f"{module}.":
            # PPO's constructor refuses the settings of its relatives; A2C's takes them all.
            return "A2C" if algorithm == "PPO" and "clip_range" not in data else algorithm
    raise ValueError(f"Cannot tell which algorithm saved {path}. Pass --algo.")


def load_model(
    path: Path, env: VecEnv, algorithm: str | None, vecnormalize: Path | None, device: str = "auto"
) -> BaseAlgorithm:
    """With no ``vecnormalize``, looks in a folder of the model's name, as RL Zoo keeps it, and then beside it."""
    path = path if path.exists() else path.with_name(f"{path.name}.zip")
    if not path.is_file():
        raise FileNotFoundError(f"There is no model at {path}.")
    nearby = (path.with_suffix("") / VEC_NORMALIZE, path.with_name(VEC_NORMALIZE))
    vecnormalize = vecnormalize or next(filter(Path.exists, nearby), None)
    if vecnormalize is not None:
        with naming_damage(vecnormalize, pickle.UnpicklingError):
            try:
                env = VecNormalize.load(str(vecnormalize), env)
            except AssertionError as error:
                raise ValueError(f"{vecnormalize} is for another environment: {error}") from error
    try:
        return algorithm_class(algorithm or _saved_algorithm(path)).load(path, env, device=device)
    except (AssertionError, AttributeError, TypeError, KeyError) as error:
        raise ValueError(f"{path} cannot be loaded for this environment ({error}). Check --env and --algo.") from error
