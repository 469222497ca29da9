"""Builds environments and models, and measures their true return.

The peer's runs use this module too, so it imports nothing of ours and works with SB3 2.2.
"""

import copy
import time

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3.common import utils
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor, VecNormalize

EVALUATION_SEED = 10_000
CURVE_POINTS = 40


class FreshInfos(list):
    """DummyVecEnv deep-copies each step's infos, which takes a sixth of a MuJoCo run. These tasks never reuse one."""

    def __deepcopy__(self, memo):
        return list(self)


def make_one(env):
    """``env`` is an id, or ``{"id": ..., **keyword arguments}``."""
    spec = env if isinstance(env, dict) else {"id": env}
    return gym.make(**spec, disable_env_checker=True)


def make_env(env, n_envs, seed):
    vec_env = DummyVecEnv([lambda: make_one(env)] * n_envs)
    vec_env.buf_infos = FreshInfos(vec_env.buf_infos)
    vec_env.seed(seed)
    return VecMonitor(vec_env)


def model_arguments(vec_env, algorithm, n_envs=None, normalize=False, **kwargs):
    """The environment and the arguments of an SB3 model, from plain JSON settings.

    With ``final_learning_rate``, the rate falls to it over the first ``decay_fraction`` of the run.
    """
    kwargs = copy.deepcopy(kwargs)
    policy_kwargs = kwargs.setdefault("policy_kwargs", {})
    policy_kwargs["optimizer_kwargs"] = {"fused": True, **({"eps": 1e-5} if algorithm == "PPO" else {})}
    if "activation_fn" in policy_kwargs:
        policy_kwargs["activation_fn"] = getattr(th.nn, policy_kwargs["activation_fn"])
    if "final_learning_rate" in kwargs:
        rates = kwargs["learning_rate"], kwargs.pop("final_learning_rate")
        kwargs["learning_rate"] = utils.LinearSchedule(*rates, kwargs.pop("decay_fraction", 1.0))
    return VecNormalize(vec_env, gamma=kwargs.get("gamma", 0.99)) if normalize else vec_env, kwargs | {"device": "cpu"}


def evaluate(model, env, episodes, deterministic=True):
    """Mean true return on reset seeds that training never uses."""
    vec_env = make_env(env, min(episodes, 10), EVALUATION_SEED)
    if (statistics := model.get_vec_normalize_env()) is not None:
        vec_env = VecNormalize(vec_env, training=False, norm_reward=False)
        vec_env.obs_rms = statistics.obs_rms
    return round(float(evaluate_policy(model, vec_env, episodes, deterministic=deterministic)[0]), 2)


def final_returns(model, env, episodes):
    return {
        "return": evaluate(model, env, episodes),
        "sampled_return": evaluate(model, env, episodes, deterministic=False),
    }


class Progress(BaseCallback):
    """True returns along the way. They are only recorded: nothing in the run depends on them.

    ``curve`` holds the mean of the training episodes that ended in each stretch of the run. ``evaluations`` holds
    the deterministic policy's every ``evaluate_every`` steps. Their seconds leave out the time spent evaluating.
    """

    def __init__(self, env, steps, evaluate_every=None, episodes=10):
        super().__init__()
        self.env, self.evaluate_every, self.episodes = env, evaluate_every, episodes
        self.interval = max(steps // CURVE_POINTS, 1)
        self.curve, self.evaluations = ({"steps": [], "seconds": [], "return": []} for _ in range(2))
        self._returns = []
        self._start = time.process_time()

    @property
    def seconds(self):
        return round(time.process_time() - self._start, 1)

    def measurements(self):
        evaluations = {"evaluations": self.evaluations} if self.evaluate_every else {}
        return {"training_seconds": self.seconds, **evaluations, "curve": self.curve}

    def evaluate_off_the_clock(self, model, episodes):
        before = time.process_time()
        true_return = evaluate(model, self.env, episodes)
        self._start += time.process_time() - before
        return true_return

    def _on_step(self):
        if self.locals["dones"].any():
            self._returns += [info["episode"]["r"] for info in self.locals["infos"] if "episode" in info]
            if self.num_timesteps - self._last_step(self.curve) >= self.interval:
                self._add(self.curve, self.num_timesteps, float(np.mean(self._returns)))
                self._returns = []
        if self.evaluate_every and self.num_timesteps >= (
            due := self._last_step(self.evaluations) + self.evaluate_every
        ):
            self._add(self.evaluations, due, self.evaluate_off_the_clock(self.model, self.episodes))
        return True

    @staticmethod
    def _last_step(points):
        return points["steps"][-1] if points["steps"] else 0

    def _add(self, points, steps, true_return):
        for column, value in zip(points.values(), (steps, self.seconds, round(true_return, 1)), strict=True):
            column.append(value)
