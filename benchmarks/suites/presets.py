"""``prepare`` with its presets and nothing else, beside cloning alone and the peer."""

from typing import NamedTuple

import numpy as np

from benchmarks import preset_runs
from benchmarks.runner import Job
from benchmarks.scripted import PILOTED
from benchmarks.suites import rivals
from benchmarks.suites.common import KINDS
from benchmarks.tables import by_experiment, markdown, spread


class Row(NamedTuple):
    preset: str
    env: str
    demonstrations: int
    steps: int
    target: float | None = 0.9
    discriminator: str = "GAIL"
    seeds: int = 5
    actions: bool = True
    #: Whether each seed learns from episodes of its own.
    own_episodes: bool = False

    @property
    def name(self):
        task = f"{self.preset}/{self.env}-{self.discriminator}-{self.demonstrations}{'' if self.actions else '-states'}"
        return task + ("-100k" if self == SHORT_HOPPER else "")


CLASSIC = (*rivals.CLASSIC, "LunarLander-v3")
SHORT_HOPPER = Row("fast", "Hopper-v5", 10, 100_000, None)
#: Where cloning fails, or there is nothing to clone.
HARD = (
    Row("off-policy", "Hopper-v5", 1, 25_000, 0.95, own_episodes=True),
    Row("off-policy", "Hopper-v5", 1, 25_000, 0.95, "AIRL", seeds=1, own_episodes=True),
    Row("off-policy", "Ant-v5", 1, 50_000, 0.95, own_episodes=True),
    Row("off-policy", "HalfCheetah-v5", 1, 100_000, 0.95, own_episodes=True),
    Row("off-policy", "Humanoid-v5", 5, 150_000, seeds=1),
    Row("off-policy", PILOTED, 20, 60_000, 0.95, own_episodes=True),
    Row("off-policy", "Hopper-v5", 1, 50_000, actions=False, own_episodes=True),
    Row("off-policy", "HalfCheetah-v5", 1, 100_000, actions=False, own_episodes=True),
    *(Row("fast", env, 10, 30_000, 0.95, actions=False, own_episodes=True) for env in ("Acrobot-v1", "Pendulum-v1")),
    Row("fast", "LunarLander-v3", 10, 30_000, 0.95, actions=False),
    Row("fast", "MountainCar-v0", 20, 100_000, 0.95),
)
ON_POLICY = (
    *(Row("fast", env, 10, 100_000, 0.95, kind) for env in CLASSIC for kind in KINDS),
    SHORT_HOPPER,
    *(Row("fast", env, 10, 300_000) for env in ("HalfCheetah-v5", "Hopper-v5")),
    *(Row("fast", env, 10, 300_000, seeds=3) for env in ("Ant-v5", "Swimmer-v5")),
    Row("fast", "FetchReach-v4", 20, 100_000, seeds=3),
    Row("fast", "Catch", 20, 100_000, seeds=1),
    *(Row("frugal", env, 3, 50_000) for env in ("HalfCheetah-v5", "Hopper-v5", "Ant-v5")),
    *(Row("frugal", env, 1, 100_000) for env in ("HalfCheetah-v5", "Hopper-v5")),
    Row("frugal", "Humanoid-v5", 5, 200_000, seeds=1),
)


def jobs():
    for seed in range(5):
        for row in (*HARD, *ON_POLICY):
            settings = {
                name: getattr(row, name) for name in ("env", "preset", "discriminator", "demonstrations", "steps")
            }
            settings |= {"episodes": 20 if row.env.endswith("-v5") else 50, "actions": row.actions}
            if row.own_episodes:
                settings["first"] = seed * row.demonstrations
            if seed < row.seeds:
                yield Job(f"presets/{row.name}-{seed}", preset_runs.train, settings, seed)
    yield from rivals.jobs()


def _score(returns, run):
    return (np.array(returns) - run["random_return"]) / (run["expert_return"] - run["random_return"])


def _scores(runs, key="return"):
    return _score([run[key] for run in runs], runs[0])


def _peer_score(results, row, like):
    """The best of its settings: at the end on classic control, and on HalfCheetah nearest to our budget."""

    def true_return(run):
        nearest = np.abs(np.array(run["evaluations"]["steps"]) - row.steps).argmin()
        return run["return"] if row.env in CLASSIC else run["evaluations"]["return"][nearest]

    groups = [
        runs
        for name, runs in by_experiment(results, "imitation/").items()
        if name.endswith(f"/{row.env}-{row.discriminator}")
    ]
    scores = [_score([*map(true_return, runs)], like) for runs in groups if row.preset == "fast"]
    return spread(max(scores, key=np.mean)) if scores else ""


def misses(row, final, cloned):
    reasons = {
        "mean": np.mean(final) < row.target,
        "a seed": min(final) < row.target - 0.1,
        "below cloning": np.mean(final) < np.mean(cloned) - 0.05,
    }
    return [reason for reason, applies in reasons.items() if applies]


def rank_correlation(first, second):
    """Spearman's, with tied values sharing their mean rank."""
    ranks = [
        (np.subtract.outer(values, values) > 0).sum(1) - (np.subtract.outer(values, values) < 0).sum(1)
        for values in (first, second)
    ]
    return np.corrcoef(*ranks)[0, 1]


def _correlation(runs):
    distances, returns = (np.concatenate([run["curve"][key] for run in runs]) for key in ("distance", "return"))
    return f"{rank_correlation(-distances, returns):.2f}"


def _wall_time(results, runs):
    tuned = by_experiment(results, "locomotion/")[f"{rivals.CHEETAH}-GAIL"]
    sides = (("`fast`", runs), ("A tuned PPO from scratch", tuned))
    rows = [
        [
            label,
            f"{side[0]['steps']:,}",
            spread(_score([run["return"] for run in side], runs[0])),
            spread([run["training_seconds"] for run in side], 0),
        ]
        for label, side in sides
    ]
    return markdown(["HalfCheetah, GAIL", "Steps", "Score", "CPU seconds"], rows)


def report(results, figures):
    groups, full, headline = by_experiment(results, "presets/"), [], []
    for row in (*HARD, *ON_POLICY):
        runs = groups[row.name]
        final, cloned, theirs = _scores(runs), _scores(runs, "cloned_return"), _peer_score(results, row, runs[0])
        task, missed = f"{row.env}, {row.discriminator}", misses(row, final, cloned)
        shared = [
            row.preset,
            task,
            row.demonstrations,
            f"{row.steps // 1000}k",
            len(runs),
            spread(final),
            spread(cloned),
            theirs,
        ]
        seconds = np.mean([run["training_seconds"] for run in runs])
        full.append(
            [*shared, f"{min(final):.2f}", f"{seconds:.0f}", f"**missed**: {', '.join(missed)}" if missed else "met"]
        )
        headline += [shared] if row.discriminator == "GAIL" else []
    header = ["Preset", "Task", "Episodes", "Steps", "Seeds", "Score", "Cloning alone", "imitation"]
    ranked = [row for row in ON_POLICY if not row.actions or row.env in ("HalfCheetah-v5", "Hopper-v5")]
    distance = [
        [
            row.env,
            f"{row.preset}, {row.demonstrations} episodes{'' if row.actions else ' without actions'}",
            spread(_scores(groups[row.name])),
            _correlation(groups[row.name]),
        ]
        for row in ranked
    ]
    return {
        "presets": markdown([*header, "Lowest seed", "CPU seconds", "Target"], full),
        "presets-headline": markdown(header, headline),
        "distance": markdown(["Task", "Run", "Final score", "Rank correlation"], distance),
        "wall-time": _wall_time(results, groups[f"fast/{rivals.CHEETAH}-GAIL-10"]),
    }
