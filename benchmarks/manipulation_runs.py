"""The ``chunked`` preset on PushT from people's demonstrations, and on a scripted pick and place."""

import time

import gymnasium as gym
import numpy as np

from benchmarks.expert_data import locate
from benchmarks.scripted import PICK_AND_PLACE, HesitantPicker, make_fetch
from sb3_adversarial import Demonstrations, prepare
from sb3_adversarial.evaluation.trial import Trial
from sb3_adversarial.sb3.models import vectorize

PUSH_T = "gym_pusht:gym_pusht/PushT-v0"
_EVALUATION_ENVS = 20


def _make(env):
    return lambda: make_fetch(env) if env == PICK_AND_PLACE else gym.make(env, disable_env_checker=True)


def _measure(model, make, episodes):
    """PushT's score is the mean of each episode's best reward."""
    played = Trial(episodes).play(model, vectorize(make, min(episodes, _EVALUATION_ENVS), 0))
    rewards = np.split(played.transitions().rewards, np.cumsum(played.episode_lengths)[:-1])
    best = np.array([episode.max() for episode in rewards])
    return {"best_reward": round(float(best.mean()), 3), "success": round(float(played.successes.mean()), 3)}


def improve(run, env, demonstrations, steps, episodes):
    make = _make(env)
    count = demonstrations["episodes"]
    if "file" in demonstrations:
        expert = Demonstrations.load(locate(demonstrations["file"], run.demos)).select(slice(count))
    else:
        expert = Demonstrations.record(HesitantPicker(run.seed), make(), count, seed=1000 * (run.seed + 1))
    start = time.process_time()
    cloning = {"cloning_steps": steps} if steps < 1000 else {}  # For --smoke.
    model, callback = prepare(make, expert, preset="chunked", seed=run.seed, model_kwargs=cloning)
    cloning_seconds = time.process_time() - start
    cloned = _measure(model, make, episodes)
    start = time.process_time()
    model.learn(steps, callback)
    learning_seconds = time.process_time() - start
    return {
        "expert_success": None if expert.successes is None else float(expert.successes.mean()),
        "clone": cloned,
        "final": _measure(model, make, episodes),
        "cloning_seconds": round(cloning_seconds, 1),
        "learning_seconds": round(learning_seconds, 1),
    }
