"""Runs a preset as a user would, and measures the true return beside it. Nothing in a run depends on that."""

import time
from contextlib import ExitStack
from functools import partial
from unittest.mock import patch

import gymnasium as gym
import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from benchmarks.learner import EVALUATION_SEED
from benchmarks.scripted import PICK_AND_PLACE, PILOTED, SCRIPTED, HesitantPicker, KeyboardPilot, make_fetch
from benchmarks.suites.common import ENV_OPTIONS, PRESET_DATA
from benchmarks.training import load_demonstrations
from sb3_adversarial import Demonstrations, prepare
from sb3_adversarial.evaluation.comparison import random_return
from sb3_adversarial.evaluation.verdict import verdict_without_reward
from sb3_adversarial.presets.base import merged
from sb3_adversarial.sb3.models import vectorize


def _heavy_cheetah():
    env = gym.make("HalfCheetah-v5")
    env.unwrapped.model.body_mass[:] *= 1.5
    env.unwrapped.model.body_inertia[:] *= 1.5
    return env


def maker(env):
    if env == "HeavyCheetah":
        return _heavy_cheetah
    if env == PICK_AND_PLACE:
        return partial(make_fetch, env)
    return SCRIPTED[env][0] if env in SCRIPTED else partial(gym.make, env, **ENV_OPTIONS.get(env, {}))


def expert_and_random(run, env, n_demonstrations, first=0):
    """The demonstrations, and a random policy's return."""
    people = {PILOTED: KeyboardPilot, PICK_AND_PLACE: HesitantPicker}
    if env in SCRIPTED or env in people:
        script = people[env](first) if env in people else SCRIPTED[env][1]
        expert = Demonstrations.record(script, maker(env)(), n_demonstrations, seed=1000 + first)
        return expert, random_return(vectorize(maker(env), 5, 0), 20, EVALUATION_SEED)
    file, _, random = PRESET_DATA[env]
    return load_demonstrations(run, file).select(slice(first, first + n_demonstrations)), random


def record(run, env, demonstrations):
    """Save the scripted demonstrations of seed 0, for a job that cannot make them itself."""
    expert, _ = expert_and_random(run, env, demonstrations)
    expert.save(run.folder / "demonstrations.npz")
    return {"return": round(float(expert.returns.mean()), 2)}


def played(model, env, episodes):
    """With deterministic actions, on reset seeds that training never uses."""
    return Demonstrations.record(model, vectorize(maker(env), min(episodes, 10), 0), episodes, EVALUATION_SEED)


def true_return(model, env, episodes):
    return round(float(played(model, env, episodes).returns.mean()), 2)


class Curve(BaseCallback):
    """At each tenth of a run: the reward-free distance, and the mean return of the episodes that have ended since."""

    def __init__(self, imitation, steps):
        super().__init__()
        self.imitation, self.interval, self.returns = imitation, steps / 10, []
        self.points = {"steps": [0], "distance": [None], "return": [None]}

    def _on_step(self):
        if self.locals["dones"].any():
            self.returns += [info["episode"]["r"] for info in self.locals["infos"] if "episode" in info]
        return True

    def _on_rollout_end(self):
        if self.returns and self.imitation.metrics and self.num_timesteps >= self.points["steps"][-1] + self.interval:
            values = self.num_timesteps, round(self.imitation.metrics["distance"], 4), round(np.mean(self.returns), 1)
            for column, value in zip(self.points.values(), values, strict=True):
                column.append(value)
            self.returns = []


def train(run, env, preset, discriminator, demonstrations, steps, episodes, actions=True, first=0, **overrides):
    expert, random = expert_and_random(run, env, demonstrations, first)
    expert_return, expert = (
        float(expert.returns.mean()),
        expert if actions else Demonstrations.load(expert, actions=False),
    )
    started = time.process_time()
    model, callback = prepare(
        maker(env), expert, preset=preset, discriminator=discriminator, seed=run.seed, **overrides
    )
    seconds = time.process_time() - started
    # Without actions, the policy is cloned during learn().
    cloned = true_return(model, env, episodes) if actions else None
    started = time.process_time()
    model.learn(steps, [callback, curve := Curve(callback, steps)])
    seconds += time.process_time() - started
    final = played(model, env, episodes)
    verdict = verdict_without_reward(expert, final, vectorize(maker(env), min(episodes, 10), 0))
    return {
        "steps": model.num_timesteps,
        "device": model.device.type,
        "expert_return": round(expert_return, 2),
        "random_return": round(random, 2),
        "cloned_return": cloned,
        "return": round(float(final.returns.mean()), 2),
        "verdict_without_reward": verdict.value,
        "verdict_text": verdict.text,
        "training_seconds": round(seconds, 1),
        "curve": {name: column[1:] for name, column in curve.points.items()},
    }


def train_with_plain_critic(run, model_kwargs=None, **settings):
    """``off-policy`` with one critic and no dynamics model, as on wide observations. It takes less time."""
    plain = {"policy_kwargs": {"n_critics": 1, "dynamics_arch": None}}
    return train(run, model_kwargs=merged(plain, model_kwargs or {}), **settings)


def train_without_goals(run, **settings):
    """``train_with_plain_critic``, as if no goal had been found in the observations."""
    with patch("sb3_adversarial.core.goals.N_GOAL_COLUMNS", 0):
        return train_with_plain_critic(run, **settings)


def train_with_value_gradient(run, uses_it, constants=None, **settings):
    """A PPO preset with or without that term and its settings, whatever it would choose for the task."""
    with patch("sb3_adversarial.presets.ppo._suits_value_gradient", return_value=uses_it), ExitStack() as stack:
        for name, value in (constants or {}).items():
            stack.enter_context(patch(f"sb3_adversarial.adversarial.{name}", value))
        return train(run, **settings)
