"""Learns a reward as a user would, and trains a fresh policy on it."""

import time
import timeit
from functools import partial

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnvWrapper

import sb3_adversarial.envs  # noqa: F401
from benchmarks.learner import EVALUATION_SEED
from benchmarks.preset_runs import expert_and_random, maker, true_return
from benchmarks.training import load_demonstrations
from sb3_adversarial import Demonstrations, prepare, prepare_retraining
from sb3_adversarial.evaluation.comparison import random_return
from sb3_adversarial.presets.ppo import FAST, retraining_kwargs
from sb3_adversarial.sb3.models import make_model, vectorize
from sb3_adversarial.sb3.normalization import with_running_statistics


def _seconds(reward, steps):
    return min(timeit.repeat(lambda: reward(steps.obs, steps.actions), timer=time.process_time, number=3, repeat=5))


def imitate(run, env, discriminator, steps, episodes):
    """From the first 10 episodes of the expert data, or of the job "demonstrations"."""
    if "demonstrations" in run.inputs:
        expert = load_demonstrations(run, episodes=10)
    else:
        expert, _ = expert_and_random(run, env, 10)
    model, callback = prepare(maker(env), expert, discriminator=discriminator, seed=run.seed)
    model.learn(steps, callback)
    started = time.process_time()
    fitted, snapshot = callback.fit_reward(), callback.reward
    fit_seconds = time.process_time() - started
    fitted.save(run.folder / "fitted.zip")
    fitted.of_states().save(run.folder / "states.zip")
    snapshot.save(run.folder / "snapshot.zip")
    rows = expert.transitions()
    batches = [rows.take(np.arange(size) % len(rows)) for size in (32, 4096)]
    return {
        "expert_return": round(float(expert.returns.mean()), 2),
        "return": true_return(model, env, episodes),
        "fit_seconds": round(fit_seconds, 1),
        "cost_against_snapshot": [round(_seconds(fitted, each) / _seconds(snapshot, each), 2) for each in batches],
    }


class _PeerReward(VecEnvWrapper):
    """Pays imitation's ``reward_test``, which for AIRL is the unshaped g."""

    def __init__(self, vec_env, path):
        super().__init__(vec_env)
        self.network = th.jit.load(path)

    def reset(self):
        self.obs = self.venv.reset()
        return self.obs

    def step_async(self, actions):
        encoded = np.eye(self.action_space.n)[actions] if isinstance(self.action_space, spaces.Discrete) else actions
        self.rewards = self.network(th.as_tensor(np.c_[self.obs, encoded], dtype=th.float32)).detach().numpy()
        self.venv.step_async(actions)

    def step_wait(self):
        self.obs, _, dones, infos = self.venv.step_wait()
        return self.obs, self.rewards, dones, infos


def _learn(env, steps, seed, wrap=lambda vec_env: vec_env, judges_actions=False):
    """By default on the true reward, with the learner that ``prepare_retraining`` gives a reward of states."""
    vec_env = wrap(vectorize(maker(env), FAST.n_retraining_envs, seed))
    kwargs = retraining_kwargs(vec_env, judges_actions, can_fail=True)
    return make_model("PPO", with_running_statistics(vec_env, kwargs["gamma"]), seed, kwargs).learn(steps)


def record_expert(run, env, steps):
    model = _learn(env, steps, 100 + run.seed)
    expert = Demonstrations.record(model, vectorize(maker(env), 10, 0), 10, seed=1000)
    expert.save(run.folder / "demonstrations.npz")
    return {"return": round(float(expert.returns.mean()), 2)}


def retrain(run, env, reward, steps, episodes):
    """``reward`` is "fitted", "states", "snapshot" or "peer", of the job "imitation"; or "true"."""
    if reward == "peer":
        wrap = partial(_PeerReward, path=run.inputs["imitation"] / "reward.pt")
        returns = [true_return(_learn(env, steps, run.seed, wrap, short), env, episodes) for short in (False, True)]
        return {"return": max(returns), "returns": returns}
    if reward == "true":
        random = random_return(vectorize(maker(env), 5, 0), 10, EVALUATION_SEED)
        achieved = true_return(_learn(env, steps, run.seed), env, episodes)
        return {"return": achieved, "random_return": round(random, 2)}
    model = prepare_retraining(maker(env), run.inputs["imitation"] / f"{reward}.zip", seed=run.seed)
    return {"return": true_return(model.learn(steps), env, episodes)}
