"""Fresh policies on a fitted reward, beside the last snapshot and the true reward. One recipe for every task."""

from typing import NamedTuple

import numpy as np

from benchmarks import reward_runs
from benchmarks.runner import Job
from benchmarks.suites import rivals
from benchmarks.suites.common import BETTER_HOPPER, KINDS, peer
from benchmarks.suites.paper import ANT, DISABLED_ANT, MAZE, SHIFTED_MAZE
from benchmarks.suites.presets import CLASSIC
from benchmarks.tables import each, markdown


class Row(NamedTuple):
    """A reward is learned in ``env``, and the new policy trains in ``changed``, if there is one."""

    env: str
    discriminator: str
    imitation_steps: int
    steps: int
    target: float
    seeds: int
    changed: str | None = None
    #: With these, each seed trains an expert of its own.
    expert_steps: int | None = None

    @property
    def is_classic(self):
        return self.env in CLASSIC


ROWS = (
    *(Row(env, kind, 20_000, 50_000, 0.9, 5) for env in CLASSIC for kind in KINDS),
    *(Row(env, "GAIL", 100_000, 200_000, 0.8, 3) for env in ("HalfCheetah-v5", "Hopper-v5", "Ant-v5")),
    Row(MAZE, "GAIL", 20_000, 200_000, 0.9, 5, SHIFTED_MAZE, expert_steps=200_000),
    Row(ANT, "GAIL", 20_000, 300_000, 0.9, 3, DISABLED_ANT, expert_steps=400_000),
    Row("HalfCheetah-v5", "GAIL", 100_000, 200_000, 0.9, 3, "HeavyCheetah"),
)
#: Its Gymnasium has neither our LunarLander nor our Ant.
PEER_TASKS = (*rivals.CLASSIC, "HalfCheetah-v5", "Hopper-v5")
#: The seeds below it were used for tuning.
FIRST_SEED = 3


def _short(env):
    return env.rpartition("/")[2]


def _episodes(row):
    return 50 if row.is_classic else 10


def imitation(row, seed):
    needs = {}
    if row.expert_steps:
        settings = {"env": row.env, "steps": row.expert_steps}
        name = f"rewards/expert/{_short(row.env)}-{seed}"
        needs["demonstrations"] = Job(name, reward_runs.record_expert, settings, seed)
    settings = {"env": row.env, "discriminator": row.discriminator, "steps": row.imitation_steps, "episodes": 10}
    name = f"rewards/imitation/{_short(row.env)}-{row.discriminator}-{seed}"
    return Job(name, reward_runs.imitate, settings, seed, needs)


def retraining(row, reward, seed):
    env = row.changed or row.env
    settings = {"env": env, "reward": reward, "steps": row.steps, "episodes": _episodes(row)}
    if reward == "true":
        return Job(f"rewards/true/{_short(env)}-{seed}", reward_runs.retrain, settings, seed)
    name = f"rewards/{reward}/{_short(env)}-{row.discriminator}-{seed}"
    return Job(name, reward_runs.retrain, settings, seed, {"imitation": imitation(row, seed)})


def peer_retraining(row, seed):
    """imitation's AIRL, with the settings that imitate best in the presets' suite, and more steps than we take."""
    if row.is_classic:
        learner, steps, data = rivals.PEER_LEARNERS["short-ppo"], 122_880, None
    else:
        learner, steps = None, 303_104
        data = {"episodes": 10} | ({"file": BETTER_HOPPER[0]} if row.env == "Hopper-v5" else {})
    source = peer(f"rewards/peer-airl/{row.env}", row.env, learner, steps, "AIRL", seed, data, evaluate_every=None)
    settings = {"env": row.env, "reward": "peer", "steps": row.steps, "episodes": _episodes(row)}
    return Job(f"rewards/peer/{row.env}-{seed}", reward_runs.retrain, settings, seed, {"imitation": source})


def _seeds(count):
    return range(FIRST_SEED, FIRST_SEED + count)


def columns(row):
    """Its jobs. The snapshot and the peer have one seed, as has the true reward where no score depends on it."""
    return {
        "fitted": [retraining(row, "states" if row.changed else "fitted", seed) for seed in _seeds(row.seeds)],
        "snapshot": [] if row.changed else [retraining(row, "snapshot", FIRST_SEED)],
        "peer": [peer_retraining(row, FIRST_SEED)] if row.env in PEER_TASKS and not row.changed else [],
        "true": [retraining(row, "true", seed) for seed in _seeds(1 if row.is_classic else row.seeds)],
    }


def jobs():
    found = {job.name: job for row in ROWS for column in columns(row).values() for job in column}
    return sorted(found.values(), key=lambda job: job.seed)


def _line(results, row):
    runs = {name: [results[job.name] for job in column] for name, column in columns(row).items()}
    returns = {name: np.array([run["return"] for run in column]) for name, column in runs.items()}
    expert, random = results[imitation(row, FIRST_SEED).name]["expert_return"], runs["true"][0]["random_return"]
    best = expert if row.is_classic else returns["true"].mean()
    scores = {name: (values - random) / (best - random) for name, values in returns.items()}
    is_met = scores["fitted"].mean() >= row.target and scores["fitted"].min() >= row.target - 0.2
    shown, digits = (scores, 2) if row.is_classic else (returns, int(abs(best) < 100))
    names = ("fitted", "true") if row.changed else ("fitted", "snapshot", "peer", "true")
    return [
        f"{_short(row.changed or row.env)}, {row.discriminator}",
        f"{row.steps // 1000}k",
        f"{scores['fitted'].mean():.2f}",
        *(each(shown[name], digits) for name in names),
        f"{row.target}: {'met' if is_met else '**missed**'}",
    ]


def report(results, figures):
    def table(rows, *rewards):
        return markdown(
            ["Task", "Steps", "Score", *rewards, "True reward", "Target"], [_line(results, row) for row in rows]
        )

    fits = [run for name, run in results.items() if name.startswith("rewards/imitation/")]
    costs = np.array([[run["fit_seconds"], *run["cost_against_snapshot"]] for run in fits])
    return {
        "retraining": table([row for row in ROWS if not row.changed], "Each seed", "Last snapshot", "imitation"),
        "retraining-changed": table([row for row in ROWS if row.changed], "Each seed"),
        "fitting-cost": markdown(
            ["Over all runs", "CPU seconds to fit", "Time ÷ a snapshot's, 32 rows", "4,096 rows"],
            [
                [name, *(f"{value:.1f}" for value in f(costs, axis=0))]
                for name, f in (("Median", np.median), ("Most", np.max))
            ],
        ),
    }
