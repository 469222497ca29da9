"""The off-policy preset with one ingredient taken out at a time, on a tuning seed and tuning episodes."""

import numpy as np

from benchmarks import preset_runs
from benchmarks.runner import Job
from benchmarks.scripted import PILOTED
from benchmarks.tables import markdown

SEED = 50

#: The environment, the episodes, the first of them, and the steps. Short runs show which variant is slower.
TASKS = {
    "HalfCheetah-20k": ("HalfCheetah-v5", 1, 20, 20_000),
    "Lander-15k": (PILOTED, 20, 500, 15_000),
    "Ant-15k": ("Ant-v5", 1, 10, 15_000),
    "Hopper-25k": ("Hopper-v5", 1, 7, 25_000),
}
CHEETAH, LANDER, ANT, HOPPER = TASKS
_UNBOUNDED = {"discriminator_kwargs": {"reward": "logit"}, "absorbing": True, "ending_weight": 0}
_CONSTANT = {"model_kwargs": {"learning_rate": 3e-4}, "callback_kwargs": {"action_noise": None}}
#: A label, the arguments of ``prepare`` that it changes, and the tasks on which it is tried.
VARIANTS = {
    "all": ("**The preset**", {}, TASKS),
    "no-neighbors": (
        "No nearest-neighbour term",
        {"callback_kwargs": {"neighbor_weight": 0, "reward_weight": 1}},
        [CHEETAH, LANDER],
    ),
    "no-discriminator": (
        "No discriminator",
        {"callback_kwargs": {"neighbor_weight": 1, "reward_weight": 0}},
        [CHEETAH, LANDER],
    ),
    "unbounded": (
        "The logit and the absorbing state, in place of D and the endings",
        {"callback_kwargs": _UNBOUNDED},
        [CHEETAH, LANDER],
    ),
    "no-endings": ("No value for endings", {"callback_kwargs": {"ending_weight": 0}}, [LANDER]),
    "no-expert-rows": ("No expert rows in the batches", {"callback_kwargs": {"expert_share": 0}}, [CHEETAH]),
    "no-cloning-term": ("No cloning term", {"callback_kwargs": {"cloning_weight": 0}}, [CHEETAH, LANDER]),
    "no-average": (
        "No average of the actor",
        {"model_kwargs": {"policy_kwargs": {"averaged_steps": 1}}},
        [CHEETAH],
    ),
    "no-input-noise": (
        "No noise on the actor's inputs",
        {"model_kwargs": {"policy_kwargs": {"input_noise": 0}}},
        [CHEETAH],
    ),
    "no-proximal-term": ("No proximal term", {"model_kwargs": {"policy_kwargs": {"proximal_weight": 0}}}, [ANT]),
    "constant": ("Constant noise and learning rate", _CONSTANT, [HOPPER]),
    "no-layer-norm": (
        "No layer norm in the actor",
        {"model_kwargs": {"policy_kwargs": {"actor_layer_norm": False}}},
        [HOPPER],
    ),
}


def jobs():
    for name, (_, overrides, tasks) in VARIANTS.items():
        for task in tasks:
            env, count, first, steps = TASKS[task]
            settings = {"env": env, "preset": "off-policy", "discriminator": "GAIL", "demonstrations": count}
            settings |= {"first": first, "steps": steps, "episodes": 50 if env == PILOTED else 10, **overrides}
            yield Job(f"ingredients/{name}/{task}-{SEED}", preset_runs.train, settings, SEED)


def _cell(run):
    if run is None:
        return ""
    returns = np.array([run["return"], np.mean(run["curve"]["return"]), min(run["curve"]["return"])])
    scores = (returns - run["random_return"]) / (run["expert_return"] - run["random_return"])
    return "{:.2f} ({:.2f}, {:.2f})".format(*scores)


def report(results, figures):
    rows = [
        [label, *(_cell(results.get(f"ingredients/{name}/{task}-{SEED}")) for task in TASKS)]
        for name, (label, _, _) in VARIANTS.items()
    ]
    return {"ingredients": markdown(["Variant", *TASKS], rows)}
