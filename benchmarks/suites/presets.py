"""``prepare`` with its presets and nothing else, beside cloning alone and the peer."""

from itertools import repeat
from typing import NamedTuple

import numpy as np

from benchmarks import figures as drawing
from benchmarks import preset_runs
from benchmarks.runner import Job
from benchmarks.scripted import PILOTED
from benchmarks.suites import rivals
from benchmarks.suites.common import KINDS
from benchmarks.tables import by_experiment, each, markdown, score, scores_of, spread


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
    is_headline: bool = False

    @property
    def name(self):
        task = f"{self.preset}/{self.env}-{self.discriminator}-{self.demonstrations}{'' if self.actions else '-states'}"
        return task + ("-100k" if self == SHORT_HOPPER else "")

    @property
    def evaluation_episodes(self):
        return 20 if self.env.endswith("-v5") else 50


CLASSIC = (*rivals.CLASSIC, "LunarLander-v3")
SHORT_HOPPER = Row("fast", "Hopper-v5", 10, 100_000, None)
#: Where cloning fails, or there is nothing to clone.
HARD = (
    Row("off-policy", "Hopper-v5", 1, 25_000, 0.95, own_episodes=True, is_headline=True),
    Row("off-policy", "Hopper-v5", 1, 25_000, 0.95, "AIRL", own_episodes=True),
    Row("off-policy", "Ant-v5", 1, 50_000, 0.95, own_episodes=True, is_headline=True),
    Row("off-policy", "HalfCheetah-v5", 1, 100_000, 0.95, own_episodes=True, is_headline=True),
    Row("off-policy", "Humanoid-v5", 5, 150_000, seeds=3, is_headline=True),
    Row("off-policy", PILOTED, 20, 60_000, 0.95, own_episodes=True, is_headline=True),
    Row("off-policy", "FetchReach-v4", 20, 25_000, None, seeds=3, own_episodes=True),
    Row("off-policy", "Hopper-v5", 1, 50_000, actions=False, own_episodes=True, is_headline=True),
    Row("off-policy", "HalfCheetah-v5", 1, 100_000, actions=False, own_episodes=True),
    Row("fast", "Acrobot-v1", 10, 30_000, 0.95, actions=False, own_episodes=True, is_headline=True),
    Row("fast", "Pendulum-v1", 10, 30_000, 0.95, actions=False, own_episodes=True),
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
            settings |= {"episodes": row.evaluation_episodes, "actions": row.actions}
            if row.own_episodes:
                settings["first"] = seed * row.demonstrations
            if seed < row.seeds:
                yield Job(f"presets/{row.name}-{seed}", preset_runs.train, settings, seed)
    for row in HARD:
        if row.is_headline:
            yield from rivals.beside(row)
    yield from rivals.jobs()


def _peer_from_scratch(results, row, like):
    """On classic control, the best of its settings and of GAIL and AIRL."""
    groups = [runs for name, runs in by_experiment(results, "imitation/").items() if f"/{row.env}-" in name]
    scores = [score([run["return"] for run in runs], like) for runs in groups if row.env in rivals.CLASSIC]
    return spread(max(scores, key=np.mean)) if scores else ""


def _peer_runs(results, row):
    """By its learner and method, where it ran with this row's demonstrations and steps."""
    return {name: run for name, (run,) in by_experiment(results, f"peer/{row.name}/").items()}


def _peer_best(results, row, like):
    """Its highest score, be that of a clone or of a trained policy."""
    keys = ("cloned_return", "return") if row.actions else ("return",)
    return f"{score(max(run[key] for run in _peer_runs(results, row).values() for key in keys), like):.2f}"


def _peer_table(results, hard):
    rows = []
    for row, (ours, *_) in hard:
        if runs := _peer_runs(results, row):
            sides = {"Ours, seed 0": ours} | {f"imitation, {name}": run for name, run in runs.items()}
            for name, run in sides.items():
                cloned = f"{score(run['cloned_return'], ours):.2f}" if row.actions else ""
                trained = f"{score(run['return'], ours):.2f}"
                rows.append([_task(row), name, cloned, trained, f"{run['training_seconds']:.0f}"])
    return markdown(["Task", "Learner", "Cloning alone", "Trained", "CPU seconds"], rows)


def misses(row, final, cloned):
    reasons = {
        "mean": np.mean(final) < row.target,
        "a seed": min(final) < row.target - 0.1,
        "below cloning": cloned is not None and np.mean(final) < np.mean(cloned) - 0.05,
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


def _from_scratch(results, like):
    groups = {"Our bare callback, GAIL": by_experiment(results, "locomotion/")[f"{rivals.CHEETAH}-GAIL"]}
    for kind in KINDS:
        tried = [
            by_experiment(results, f"imitation/{ppo}/")[f"{rivals.CHEETAH}-{kind}"] for ppo in ("our-ppo", "own-ppo")
        ]
        groups[f"imitation, {kind}"] = max(tried, key=lambda runs: np.mean([run["return"] for run in runs]))
    rows = [
        [
            label,
            spread(score([run["evaluations"]["return"][1] for run in runs], like)),
            spread(score([run["return"] for run in runs], like)),
        ]
        for label, runs in groups.items()
    ]
    return markdown(["HalfCheetah, 10 episodes, no cloning", "After 300k steps", "After 1.5M"], rows)


def _task(row):
    return f"{row.env}{'' if row.discriminator == 'GAIL' else ', AIRL'}{'' if row.actions else ', no actions'}"


def _start(row, runs):
    """The cells that every table of scores has."""
    cloned = spread(scores_of(runs, "cloned_return")) if row.actions else ""
    steps = f"{row.steps // 1000}k"
    return [row.preset, _task(row), row.demonstrations, steps, len(runs), cloned, spread(scores_of(runs))]


def _end(row, runs):
    missed = row.target and misses(row, scores_of(runs), scores_of(runs, "cloned_return") if row.actions else None)
    verdict = "" if row.target is None else f"**missed**: {', '.join(missed)}" if missed else "met"
    return [f"{np.mean([run['training_seconds'] for run in runs]):.0f}", f"{row.target or ''} {verdict}".strip()]


def _dip(runs):
    return f"{np.mean([score(run['curve']['return'], run).min() for run in runs]):.2f}"


def _verdicts(groups):
    judged = [run for runs in groups.values() for run in runs]
    verdicts = np.array([run["verdict_without_reward"] for run in judged])
    is_good = scores_of(judged) >= 0.9
    rows = [
        [f"`{name}`", np.sum(is_good[verdicts == name]), np.sum(~is_good[verdicts == name])]
        for name in ("expert", "short", "unknown")
    ]
    return markdown(["Verdict with the reward hidden", "Runs that score 0.9 or more", "Runs below 0.9"], rows)


def _curves(runs, likes):
    """For each run, on the scale of one of ours: the steps, the scores in training, the clone's and the final one."""
    return [
        (
            run["curve"]["steps"],
            score(run["curve"]["return"], like),
            *score([run["cloned_return"], run["return"]], like),
        )
        for run, like in zip(runs, likes, strict=False)
    ]


def report(results, figures):
    groups = by_experiment(results, "presets/")
    hard = [(row, groups[row.name]) for row in HARD]
    on_policy = [(row, groups[row.name]) for row in ON_POLICY]
    from_one = [(row, runs) for row, runs in hard if row.demonstrations == 1 and row.actions]
    panels = {
        row.env: (row.steps, _curves(runs, runs), _curves(_peer_runs(results, row).values(), repeat(runs[0])))
        for row, runs in from_one
        if row.discriminator == "GAIL"
    }
    drawing.one_demonstration(figures / "one-demonstration.png", panels)
    start = ["Preset", "Task", "Episodes", "Steps", "Seeds", "Cloning alone", "Score"]
    end = ["CPU seconds", "Target"]
    return {
        "presets-hard": markdown(
            [*start, "Each seed", "Lowest tenth in training", *end],
            [[*_start(row, runs), each(scores_of(runs)), _dip(runs), *_end(row, runs)] for row, runs in hard],
        ),
        "presets": markdown(
            [*start, "Each seed", "imitation, no cloning", *end],
            [
                [*_start(row, runs), each(scores_of(runs)), _peer_from_scratch(results, row, runs[0]), *_end(row, runs)]
                for row, runs in on_policy
            ],
        ),
        "presets-headline": markdown(
            [*start, "imitation"],
            [[*_start(row, runs), _peer_best(results, row, runs[0])] for row, runs in hard if row.is_headline],
        ),
        "peer": _peer_table(results, hard),
        "verdicts": _verdicts(groups),
        "distance": markdown(
            ["Preset", "Task", "Rank correlation"],
            [[row.preset, _task(row), _correlation(runs)] for row, runs in hard],
        ),
        "from-scratch": _from_scratch(results, groups[f"fast/{rivals.CHEETAH}-GAIL-10"][0]),
    }
