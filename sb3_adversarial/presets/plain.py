"""What ``train --preset none`` builds: a stock SB3 model, and a callback with its defaults."""

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_adversarial.presets.base import Kwargs
from sb3_adversarial.sb3.models import make_model

#: For 8 environments. The learning rate is constant, so that a resumed run can be made longer.
QUICK_PPO: Kwargs = {"n_steps": 256, "batch_size": 256, "learning_rate": 1e-3, "gamma": 0.95}
_CLONING_WARMUP_SHARE = 0.1


def plain_n_envs(algorithm: str) -> int:
    return 8 if algorithm == "PPO" else 1


def plain_model(algorithm: str, env: VecEnv, seed: int, given: Kwargs) -> BaseAlgorithm:
    return make_model(algorithm, env, seed, (QUICK_PPO if algorithm == "PPO" else {}) | given)


def warmup_after_cloning(algorithm: str, total_steps: int) -> int:
    """The steps in which the critic catches up with a cloned actor. DQN has no separate critic."""
    return 0 if "DQN" in algorithm else int(_CLONING_WARMUP_SHARE * total_steps)
