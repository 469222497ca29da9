"""Behaviours that nobody labelled, with ``infer_contexts`` and the ``fast`` preset."""

import numpy as np

from benchmarks import context_runs
from benchmarks.runner import Job
from benchmarks.tables import by_experiment, each, markdown, spread
from benchmarks.training import train

#: The task, and the episodes of each behaviour.
MIXES = {
    "maze-2": ("maze", [15, 15]),
    "maze-4": ("maze", [10, 10, 10, 10]),
    "maze-rare": ("maze", [36, 4]),
    "cheetah": ("cheetah", [10, 10]),
    "cheetah-rare": ("cheetah", [27, 3]),
}
TASKS = {"maze": "Goals in a maze", "cheetah": "HalfCheetah, forwards and backwards"}
CONTEXT_SIZES, MOVED_GOALS = {"inferred": 2, "plain": None}, 4
_EXPERT_PPO = {
    "algorithm": "PPO",
    "n_envs": 16,
    "normalize": True,
    "n_steps": 128,
    "batch_size": 512,
    "n_epochs": 8,
    "learning_rate": 1.5e-3,
    "final_learning_rate": 2e-4,
    "gamma": 0.95,
    "gae_lambda": 0.9,
    "policy_kwargs": {"log_std_init": -0.7, "activation_fn": "ReLU"},
}
EXPERTS = {
    name: Job(f"contexts/experts/{name}-100", train, {"env": env, "learner": _EXPERT_PPO, "steps": 100_000}, 100)
    for name, env in context_runs.DIRECTIONS.items()
}


def jobs(seeds=range(5)):
    for seed in seeds:
        for name, (task, counts) in MIXES.items():
            settings = {"task": task, "counts": counts, "steps": 20_000, "episodes": 20 if task == "maze" else 5}
            needs = EXPERTS if task == "cheetah" else {}
            yield Job(f"contexts/{name}-{seed}", context_runs.separate_behaviours, settings, seed, needs)
        for name, size in CONTEXT_SIZES.items():
            settings = {"demonstrations": 100, "context_size": size, "steps": 20_000}
            settings |= {"episodes": 40, "moved_goals": MOVED_GOALS}
            yield (learned := Job(f"contexts/any-goal-{name}-{seed}", context_runs.any_goal, settings, seed))
            settings = {"steps": 100_000, "goals": MOVED_GOALS}
            yield Job(f"contexts/moved-{name}-{seed}", context_runs.moved_wall, settings, seed, {"reward": learned})


def _verdict(is_met):
    return "met" if is_met else "**missed**"


def report(results, figures):
    groups = by_experiment(results, "contexts/")

    def column(experiment, key):
        return [run[key] for run in groups[experiment]]

    separate = []
    for name, (task, counts) in MIXES.items():
        scores, grouped = np.array(column(name, "scores")), np.mean(column(name, "grouped"))
        separate.append(
            [
                TASKS[task],
                " + ".join(map(str, counts)),
                each(column(name, "found"), 0),
                f"{grouped:.0%}",
                f"{np.mean(column(name, 'new_grouped')):.0%}",
                f"{np.mean(column(name, 'inference_seconds')):.1f}",
                each(scores.mean(0)),
                each(scores.min(1)),
                _verdict(grouped >= 0.95 and scores.mean(0).min() >= 0.9),
            ]
        )
    continuous = []
    for label, experiment, key, target in (
        ("One demonstration of an unseen goal", "any-goal", "score", 0.9),
        ("The same, with the encoder from before training", "any-goal", "score_with_first_encoder", None),
        ("The wall moved, and the old policy kept", "any-goal", "moved_score", None),
        ("The wall moved, and a new policy trained on the reward", "moved", "score", 0.8),
    ):
        ours = column(f"{experiment}-inferred", key)
        plain = spread(column(f"{experiment}-plain", key)) if key in groups[f"{experiment}-plain"][0] else ""
        verdict = f"{target}: {_verdict(np.mean(ours) >= target)}" if target else ""
        continuous.append([label, spread(ours), each(ours), plain, verdict])
    header = ["Task", "Episodes", "Behaviours found", "Grouped", "New episodes", "CPU seconds to infer"]
    return {
        "contexts-separate": markdown([*header, "Score on each", "Each seed's lowest", "Target"], separate),
        "contexts-continuous": markdown(["Task", "Score", "Each seed", "Plain AIRL", "Target"], continuous),
    }
