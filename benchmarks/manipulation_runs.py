"""The ``chunked`` preset on PushT from people's demonstrations, and on a scripted pick and place."""

import time

import gymnasium as gym
import numpy as np

from benchmarks.expert_data import locate
from benchmarks.scripted import make_fetch_reach
from sb3_adversarial import Demonstrations, prepare
from sb3_adversarial.evaluation.trial import Trial
from sb3_adversarial.sb3.models import vectorize

PUSH_T = "gym_pusht:gym_pusht/PushT-v0"
PICK_AND_PLACE = "FetchPickAndPlace-v4"
_EVALUATION_ENVS = 20


class HesitantPicker:
    """Picks and places as a person might. It pauses at random, and comes at the block from the left or the right."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.goal = None

    def __call__(self, obs):
        gripper, block = obs["observation"][:3], obs["achieved_goal"]
        if not np.array_equal(self.goal, obs["desired_goal"]):
            self.goal = obs["desired_goal"].copy()
            self.side = self.rng.choice([-0.07, 0.07])
            self.stage = self.pause = self.closing = 0
        fingers = 1.0 if self.stage < 3 else -1.0
        if self.pause or self.rng.random() < 0.06:
            self.pause = self.pause - 1 if self.pause else self.rng.integers(1, 4)
            return np.array([0, 0, 0, fingers])
        waypoints = [block + np.array([0, self.side, 0.08]), block + np.array([0, 0, 0.05]), block, block]
        gap = (waypoints[self.stage] - gripper) if self.stage < 4 else self.goal - block
        self.closing += self.stage == 3
        if (self.stage < 3 and np.linalg.norm(gap) < (0.03, 0.015, 0.01)[self.stage]) or self.closing == 2:
            self.stage += 1
            self.closing = 0
        return np.append(np.clip(15 * gap + self.rng.normal(0, 0.05, 3), -1, 1), fingers)


def _make(env):
    if env == PICK_AND_PLACE:
        make_fetch_reach().close()  # Registers the Fetch tasks, and adapts them to this MuJoCo.
    return lambda: gym.make(env, disable_env_checker=True)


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
