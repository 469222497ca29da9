"""Behaviours that nobody labelled, with ``infer_contexts`` and the ``fast`` preset."""

import numpy as np

from benchmarks import context_runs
from benchmarks.runner import Job
from benchmarks.scripted import SCRIPTED
from benchmarks.suites.common import BETTER_HOPPER, EXPERT_DATA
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
#: These are grouped, but not trained on.
HARDER_MIXES = {
    "maze-few": ("maze", [3, 3]),
    "cheetah-few": ("cheetah", [3, 3]),
    "firm-cart": ("firm cart", [20, 8, 4]),
    "gentle-cart": ("gentle cart", [20, 8, 4]),
}
TASKS = {
    "maze": "Goals in a maze",
    "cheetah": "HalfCheetah, forwards and backwards",
    "firm cart": "CartPole held at −1, 0 and 1, firmly",
    "gentle cart": "CartPole held at −1, 0 and 1, gently",
}
#: The size of the context.
METHODS = {"inferred": 2, "plain": None}
MOVED_GOALS = 4
#: The name of each single expert, by its file or its script.
SINGLE_EXPERTS = {
    **{file: env for env, (file, *_) in EXPERT_DATA.items()},
    BETTER_HOPPER[0]: "Hopper-v5, TQC",
    **{env: f"{env}, scripted" for env in SCRIPTED},
    "maze": "One goal in the maze, scripted",
    "linear": "CartPole-v1, a linear controller",
}
#: The test was developed on other subsets, those of seeds 0 to 3 and 50 to 53.
FALSE_SPLITS = Job(
    "contexts/false-splits-4", context_runs.false_splits, {"sources": [*SINGLE_EXPERTS], "repeats": 100}, 4
)
#: The encoder and the reward were debugged on the seeds below it.
FIRST_UNSEEN_SEED = 10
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
#: The test was developed on seeds below 200.
TRUE_SPLITS = Job(
    "contexts/true-splits-200", context_runs.true_splits, {"mixes": MIXES | HARDER_MIXES, "repeats": 20}, 200, EXPERTS
)


def jobs():
    yield FALSE_SPLITS
    yield TRUE_SPLITS
    for seed in range(5):
        for name, (task, counts) in MIXES.items():
            settings = {"task": task, "counts": counts, "steps": 20_000, "episodes": 20 if task == "maze" else 5}
            needs = EXPERTS if task == "cheetah" else {}
            yield Job(f"contexts/{name}-{seed}", context_runs.separate_behaviours, settings, seed, needs)
        for name, size in METHODS.items():
            yield from _any_goal(name, size, FIRST_UNSEEN_SEED + seed)


def _any_goal(name, size, seed):
    settings = {
        "demonstrations": 100,
        "context_size": size,
        "steps": 20_000,
        "episodes": 40,
        "moved_goals": MOVED_GOALS,
    }
    yield (learned := Job(f"contexts/any-goal-{name}-{seed}", context_runs.any_goal, settings, seed))
    settings = {"steps": 100_000, "goals": MOVED_GOALS}
    yield Job(f"contexts/moved-{name}-{seed}", context_runs.moved_wall, settings, seed, {"reward": learned})


def _verdict(is_met):
    return "met" if is_met else "**missed**"


def _false_splits(experts):
    def row(name, runs):
        episodes, found = (np.concatenate([run[key] for run in runs]) for key in ("episodes", "found"))
        seconds = np.mean([run["seconds"] for run in runs])
        splits = np.sum(found > 1)
        sizes = f"{episodes.min()} to {episodes.max()}"
        return [name, sizes, f"{splits} of {len(found)}", f"{seconds:.1f}", _verdict(20 * splits <= len(found))]

    rows = [row(SINGLE_EXPERTS[source], [run]) for source, run in experts.items()]
    header = ["Expert", "Episodes", "False splits", "CPU seconds", "Target: 1 in 20"]
    return markdown(header, [*rows, row("All", experts.values())])


def _true_splits(mixes):
    rows = []
    for name, (task, counts) in (MIXES | HARDER_MIXES).items():
        signs = np.sign(np.array(mixes[name]["found"]) - len(counts))
        tally = [np.sum(signs == sign) for sign in (0, -1, 1)]
        rows.append([TASKS[task], " + ".join(map(str, counts)), *tally, f"{np.mean(mixes[name]['grouped']):.0%}"])
    return markdown(["Task", "Episodes", "Right count", "Too few", "Too many", "Grouped correctly"], rows)


def report(results, figures):
    groups = by_experiment(results, "contexts/")

    def column(experiment, key):
        return [run[key] for run in groups.get(experiment, []) if key in run]

    grouping = []
    training = []
    continuous = []
    for name, (task, counts) in MIXES.items():
        mix = [TASKS[task], " + ".join(map(str, counts))]
        grouped = np.mean(column(name, "grouped"))
        shares = [f"{share:.0%}" for share in (grouped, np.mean(column(name, "new_grouped")))]
        grouping.append([*mix, each(column(name, "found"), 0), *shares, _verdict(grouped >= 0.95)])
        scores = np.array(column(name, "scores"))
        noiseless = np.mean(column(name, "against_noiseless"), axis=0)
        cells = each(scores.mean(0)), each(scores.min(1)), each(noiseless)
        training.append([*mix, *cells, _verdict(scores.mean(0).min() >= 0.9)])
    for label, experiment, key, target in (
        ("One demonstration of an unseen goal", "any-goal", "score", 0.9),
        ("The same, with the encoder as it was before `learn()`", "any-goal", "score_with_first_encoder", None),
        ("Wall moved: the old policy", "any-goal", "moved_score", None),
        ("Wall moved: retrained on the reward, 100k steps", "moved", "score", 0.8),
    ):
        ours, plain = (column(f"{experiment}-{method}", key) for method in METHODS)
        verdict = f"{target}: {_verdict(np.mean(ours) >= target)}" if target else ""
        continuous.append([label, spread(ours), each(ours), each(plain), verdict])
    mix = ["Task", "Episodes"]
    return {
        "contexts-false-splits": _false_splits(results[FALSE_SPLITS.name]["experts"]),
        "contexts-true-splits": _true_splits(results[TRUE_SPLITS.name]["mixes"]),
        "contexts-grouping": markdown(
            [*mix, "Behaviours found", "Grouped correctly", "Of new episodes", "Target: 95%"], grouping
        ),
        "contexts-training": markdown(
            [*mix, "Score on each", "Each seed's lowest", "Against the expert without noise", "Target: 0.9"], training
        ),
        "contexts-continuous": markdown(["Task", "Score", "Each seed", "Plain AIRL, each seed", "Target"], continuous),
    }
