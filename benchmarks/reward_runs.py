"""Learns a reward as a user would, and trains a fresh policy on it."""

import time
import timeit

import numpy as np

import sb3_adversarial.envs  # noqa: F401
from benchmarks.learner import EVALUATION_SEED
from benchmarks.preset_runs import expert_and_random, maker, true_return
from benchmarks.training import load_demonstrations
from sb3_adversarial import Demonstrations, prepare, prepare_retraining
from sb3_adversarial.learners.models import make_model, vectorize
from sb3_adversarial.learners.normalization import with_running_statistics
from sb3_adversarial.learners.presets import N_RETRAINING_ENVS, retraining_arguments
from sb3_adversarial.reporting.evaluation import random_return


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


def _on_true_reward(env, steps, seed):
    """The learner that ``prepare_retraining`` gives a reward of states."""
    vec_env = vectorize(maker(env), N_RETRAINING_ENVS, seed)
    kwargs = retraining_arguments(vec_env.observation_space, vec_env.num_envs, judges_actions=False, can_fail=True)
    return make_model("PPO", with_running_statistics(vec_env, kwargs["gamma"]), seed, kwargs).learn(steps)


def record_expert(run, env, steps):
    model = _on_true_reward(env, steps, 100 + run.seed)
    expert = Demonstrations.record(model, vectorize(maker(env), 10, 0), 10, seed=1000)
    expert.save(run.folder / "demonstrations.npz")
    return {"return": round(float(expert.returns.mean()), 2)}


def retrain(run, env, reward, steps, episodes):
    """``reward`` is "fitted", "states" or "snapshot", of the job "imitation"; or "true"."""
    if reward == "true":
        random = random_return(vectorize(maker(env), 5, 0), 10, EVALUATION_SEED)
        achieved = true_return(_on_true_reward(env, steps, run.seed), env, episodes)
        return {"return": achieved, "random_return": round(random, 2)}
    model = prepare_retraining(maker(env), run.inputs["imitation"] / f"{reward}.zip", seed=run.seed)
    return {"return": true_return(model.learn(steps), env, episodes)}
