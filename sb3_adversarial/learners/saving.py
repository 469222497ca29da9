"""SB3's own files: a model, its VecNormalize and its replay buffer."""

import json
import pickle
import zipfile
from pathlib import Path

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from sb3_adversarial.core.archive import naming_damage
from sb3_adversarial.learners.models import algorithm_class

MODEL, VEC_NORMALIZE, REPLAY_BUFFER = "model.zip", "vecnormalize.pkl", "replay_buffer.pkl"
# To act, a model needs only its policy, and any algorithm that shares the policy's class can load it.
_POLICY_PACKAGES = {
    "common.maskable": "MASKABLEPPO",
    "common.recurrent": "RECURRENTPPO",
    **{name.lower(): name for name in ("SAC", "TD3", "DQN", "TQC", "CROSSQ", "QRDQN")},
    "common": "PPO",
}


def save_learner(model: BaseAlgorithm, folder: Path) -> None:
    model.save(folder / MODEL)
    if (normalizer := model.get_vec_normalize_env()) is not None:
        normalizer.save(str(folder / VEC_NORMALIZE))
    if isinstance(model, OffPolicyAlgorithm) and model.replay_buffer is not None:
        model.save_replay_buffer(folder / REPLAY_BUFFER)


def load_learner(folder: Path, env: VecEnv, algorithm: str) -> BaseAlgorithm:
    model = load_model(folder / MODEL, env, algorithm, None)
    if isinstance(model, OffPolicyAlgorithm) and (folder / REPLAY_BUFFER).exists():
        model.load_replay_buffer(folder / REPLAY_BUFFER)
    return model


def _saved_algorithm(path: Path) -> str:
    with naming_damage(path, KeyError, ValueError), zipfile.ZipFile(path) as archive:
        data = json.loads(archive.read("data"))
        module = data["policy_class"]["__module__"]
    for package, algorithm in _POLICY_PACKAGES.items():
        if f".{package}." in module:
            # PPO's constructor refuses the settings of its relatives; A2C's takes them all.
            return "A2C" if algorithm == "PPO" and "clip_range" not in data else algorithm
    raise ValueError(f"Cannot tell which algorithm saved {path}. Pass --algo.")


def load_model(path: Path, env: VecEnv, algorithm: str | None, vecnormalize: Path | None) -> BaseAlgorithm:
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
        return algorithm_class(algorithm or _saved_algorithm(path)).load(path, env)
    except (AssertionError, AttributeError, TypeError, KeyError) as error:
        raise ValueError(f"{path} cannot be loaded for this environment ({error}). Check --env and --algo.") from error
