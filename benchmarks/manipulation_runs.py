"""The ``chunked`` preset on PushT from people's demonstrations, and on a scripted pick and place."""

import time
from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.expert_data import locate
from benchmarks.learner import make_one
from benchmarks.scripted import PICK_AND_PLACE, HesitantPicker, make_fetch
from sb3_adversarial import Demonstrations, prepare
from sb3_adversarial.data.demonstrations import episodes_of
from sb3_adversarial.evaluation.trial import Trial
from sb3_adversarial.sb3.models import vectorize

PUSH_T = "gym_pusht:gym_pusht/PushT-v0"
#: A 96 × 96 image and the pusher's position, as Diffusion Policy has them.
PUSH_T_PIXELS = {"id": PUSH_T, "obs_type": "pixels_agent_pos"}
_EVALUATION_ENVS = 20


def _rendered(expert, env):
    """The same episodes of PushT, with each state as ``env`` would show it."""
    env.reset(seed=0)
    game = env.unwrapped
    episodes = episodes_of(expert)
    states = episodes.observations
    pixels = np.empty((len(states), *env.observation_space["pixels"].shape), np.uint8)
    for row, state in enumerate(states):
        game.agent.position = state[:2].tolist()
        # The angle comes first, because the block turns about its centre of mass.
        game.block.angle = float(state[4])
        game.block.position = state[2:4].tolist()
        for body in (game.agent, game.block):
            game.space.reindex_shapes_for_body(body)
        pixels[row] = game.get_obs()["pixels"]
    observations = {"pixels": pixels, "agent_pos": states[:, :2]}
    return Demonstrations(replace(episodes, observations=observations, observation_names=None))


def _measure(model, make, episodes):
    """PushT's score is the mean of each episode's best reward."""
    played = Trial(episodes).play(model, vectorize(make, min(episodes, _EVALUATION_ENVS), 0))
    rewards = np.split(played.transitions().rewards, np.cumsum(played.episode_lengths)[:-1])
    best = np.array([episode.max() for episode in rewards])
    return {"best_reward": round(float(best.mean()), 3), "success": round(float(played.successes.mean()), 3)}


def improve(run, env, demonstrations, steps, episodes, model_kwargs=None):
    make = partial(make_fetch if env == PICK_AND_PLACE else make_one, env)
    count = demonstrations["episodes"]
    if "file" in demonstrations:
        expert = Demonstrations.load(locate(demonstrations["file"], run.demos)).select(slice(count))
        expert = _rendered(expert, make()) if env == PUSH_T_PIXELS else expert
    else:
        expert = Demonstrations.record(HesitantPicker(run.seed), make(), count, seed=1000 * (run.seed + 1))
    start = time.process_time()
    model, callback = prepare(make, expert, preset="chunked", seed=run.seed, model_kwargs=model_kwargs)
    results = {
        "expert_success": None if expert.successes is None else float(expert.successes.mean()),
        "cloning_seconds": round(time.process_time() - start, 1),
        "clone": _measure(model, make, episodes),
    }
    if steps:
        start = time.process_time()
        model.learn(steps, callback)
        results["learning_seconds"] = round(time.process_time() - start, 1)
        results["final"] = _measure(model, make, episodes)
    return results
