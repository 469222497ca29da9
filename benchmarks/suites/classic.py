"""PPO with default discriminators on three classic-control tasks, beside the peer."""

from collections import defaultdict

import numpy as np

from benchmarks.comparison import (
    evaluated_scores,
    geometric_mean,
    peer_runs,
    score_curves,
    steps_to_hold,
    steps_to_reach,
    typical,
)
from benchmarks.figures import side_by_side
from benchmarks.suites.common import CLASSIC_PPO, KINDS, imitate, peer, score
from benchmarks.tables import by_experiment, each, markdown, score_table, spread, thousands

ENVS = ("Pendulum-v1", "CartPole-v1", "Acrobot-v1")
STEPS, EVALUATE_EVERY = 122_880, 4096
SEEDS, COMPARED_SEEDS = 5, 3
QUICK_PPO = CLASSIC_PPO | {
    "gamma": 0.9,
    "policy_kwargs": {"activation_fn": "ReLU"},
    # Once the policy matches the expert, the reward is mostly noise, and PPO wanders as far as its rate lets it.
    "final_learning_rate": 3e-5,
    "decay_fraction": 0.5,
}
#: Twice as many rounds in the same steps, and more taken from each.
SHORT_PPO = QUICK_PPO | {
    "gamma": 0.95,
    "n_steps": 128,
    "batch_size": 128,
    "n_epochs": 15,
    "learning_rate": 2.5e-3,
    "decay_fraction": 0.4,
    "ent_coef": 0.04,
}
PEER_LEARNERS = {"our-ppo": CLASSIC_PPO, "quick-ppo": QUICK_PPO, "short-ppo": SHORT_PPO, "own-ppo": None}
#: The folder of each PPO of ours, by its name in the tables.
OURS = {"ours": "classic/", "ours, quick PPO": "classic-quick/", "ours, short PPO": "classic-short/"}
HEADLINE = "ours, short PPO"
MEASURES = (steps_to_hold, steps_to_reach)


def jobs():
    for env in ENVS:
        for kind in KINDS:
            name, callback, settings = f"{env}-{kind}", {"discriminator": kind}, {"evaluate_every": EVALUATE_EVERY}
            for seed in range(SEEDS):
                yield imitate(f"classic/{name}", env, CLASSIC_PPO, STEPS, callback, seed, **settings)
            for seed in range(COMPARED_SEEDS):
                yield imitate(f"classic-quick/{name}", env, QUICK_PPO, STEPS, callback, seed, **settings)
                yield imitate(f"classic-short/{name}", env, SHORT_PPO, STEPS, callback, seed, **settings)
                for folder, learner in PEER_LEARNERS.items():
                    yield peer(f"imitation/{folder}/{name}", env, learner, STEPS, kind, seed, **settings)


def _quickest(groups, steps_to):
    """Between settings that never get there, the one with the higher scores along the way."""
    return min(groups, key=lambda runs: (typical(steps_to, runs), -np.mean([*map(evaluated_scores, runs)])))


def _ratio(runs, theirs, steps_to):
    return typical(steps_to, runs) / typical(steps_to, _quickest(theirs.values(), steps_to))


def _mean_ratio(sides, name, steps_to):
    return geometric_mean([_ratio(own[name], theirs, steps_to) for own, theirs in sides.values()])


def _steps_table(sides):
    rows = []
    for experiment, (own, theirs) in sides.items():
        for name, runs in (own | theirs).items():
            row = [experiment if name == "ours" else "", name, each(map(score, runs))]
            for steps_to in MEASURES:
                row.append(", ".join(thousands(steps_to(run)) for run in runs))
                row.append(f"{_ratio(runs, theirs, steps_to):.2f}" if name in own else "")
            rows.append(row)
    for name in OURS:
        held, reached = _mean_ratio(sides, name, steps_to_hold), _mean_ratio(sides, name, steps_to_reach)
        rows.append(["**Geometric mean**", name, "", "", f"**{held:.2f}**", "", f"{reached:.2f}"])
    ratio = "÷ imitation's best"
    return markdown(["Run", "Library", "Final score", "Steps to hold 0.9", ratio, "First at 0.9", ratio], rows)


def _headline(sides):
    rows, steps = [], []
    for experiment, (own, theirs) in sides.items():
        scores = [*map(score, own[HEADLINE])], max(([*map(score, runs)] for runs in theirs.values()), key=np.mean)
        held = [typical(steps_to_hold, runs) for runs in (own[HEADLINE], _quickest(theirs.values(), steps_to_hold))]
        rows.append([experiment, *map(spread, scores), *(thousands(round(value)) for value in held)])
        steps.append(held)
    means = [geometric_mean(column) for column in zip(*steps, strict=True)]
    rows.append(["Geometric mean", "", "", *(thousands(round(value)) for value in means)])
    return markdown([f"In {STEPS:,} steps", "Score", "imitation's", "Steps to hold 0.9", "imitation's"], rows)


def report(results, figures):
    ours, sides, panels = {name: by_experiment(results, folder) for name, folder in OURS.items()}, {}, defaultdict(dict)
    for env in ENVS:
        for kind in KINDS:
            experiment = f"{env}-{kind}"
            own = {name: groups[experiment][:COMPARED_SEEDS] for name, groups in ours.items()}
            theirs = peer_runs(results, experiment)
            sides[experiment] = own, theirs
            panels[env][kind] = score_curves(own[HEADLINE]), score_curves(_quickest(theirs.values(), steps_to_hold))
    side_by_side(figures / "classic.png", panels)
    return {
        "classic": score_table(results, "classic/"),
        "steps-to-hold": _steps_table(sides),
        "classic-headline": _headline(sides),
    }
