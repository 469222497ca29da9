"""SB3 models and environments from plain settings."""

import copy
import warnings
from collections.abc import Callable, Mapping
from typing import Any, cast

import gymnasium as gym
import stable_baselines3
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

import sb3_adversarial.envs  # noqa: F401
from sb3_adversarial.core.extras import import_extra
from sb3_adversarial.core.spaces import is_image
from sb3_adversarial.discriminators.networks import activation_class
from sb3_adversarial.sb3.checks.arguments import checked_arguments, require_usable_device
from sb3_adversarial.sb3.checks.support import require_counting_from_zero
from sb3_adversarial.sb3.chunked import ChunkedIQL
from sb3_adversarial.sb3.env_processes import EnvProcesses

_CONTRIB = {name.upper(): name for name in ("TRPO", "MaskablePPO", "RecurrentPPO", "TQC", "CrossQ", "QRDQN")}
ALGORITHMS = ("PPO", "A2C", "SAC", "TD3", "DDPG", "DQN", *_CONTRIB, "CHUNKEDIQL")
VEC_ENVS = ("dummy", "subproc")


def algorithm_class(name: str) -> Any:
    if name in _CONTRIB:
        return getattr(import_extra("sb3_contrib", "contrib", _CONTRIB[name]), _CONTRIB[name])
    return ChunkedIQL if name == "CHUNKEDIQL" else getattr(stable_baselines3, name)


def _policy_name(algorithm: str, space: spaces.Space) -> str:
    kind = "MultiInput" if isinstance(space, spaces.Dict) else "Cnn" if is_image(space) else "Mlp"
    return f"{kind}{'Lstm' if algorithm == 'RECURRENTPPO' else ''}Policy"


class _QuicklyCopiedInfos(list):
    """DummyVecEnv deep-copies each step's infos, which takes a sixth of a MuJoCo run. Only ended episodes need it."""

    def __deepcopy__(self, memo: dict[int, object]) -> list[dict[str, Any]]:
        return [copy.deepcopy(info) if "terminal_observation" in info else dict(info) for info in self]


def vectorize(make_one: Callable[[], gym.Env], n_envs: int, seed: int | None, vec_env: str = "dummy") -> VecEnv:
    if vec_env == "subproc":
        return make_vec_env(make_one, n_envs, seed, vec_env_cls=EnvProcesses, vec_env_kwargs={"seed": seed})
    env = make_vec_env(make_one, n_envs, seed)
    cast(DummyVecEnv, env).buf_infos = _QuicklyCopiedInfos({} for _ in range(n_envs))
    return env


class _IgnoringSeeds(VecEnvWrapper):
    def seed(self, seed: int | None = None) -> list[None]:
        return [None] * self.num_envs

    def reset(self) -> VecEnvObs:
        return self.venv.reset()

    def step_wait(self) -> VecEnvStepReturn:
        return self.venv.step_wait()


def seedable(env: VecEnv, seed: int) -> VecEnv:
    """A seeded SB3 model seeds its environment, which SuperSuit's and Godot RL's do not allow."""
    try:
        env.seed(seed)
    except (AttributeError, NotImplementedError):
        warnings.warn("This VecEnv cannot be seeded, so seed applies only to the model.", stacklevel=4)
        return _IgnoringSeeds(env)
    return env


def make_env(
    env_id: str, env_kwargs: Mapping[str, Any], n_envs: int = 1, seed: int | None = None, vec_env: str = "dummy"
) -> VecEnv:
    try:
        return vectorize(lambda: gym.make(env_id, **env_kwargs), n_envs, seed, vec_env)
    except TypeError as error:
        raise ValueError(f"{env_id} does not take these arguments: {error}") from error


def make_model(algorithm: str, env: VecEnv, seed: int | None, kwargs: Mapping[str, Any]) -> BaseAlgorithm:
    """``kwargs`` may name the ``policy``, and give its ``activation_fn`` by name."""
    kwargs = checked_arguments(algorithm_class(algorithm), kwargs)
    kwargs["policy_kwargs"] = dict(kwargs.get("policy_kwargs") or {})
    if "activation_fn" in kwargs["policy_kwargs"]:
        kwargs["policy_kwargs"]["activation_fn"] = activation_class(kwargs["policy_kwargs"]["activation_fn"])
    policy = kwargs.pop("policy", _policy_name(algorithm, env.observation_space))
    require_counting_from_zero(env.observation_space, env.action_space)
    require_usable_device(kwargs.get("device", "auto"))
    try:
        return algorithm_class(algorithm)(policy, env, seed=seed, **kwargs)
    except (TypeError, AssertionError) as error:  # SB3 asserts on a user's mistakes.
        raise ValueError(f"Cannot set up {algorithm}: {error}") from error
