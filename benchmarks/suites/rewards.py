"""Fresh policies on a fitted reward of states, beside the true reward. One recipe for every task."""

from typing import NamedTuple

import numpy as np

from benchmarks import reward_runs
from benchmarks.runner import Job
from benchmarks.scripted import PICK_AND_PLACE
from benchmarks.suites.common import PRESET_DATA
from benchmarks.suites.paper import ANT, DISABLED_ANT, MAZE, SHIFTED_MAZE
from benchmarks.tables import each, markdown

#: The seeds below it, and from 50 up, were used for tuning.
FIRST_SEED = 3
_STEPS_WITH_ACTIONS = 100_000


class Row(NamedTuple):
    """A reward is learned in ``env``, and the new policy trains in ``changed``, if there is one."""

    env: str
    steps: int
    seeds: int
    target: float | None = 0.9
    preset: str = "fast"
    #: Each seed has its own, as far as the file reaches.
    episodes: int = 10
    file: str | None = None
    changed: str | None = None
    #: With these, each seed trains an expert of its own.
    expert_steps: int | None = None
    ablations: tuple[str, ...] = ()
    ablation_seeds: int = 1


ROWS = {
    "Pendulum": Row("Pendulum-v1", 100_000, 15, ablations=("no-ridge",), ablation_seeds=15),
    "Pendulum-sb2": Row("Pendulum-v1", 100_000, 5, file="public/sb2_pendulum.npz"),
    "CartPole": Row("CartPole-v1", 100_000, 5),
    "Acrobot": Row("Acrobot-v1", 100_000, 5),
    "MountainCar": Row("MountainCar-v0", 200_000, 4, episodes=5, ablations=("no-progress", "no-average", "no-margin")),
    "LunarLander": Row("LunarLander-v3", 400_000, 3, episodes=8, ablations=("no-ridge",), ablation_seeds=3),
    "HalfCheetah": Row("HalfCheetah-v5", 150_000, 3, 0.8, "off-policy"),
    "Hopper": Row("Hopper-v5", 150_000, 3, 0.8, "off-policy"),
    "FetchReach": Row("FetchReach-v4", 25_000, 3, preset="off-policy", episodes=20, ablations=("no-goal",)),
    "FetchPickAndPlace": Row(PICK_AND_PLACE, 25_000, 1, None, "off-policy", episodes=25),
    "ShiftedMaze": Row(
        MAZE, 200_000, 3, changed=SHIFTED_MAZE, expert_steps=200_000, ablations=("no-ridge",), ablation_seeds=3
    ),
    "DisabledAnt": Row(
        ANT, 300_000, 2, changed=DISABLED_ANT, expert_steps=400_000, ablations=("no-ridge",), ablation_seeds=2
    ),
    "HeavyCheetah": Row("HalfCheetah-v5", 200_000, 3, changed="HeavyCheetah", ablations=("no-peak",)),
}
ABLATIONS = {
    "no-progress": "No progress term",
    "no-average": "Progress is not averaged over neighbours",
    "no-margin": "No margin for endings",
    "no-goal": "Columns are not measured from the goal",
    "no-peak": "Progress in place of the peak",
    "no-ridge": "No penalty on the peak's weights",
}


def _short(env):
    return env.rpartition("/")[2]


def imitation(name, seed):
    row = ROWS[name]
    source = {"episodes": row.episodes, "first": (seed - FIRST_SEED) * row.episodes}
    needs = {}
    if row.expert_steps:
        settings = {"env": row.env, "steps": row.expert_steps}
        expert = Job(f"rewards/expert/{_short(row.env)}-{seed}", reward_runs.record_expert, settings, seed)
        needs["demonstrations"] = expert
        source["first"] = 0
    elif row.env in PRESET_DATA:
        source["file"] = row.file or PRESET_DATA[row.env][0]
        source["first"] %= {"HalfCheetah-v5": 20, "Hopper-v5": 10}.get(row.env, 50)
    ablations = row.ablations if seed < FIRST_SEED + row.ablation_seeds else ()
    settings = {"env": row.env, "steps": 20_000, "demonstrations": source, "ablations": list(ablations)}
    return Job(f"rewards/imitation/{name}-{seed}", reward_runs.imitate, settings, seed, needs)


def retraining(name, reward, seed):
    row = ROWS[name]
    env = row.changed or row.env
    episodes = 10 if row.changed or env.endswith("-v5") else 50
    steps = _STEPS_WITH_ACTIONS if reward == "fitted" else row.steps
    settings = {"env": env, "reward": reward, "steps": steps, "episodes": episodes}
    if reward == "true" and row.changed:
        return Job(f"rewards/true/{_short(env)}-{seed}", reward_runs.true_reward, settings, seed)
    needs = {"imitation": imitation(name, seed)}
    return Job(f"rewards/{reward}/{name}-{seed}", reward_runs.retrain, settings | {"preset": row.preset}, seed, needs)


def columns(name):
    """A row's jobs, by their reward. A comparison has one seed, unless the score depends on it."""
    row = ROWS[name]
    seeds = range(FIRST_SEED, FIRST_SEED + row.seeds)
    found = {"states": seeds} | dict.fromkeys(row.ablations, seeds[: row.ablation_seeds])
    if row.target:
        found["true"] = seeds if row.changed else seeds[:1]
    if row.preset == "fast" and not row.changed:
        found["fitted"] = seeds[:1]
    return {reward: [retraining(name, reward, seed) for seed in seeds] for reward, seeds in found.items()}


def jobs():
    found = [job for name in ROWS for column in columns(name).values() for job in column]
    return sorted(found, key=lambda job: job.seed)


def _scores(results, name):
    """By reward. Success rates if there are any; else 1 is the expert, or the true reward in changed dynamics."""
    runs = {reward: [results[job.name] for job in column] for reward, column in columns(name).items()}
    if "success" in runs["states"][0] and not ROWS[name].changed:
        return {reward: np.array([run["success"] for run in column]) for reward, column in runs.items()}
    returns = {reward: np.array([run["return"] for run in column]) for reward, column in runs.items()}
    best = returns["true"].mean() if ROWS[name].changed else results[imitation(name, FIRST_SEED).name]["expert_return"]
    random = runs["states"][0]["random_return"]
    return {reward: (values - random) / (best - random) for reward, values in returns.items()}


def _target(row, scores):
    if row.target is None:
        return ""
    target = min(row.target, 0.9 * scores["true"].mean()) if row.target < 0.9 else row.target
    is_met = scores["states"].mean() >= target and scores["states"].min() >= target - 0.15
    return f"{target:.2f} {'met' if is_met else '**missed**'}"


def report(results, figures):
    rows = []
    ablations = []
    for name, row in ROWS.items():
        scores = _scores(results, name)
        fits = [results[job.needs["imitation"].name] for job in columns(name)["states"]]
        rows.append(
            [
                name,
                f"{row.preset}, {row.steps // 1000}k",
                f"{scores['states'].mean():.2f}",
                *(each(scores.get(reward, ())) for reward in ("states", "true", "fitted")),
                sum(fit["warns"] for fit in fits),
                f"{np.mean([fit['fit_seconds'] for fit in fits]):.0f}",
                _target(row, scores),
            ]
        )
        before = each(scores["states"][: row.ablation_seeds])
        ablations += [[ABLATIONS[part], name, before, each(scores[part])] for part in row.ablations]
    header = [
        "Task",
        "Learner",
        "Score",
        "Each seed",
        "True reward",
        "With actions",
        "Warnings",
        "Fit, s",
        "Target",
    ]
    return {
        "retraining": markdown(header, rows),
        "reward-parts": markdown(["Change", "Task", "Before", "After"], ablations),
    }
