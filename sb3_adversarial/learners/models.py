"""SB3 models and environments from what can be typed on a command line."""

import json
import pickle
import zipfile
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import stable_baselines3
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

import sb3_adversarial.envs  # noqa: F401
from sb3_adversarial import Demonstrations
from sb3_adversarial.core.archive import naming_damage
from sb3_adversarial.core.extras import import_extra
from sb3_adversarial.core.progress import ProgressBar
from sb3_adversarial.core.spaces import is_image

_CONTRIB = {name.upper(): name for name in ("TRPO", "MaskablePPO", "RecurrentPPO", "TQC", "CrossQ", "QRDQN")}
ALGORITHMS = ("PPO", "A2C", "SAC", "TD3", "DDPG", "DQN", *_CONTRIB)
# To act, a model needs only its policy, and any algorithm that shares the policy's class can load it.
_POLICY_PACKAGES = {
    "common.maskable": "MASKABLEPPO",
    "common.recurrent": "RECURRENTPPO",
    **{name.lower(): name for name in ("SAC", "TD3", "DQN", "TQC", "CROSSQ", "QRDQN")},
    "common": "PPO",
}


def algorithm_class(name: str) -> Any:
    if name in _CONTRIB:
        return getattr(import_extra("sb3_contrib", "contrib", _CONTRIB[name]), _CONTRIB[name])
    return getattr(stable_baselines3, name)


def policy_name(algorithm: str, space: spaces.Space) -> str:
    kind = "MultiInput" if isinstance(space, spaces.Dict) else "Cnn" if is_image(space) else "Mlp"
    return f"{kind}{'Lstm' if algorithm == 'RECURRENTPPO' else ''}Policy"


def make_env(env_id: str, env_kwargs: Any, n_envs: int = 1, seed: int | None = None) -> VecEnv:
    try:
        return make_vec_env(lambda: gym.make(env_id, **dict(env_kwargs or {})), n_envs, seed)
    except TypeError as error:
        raise ValueError(f"{env_id} does not take these arguments: {error}") from error


def _saved_algorithm(path: Path) -> str:
    with naming_damage(path, KeyError, ValueError), zipfile.ZipFile(path) as archive:
        data = json.loads(archive.read("data"))
        module = data["policy_class"]["__module__"]
    for package, algorithm in _POLICY_PACKAGES.items():
        if f".{package}." in module:
            # PPO's constructor refuses the settings of its relatives; A2C's takes them all.
            return "A2C" if algorithm == "PPO" and "clip_range" not in data else algorithm
    raise ValueError(f"Cannot tell which algorithm saved {path}. Pass --algo.")


def load_model(path: Path, env: VecEnv, algorithm: str | None, vecnormalize: Path | None) -> Any:
    """With no ``vecnormalize``, looks beside the model, and in the subfolder where RL Zoo keeps it."""
    path = path if path.exists() else path.with_name(f"{path.name}.zip")
    if not path.is_file():
        raise FileNotFoundError(f"There is no model at {path}.")
    nearby = (path.with_name("vecnormalize.pkl"), path.with_suffix("") / "vecnormalize.pkl")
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


def random_return(env: VecEnv, episodes: int, seed: int = 0) -> float:
    env.action_space.seed(seed)
    return mean_return(Demonstrations.record(lambda _: env.action_space.sample(), env, episodes, seed))


def mean_return(demonstrations: Demonstrations) -> float:
    returns = demonstrations.returns
    return np.nan if returns is None else float(returns.mean())


def normalized_score(achieved: float, random: float, expert: float) -> float:
    """NaN where it is unknown."""
    return (achieved - random) / (expert - random) if expert > random else np.nan


class TrainingProgress(BaseCallback):
    def __init__(self, total_steps: int):
        super().__init__()
        self.bar = ProgressBar("Training", total_steps)
        self._remark = ""

    def _on_step(self) -> bool:
        if self.locals["dones"].any() and (episodes := list(self.model.ep_info_buffer or ())[-20:]):
            self._remark = f"true return {np.mean([episode['r'] for episode in episodes]):.1f}"
        self.bar.update(self.num_timesteps, self._remark)
        return True

    def _on_training_end(self) -> None:
        self.bar.close()
