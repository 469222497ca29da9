"""The off-policy preset with one ingredient taken out at a time, on a tuning seed and tuning episodes."""

import numpy as np

from benchmarks import preset_runs
from benchmarks.runner import Job
from benchmarks.scripted import PILOTED
from benchmarks.tables import markdown

SEED = 50
#: The episodes, the first of them, and the steps. The runs are short, so that a slower variant shows.
TASKS = {"HalfCheetah-v5": (1, 20, 20_000), PILOTED: (20, 500, 15_000)}
_UNBOUNDED = {"discriminator_kwargs": {"reward": "logit"}, "absorbing": True, "ending_weight": 0}
#: A label, the arguments of ``prepare`` that it changes, and the tasks on which it is tried.
VARIANTS = {
    "all": ("**The preset**", {}, TASKS),
    "no-neighbors": (
        "No nearest-neighbour term",
        {"callback_kwargs": {"neighbor_weight": 0, "reward_weight": 1}},
        TASKS,
    ),
    "no-discriminator": ("No discriminator", {"callback_kwargs": {"neighbor_weight": 1, "reward_weight": 0}}, TASKS),
    "unbounded": (
        "The logit and the absorbing state, in place of D and the endings",
        {"callback_kwargs": _UNBOUNDED},
        TASKS,
    ),
    "no-endings": ("No value for endings", {"callback_kwargs": {"ending_weight": 0}}, [PILOTED]),
    "no-expert-rows": ("No expert rows in the batches", {"callback_kwargs": {"expert_share": 0}}, ["HalfCheetah-v5"]),
    "no-cloning-term": ("No cloning term", {"callback_kwargs": {"cloning_weight": 0}}, TASKS),
    "no-average": (
        "No average of the actor",
        {"model_kwargs": {"policy_kwargs": {"averaged_steps": 1}}},
        ["HalfCheetah-v5"],
    ),
    "no-input-noise": (
        "No noise on the actor's inputs",
        {"model_kwargs": {"policy_kwargs": {"input_noise": 0}}},
        ["HalfCheetah-v5"],
    ),
}


def jobs():
    for name, (_, overrides, envs) in VARIANTS.items():
        for env in envs:
            count, first, steps = TASKS[env]
            settings = {"env": env, "preset": "off-policy", "discriminator": "GAIL", "demonstrations": count}
            settings |= {"first": first, "steps": steps, "episodes": 50 if env == PILOTED else 10, **overrides}
            yield Job(f"ingredients/{name}/{env}-{SEED}", preset_runs.train, settings, SEED)


def _cell(run):
    if run is None:
        return ""
    returns = np.array([run["return"], np.mean(run["curve"]["return"])])
    return "{:.2f} ({:.2f})".format(*(returns - run["random_return"]) / (run["expert_return"] - run["random_return"]))


def report(results, figures):
    rows = [
        [label, *(_cell(results.get(f"ingredients/{name}/{env}-{SEED}")) for env in TASKS)]
        for name, (label, _, _) in VARIANTS.items()
    ]
    return {"ingredients": markdown(["Variant", *TASKS], rows)}
