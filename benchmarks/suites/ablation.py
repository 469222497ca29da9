"""Each default against its alternatives, one change at a time, on tuning seeds."""

import numpy as np

from benchmarks.suites.common import CLASSIC_PPO, KINDS, LOCOMOTION_PPO, imitate, normalized
from benchmarks.tables import by_experiment, markdown

SEEDS = (50, 51, 52)
#: Runs that end about when the defaults have learned, so that a slower variant shows.
TASKS = {
    "Pendulum-v1": (CLASSIC_PPO, 81_920, None),
    "CartPole-v1": (CLASSIC_PPO, 40_960, None),
    "Acrobot-v1": (CLASSIC_PPO, 20_480, None),
    "Hopper-v5": (LOCOMOTION_PPO, 102_400, {"episodes": 10}),
}
_OF_CALLBACK = {
    "absorbing": [False],
    "history": [0],
    "normalize_reward": [False],
    "gradient_steps": [3, 30],
    "learning_rate": [0.004],
}
_OF_DISCRIMINATOR = {
    "AIRL": {"reward": ["f"], "gradient_penalty": [0.1], "normalize_inputs": [False]},
    "GAIL": {"reward": ["-log(1-D)"], "gradient_penalty": [0, 1], "normalize_inputs": [False]},
}


def variants(kind):
    """The callback's arguments, by a label."""
    changes = {"defaults": {}}
    for name, values in _OF_CALLBACK.items():
        changes |= {f"{name}={value}": {name: value} for value in values}
    for name, values in _OF_DISCRIMINATOR[kind].items():
        changes |= {f"{name}={value}": {"discriminator_kwargs": {name: value}} for value in values}
    return {label: {"discriminator": kind, **change} for label, change in changes.items()}


def jobs():
    for seed in SEEDS:
        for env, (learner, steps, source) in TASKS.items():
            for kind in KINDS:
                for label, callback in variants(kind).items():
                    yield imitate(
                        f"ablation/{kind}/{label}/{env}", env, learner, steps, callback, seed, source, episodes=10
                    )


def _second_half(run):
    """The mean score of the training episodes in the second half of the run, which is steadier than the final one."""
    late = np.array(run["curve"]["steps"]) > run["steps"] / 2
    return normalized(np.array(run["curve"]["return"])[late].mean(), run["settings"]["env"])


def report(results, figures):
    runs, rows = by_experiment(results, "ablation/"), []
    for kind in KINDS:
        for label in variants(kind):
            scores = [np.mean([*map(_second_half, runs[f"{kind}/{label}/{env}"])]) for env in TASKS]
            name = "**baseline**" if label == "defaults" else f"`{label}`"
            rows.append([kind, name, *(f"{value:.2f}" for value in (*scores, np.mean(scores)))])
    return {"ablation": markdown(["Method", "Change", *TASKS, "Mean"], rows)}
