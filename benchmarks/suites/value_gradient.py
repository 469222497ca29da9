"""The PPO presets with and without the value gradient and its settings, on tuning seeds and episodes."""

from benchmarks import preset_runs
from benchmarks.runner import Job
from benchmarks.suites.ingredients import FIRST_SEED, UNBOUNDED, ablation_table

#: The environment, the episodes, the first of them, the steps, and the seeds.
TASKS = {
    "Hopper-30k": ("Hopper-v5", 1, 7, 30_000, 3),
    "HalfCheetah-50k": ("HalfCheetah-v5", 1, 20, 50_000, 3),
    "Humanoid-50k": ("Humanoid-v5", 5, 0, 50_000, 1),
}
*NARROW, _ = TASKS
#: A label, the arguments of ``prepare`` that it changes, and the tasks on which it is tried.
VARIANTS = {
    "all": ("**With the value gradient**", {}, TASKS),
    "plain": ("Without it, and without its other settings", {}, TASKS),
    "no-term": (
        "Without it, but with its reward",
        {"callback_kwargs": {"value_gradient_weight": 0, "cloning_weight": 0.1}},
        NARROW,
    ),
    "unbounded": (
        "The logit and the absorbing state, in place of D and the endings",
        {"callback_kwargs": UNBOUNDED},
        NARROW,
    ),
    "no-neighbors": (
        "No nearest-neighbour term",
        {"callback_kwargs": {"neighbor_weight": 0, "reward_weight": 1}},
        NARROW,
    ),
    "light-cloning": ("A cloning weight of 0.1, in place of 4", {"callback_kwargs": {"cloning_weight": 0.1}}, NARROW),
    "light-term": ("A weight of 1, in place of 3", {"callback_kwargs": {"value_gradient_weight": 1}}, NARROW),
    "short-fit": (
        "20 steps of its models a round, in place of 60",
        {"constants": {"value_gradient._GRADIENT_STEPS": 20}},
        NARROW,
    ),
    "one-step": ("One-step targets, in place of λ = 0.7", {"constants": {"value_model._LAMBDA": 0}}, NARROW),
}


def jobs():
    for name, (_, overrides, tasks) in VARIANTS.items():
        for task in tasks:
            env, count, first, steps, seeds = TASKS[task]
            settings = {"env": env, "preset": "frugal", "discriminator": "GAIL", "demonstrations": count}
            settings |= {"first": first, "steps": steps, "episodes": 10, "uses_it": name != "plain", **overrides}
            for seed in range(FIRST_SEED, FIRST_SEED + seeds):
                yield Job(f"value_gradient/{name}/{task}-{seed}", preset_runs.train_with_value_gradient, settings, seed)


def report(results, figures):
    return {"value-gradient": ablation_table(results, "value_gradient/", VARIANTS, TASKS)}
