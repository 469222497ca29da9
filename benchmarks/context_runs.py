"""Infers contexts and trains on them as a user would. The true behaviours and rewards only score the outcome."""

import copy
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import permutations
from typing import NamedTuple

import gymnasium as gym
import numpy as np

from benchmarks.learner import EVALUATION_SEED
from benchmarks.scripted import SCRIPTED
from benchmarks.training import load_demonstrations, load_model
from sb3_adversarial import (
    ContextEncoder,
    ContextWrapper,
    Demonstrations,
    TrainEncoderCallback,
    infer_contexts,
    prepare,
    prepare_retraining,
)

CORNERS = ((-0.7, 0.7), (0.7, 0.7), (-0.7, -0.7), (0.7, -0.7))
DIRECTIONS = {
    name: {"id": "HalfCheetah-v5", "forward_reward_weight": weight, "max_episode_steps": 200}
    for name, weight in (("forwards", 1), ("backwards", -1))
}
_CART_GAINS = {"firm cart": [0.5, 1, 10, 2], "gentle cart": [0.1, 0.3, 3, 1]}
_NOISE = 0.2
_SCRIPTED_EPISODES = 40
_FEWEST_EPISODES = 4


class Behaviour(NamedTuple):
    """:param record: ``(episodes, seed, noisy)`` to the expert's episodes."""

    make_env: Callable[[], gym.Env]
    record: Callable[[int, int, bool], Demonstrations]

    def returns(self, model, contexts, context, episodes, seed=EVALUATION_SEED):
        """The model's, the noiseless expert's and a random policy's, from the same starts."""
        env = self.make_env()
        env.action_space.seed(seed)
        random = Demonstrations.record(lambda _: env.action_space.sample(), env, episodes, seed)
        if contexts is not None:
            env = ContextWrapper(env, contexts)
            env.set_context(context)
        played = Demonstrations.record(model, env, episodes, seed), self.record(episodes, seed, False), random
        return [each.returns.mean() for each in played]


def _score(returns):
    ours, expert, random = np.reshape(returns, (-1, 3)).mean(0)
    return round(float((ours - random) / (expert - random)), 3)


def _to_goal(goal=None, barrier="left"):
    make = partial(gym.make, "sb3_adversarial/GoalMaze-v0", goal=goal, barrier=barrier, disable_env_checker=True)

    def record(episodes, seed, noisy=True):
        env = make()
        rng = np.random.default_rng(seed)

        def act(_):
            return np.clip(env.unwrapped.expert_action() + noisy * _NOISE * rng.normal(size=2), -1, 1)

        return Demonstrations.record(act, env, episodes, seed)

    return Behaviour(make, record)


def _running(run, direction):
    make = partial(gym.make, **DIRECTIONS[direction], disable_env_checker=True)
    expert = load_model(run.inputs[direction], DIRECTIONS[direction])
    return Behaviour(
        make, lambda n, seed, noisy: Demonstrations.record(expert, make(), n, seed, deterministic=not noisy)
    )


def holding_the_cart(place, gains):
    make = partial(gym.make, "CartPole-v1", disable_env_checker=True)

    def act(obs):
        return int((obs - [place, 0, 0, 0]) @ gains > 0)

    return Behaviour(make, lambda n, seed, _: Demonstrations.record(act, make(), n, seed))


def _behaviours(run, task, count):
    if task in _CART_GAINS:
        return [holding_the_cart(place, _CART_GAINS[task]) for place in (-1, 0, 1)]
    return [*map(_to_goal, CORNERS[:count])] if task == "maze" else [_running(run, name) for name in DIRECTIONS]


def _mixed(behaviours, counts, seed):
    truth = np.repeat(range(len(counts)), counts)
    order = np.random.default_rng(seed).permutation(len(truth))
    parts = [each.record(counts[index], seed + 100 * index, True) for index, each in enumerate(behaviours)]
    return Demonstrations.join(parts).select(order), truth[order]


def matching(labels, truth):
    """A distinct label for each behaviour, such that the most episodes agree. It may be one that no episode has."""
    options = permutations(range(max(labels.max(), truth.max()) + 1), len(set(truth)))
    return np.array(max(options, key=lambda option: (np.array(option)[truth] == labels).sum()))


def separate_behaviours(run, task, counts, steps, episodes):
    behaviours = _behaviours(run, task, len(counts))
    demonstrations, truth = _mixed(behaviours, counts, 100_000 * (run.seed + 1))
    started = time.process_time()
    encoder = infer_contexts(demonstrations, seed=run.seed)
    labelled = encoder.label(demonstrations)
    seconds = time.process_time() - started
    contexts = labelled.contexts
    labels = matching(contexts, truth)
    new, new_truth = _mixed(behaviours, [5] * len(counts), 100_000 * (run.seed + 1) + 50_000)
    results = {
        "found": encoder.n_contexts,
        "grouped": float(np.mean(labels[truth] == contexts)),
        "new_grouped": float(np.mean(labels[new_truth] == encoder.predict(new))),
        "inference_seconds": round(seconds, 1),
    }
    if not steps:
        return results
    model, callback = prepare(lambda: ContextWrapper(behaviours[0].make_env(), contexts), labelled, seed=run.seed)
    model.learn(steps, callback)
    scores = []
    against_noiseless = []
    for index, each in enumerate(behaviours):
        ours, noiseless, random = each.returns(
            model, contexts, np.bincount(contexts[truth == index]).argmax(), episodes
        )
        scores.append(_score([ours, each.record(episodes, EVALUATION_SEED, True).returns.mean(), random]))
        against_noiseless.append(_score([ours, noiseless, random]))
    return results | {"steps": model.num_timesteps, "scores": scores, "against_noiseless": against_noiseless}


def true_splits(run, mixes, repeats):
    """For each mix, the behaviours found in so many recordings of it, and the share of episodes grouped correctly."""
    results = {}
    for name, (task, counts) in mixes.items():
        seeds = range(run.seed, run.seed + repeats)
        outcomes = [separate_behaviours(replace(run, seed=seed), task, counts, 0, 0) for seed in seeds]
        results[name] = {key: [outcome[key] for outcome in outcomes] for key in ("found", "grouped")}
    return {"mixes": results}


def _one_expert(run, source):
    if source in SCRIPTED:
        make, expert = SCRIPTED[source]
        return Demonstrations.record(expert, make(), _SCRIPTED_EPISODES, 1000 * run.seed)
    if source == "maze":
        return _to_goal(CORNERS[0]).record(_SCRIPTED_EPISODES, 1000 * run.seed, True)
    if source == "linear":
        return holding_the_cart(0, _CART_GAINS["gentle cart"]).record(_SCRIPTED_EPISODES, 1000 * run.seed, False)
    return load_demonstrations(run, source)


def false_splits(run, sources, repeats):
    """For each expert, the behaviours found in random subsets of its episodes, with sizes on a geometric scale."""
    rng = np.random.default_rng(run.seed)
    results = {}
    for source in sources:
        expert = _one_expert(run, source)
        sizes = np.geomspace(_FEWEST_EPISODES, expert.n_episodes, repeats).round().astype(int).tolist()
        subsets = [expert.select(rng.permutation(expert.n_episodes)[:size]) for size in sizes]
        started = time.process_time()
        found = [infer_contexts(subset, seed=int(rng.integers(2**31))).n_contexts for subset in subsets]
        seconds = round((time.process_time() - started) / repeats, 1)
        results[source] = {"episodes": sizes, "found": found, "seconds": seconds}
    return {"experts": results}


def _shown(goals, seed):
    """One demonstration of each, with the wall where it was."""
    return [_to_goal(goal).record(1, 100_000 * (seed + 1) + 50_000 + index) for index, goal in enumerate(goals)]


def _on_goals(model, goals, contexts, chosen, barrier, episodes):
    return _score(
        [
            _to_goal(goal, barrier).returns(model, contexts, context, episodes, EVALUATION_SEED + 100 * index)
            for index, (goal, context) in enumerate(zip(goals, chosen, strict=True))
        ]
    )


def _goals_beyond_the_wall(seed, count):
    return np.random.default_rng([seed, 1]).uniform([-0.9, 0.1], [0.9, 0.9], (count, 2))


def any_goal(run, demonstrations, context_size, steps, episodes, moved_goals):
    """State-only AIRL. With no ``context_size`` it is plain: one reward and one policy for all goals."""
    expert = _to_goal().record(demonstrations, 100_000 * (run.seed + 1))
    make = _to_goal().make_env
    encoder = contexts = None
    results = {}
    further = []
    if context_size:
        started = time.process_time()
        encoder = infer_contexts(expert, seed=run.seed, context_size=context_size)
        expert = encoder.label(expert)
        results["inference_seconds"] = round(time.process_time() - started, 1)
        contexts = expert.contexts
        at_first = copy.deepcopy(encoder)
        further = [TrainEncoderCallback(encoder, expert)]
    model, callback = prepare(
        (lambda: ContextWrapper(make(), contexts)) if encoder else make,
        expert,
        discriminator="AIRL",
        seed=run.seed,
        callback_kwargs={"discriminator_kwargs": {"inputs": ["obs"]}},
    )
    model.learn(steps, [callback, *further])
    callback.fit_reward().save(run.folder / "reward.zip")

    def score(goals, encoder, barrier, repeats):
        chosen = [encoder and encoder.belief(each) for each in _shown(goals, run.seed)]
        return _on_goals(model, goals, contexts, chosen, barrier, repeats)

    unseen = np.random.default_rng([run.seed, 0]).uniform(-0.9, 0.9, (episodes, 2))
    if encoder:
        encoder.save(run.folder / "encoder.zip")
        results["score_with_first_encoder"] = score(unseen, at_first, "left", 1)
    return results | {
        "steps": model.num_timesteps,
        "score": score(unseen, encoder, "left", 1),
        "moved_score": score(_goals_beyond_the_wall(run.seed, moved_goals), encoder, "right", 5),
    }


def moved_wall(run, steps, goals):
    """One fresh policy for all ``goals``, each known from one demonstration."""
    goals = _goals_beyond_the_wall(run.seed, goals)
    folder = run.inputs["reward"]
    make = _to_goal(barrier="right").make_env
    contexts = None
    if (folder / "encoder.zip").exists():
        contexts = ContextEncoder.load(folder / "encoder.zip").predict(_shown(goals, run.seed))
    env = make if contexts is None else lambda: ContextWrapper(make(), contexts)
    model = prepare_retraining(env, folder / "reward.zip", seed=run.seed)
    model.learn(steps)
    chosen = [None] * len(goals) if contexts is None else contexts
    return {"steps": model.num_timesteps, "score": _on_goals(model, goals, contexts, chosen, "right", 5)}
