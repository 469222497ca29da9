"""Learns a reward as a user would, and trains a fresh policy on it."""

import time
from unittest.mock import patch

import numpy as np
from stable_baselines3.common.vec_env import unwrap_vec_wrapper

import sb3_adversarial.envs  # noqa: F401
from benchmarks.learner import EVALUATION_SEED
from benchmarks.preset_runs import expert_and_random, maker, played, true_return
from benchmarks.training import load_demonstrations
from sb3_adversarial import Demonstrations, VecLearnedReward, prepare, prepare_retraining
from sb3_adversarial.evaluation.comparison import random_return
from sb3_adversarial.presets.ppo import FAST, retraining_kwargs
from sb3_adversarial.report.reward_checks import check_reward
from sb3_adversarial.report.reward_views import reward_dependence
from sb3_adversarial.sb3.models import make_model, vectorize
from sb3_adversarial.sb3.normalization import with_running_statistics

#: The constants that take one part out of the fit.
ABLATIONS = {
    "no-progress": ("rewards.fitting.states._PROGRESS_WEIGHT", 0),
    "no-average": ("rewards.fitting.states._NEIGHBORS", 1),
    "no-margin": ("rewards.fitting.states._MARGIN", 0),
    "no-peak": ("rewards.fitting.states._LEAST_LEAD", 1e3),
    "no-ridge": ("rewards.fitting.states._RIDGE", 0),
    "no-goal": ("core.goals._LEAST_CONTRAST", np.inf),
}


def imitate(run, env, steps, demonstrations, ablations):
    """``demonstrations`` names episodes of a file, of the job "demonstrations", or of the task's script."""
    if "file" in demonstrations or "demonstrations" in run.inputs:
        expert = load_demonstrations(run, **demonstrations)
        # A few episodes may have started luckily, so the expert's return is that of the whole file.
        expert_return = load_demonstrations(run, demonstrations.get("file")).returns.mean()
    else:
        expert, _ = expert_and_random(run, env, demonstrations["episodes"], demonstrations["first"])
        expert_return = expert.returns.mean()
    model, callback = prepare(maker(env), expert, seed=run.seed)
    model.learn(steps, callback)
    started = time.process_time()
    fitted = callback.fit_reward()
    fit_seconds = time.process_time() - started
    fitted.save(run.folder / "fitted.zip")
    (states := fitted.of_states()).save(run.folder / "states.zip")
    for name in ablations:
        constant, value = ABLATIONS[name]
        with patch(f"sb3_adversarial.{constant}", value):
            callback.fit_reward().of_states().save(run.folder / f"{name}.zip")
    policy = played(model, env, 2)
    findings = check_reward(states, reward_dependence(states, expert, policy), expert, policy)
    return {
        "expert_return": round(float(expert_return), 2),
        "fit_seconds": round(fit_seconds, 1),
        "findings": [finding.text for finding in findings],
        "warns": any(finding.is_warning for finding in findings),
    }


def _learn_true_reward(env, steps, seed):
    """With the PPO that ``prepare_retraining`` gives a reward of states, where ending is not the goal."""
    vec_env = vectorize(maker(env), FAST.n_retraining_envs, seed)
    kwargs = retraining_kwargs(vec_env, reads_actions=False, ending_is_the_goal=False)
    return make_model("PPO", with_running_statistics(vec_env, kwargs["gamma"]), seed, kwargs).learn(steps)


def record_expert(run, env, steps):
    model = _learn_true_reward(env, steps, 100 + run.seed)
    expert = Demonstrations.record(model, vectorize(maker(env), 10, 0), 10, seed=1000)
    expert.save(run.folder / "demonstrations.npz")
    return {"return": round(float(expert.returns.mean()), 2)}


def _random_return(env):
    return round(random_return(vectorize(maker(env), 5, 0), 10, EVALUATION_SEED), 2)


def true_reward(run, env, reward, steps, episodes):
    achieved = true_return(_learn_true_reward(env, steps, run.seed), env, episodes)
    return {"return": achieved, "random_return": _random_return(env)}


def retrain(run, env, reward, preset, steps, episodes):
    """``reward`` names a file of the job "imitation". "true" is the environment's, with the learner of "states"."""
    file = run.inputs["imitation"] / f"{'states' if reward == 'true' else reward}.zip"
    model = prepare_retraining(maker(env), file, preset=preset, seed=run.seed)
    if reward == "true":
        wrapper = unwrap_vec_wrapper(model.get_env(), VecLearnedReward)
        wrapper.step_wait = wrapper.venv.step_wait
    final = played(model.learn(steps), env, episodes)
    success = {} if final.successes is None else {"success": float(final.successes.mean())}
    return {"return": round(float(final.returns.mean()), 2), "random_return": _random_return(env), **success}
