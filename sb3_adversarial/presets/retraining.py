"""A new policy from a learned reward alone."""

from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_adversarial.core.archive import PathLike
from sb3_adversarial.presets.ppo import N_RETRAINING_ENVS, retraining_arguments
from sb3_adversarial.presets.prepare import vec_env_of
from sb3_adversarial.rewards.fitted import FittedNetwork
from sb3_adversarial.rewards.learned import LearnedReward
from sb3_adversarial.rewards.wrappers import VecLearnedReward
from sb3_adversarial.sb3.models import make_model
from sb3_adversarial.sb3.normalization import with_running_statistics


def prepare_retraining(
    env: str | Callable[[], gym.Env] | gym.Env | VecEnv,
    reward: LearnedReward | PathLike,
    *,
    seed: int | None = None,
    model_kwargs: Mapping[str, Any] | None = None,
) -> BaseAlgorithm:
    """A fresh PPO whose environment pays ``reward``: call ``model.learn(n)``.

    Vector observations and the reward are standardised by ``model.get_vec_normalize_env()``.

    :param env: As for ``prepare``. Its dynamics may differ from those in which the reward was learned.
    :param model_kwargs: Arguments for the model that replace ours; ``policy_kwargs`` key by key.
    """
    reward = reward if isinstance(reward, LearnedReward) else LearnedReward.load(reward)
    vec_env, given = vec_env_of(env, N_RETRAINING_ENVS, seed), dict(model_kwargs or {})
    can_fail = not isinstance(network := reward.to_torch()[0], FittedNetwork) or bool(network.can_fail)
    ours = retraining_arguments(vec_env.observation_space, vec_env.num_envs, "action" in reward.inputs, can_fail)
    kwargs = ours | given | {"policy_kwargs": ours["policy_kwargs"] | (given.get("policy_kwargs") or {})}
    paying = VecLearnedReward(vec_env, reward, kwargs["gamma"])
    return make_model("PPO", with_running_statistics(paying, kwargs["gamma"]), seed, kwargs)
