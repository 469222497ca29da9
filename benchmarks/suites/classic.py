"""PPO with default discriminators on three classic-control tasks, beside the peer."""

import numpy as np

from benchmarks.comparison import (
    evaluated_scores,
    geometric_mean,
    peer_runs,
    score_curves,
    steps_to_hold,
    typical_steps_to_hold,
)
from benchmarks.figures import side_by_side
from benchmarks.suites.common import CLASSIC_PPO, KINDS, imitate, peer, score
from benchmarks.tables import by_experiment, each, markdown, score_table, spread, thousands

ENVS = ("Pendulum-v1", "CartPole-v1", "Acrobot-v1")
STEPS, EVALUATE_EVERY = 122_880, 4096
SEEDS, COMPARED_SEEDS = 5, 3


def jobs():
    for env in ENVS:
        for kind in KINDS:
            name, settings = f"{env}-{kind}", {"evaluate_every": EVALUATE_EVERY}
            for seed in range(SEEDS):
                yield imitate(f"classic/{name}", env, CLASSIC_PPO, STEPS, {"discriminator": kind}, seed, **settings)
            for seed in range(COMPARED_SEEDS):
                for folder, learner in (("our-ppo", CLASSIC_PPO), ("own-ppo", None)):
                    yield peer(f"imitation/{folder}/{name}", env, learner, STEPS, kind, seed, **settings)


def _quickest(groups):
    """Between settings that never hold, the one with the higher scores along the way."""
    return min(groups, key=lambda runs: (typical_steps_to_hold(runs), -np.mean([*map(evaluated_scores, runs)])))


def report(results, figures):
    ours, rows, headline, ratios, panels = by_experiment(results, "classic/"), [], [], [], {}
    for env in ENVS:
        headline.append([env, f"{STEPS:,}"])
        for kind in KINDS:
            own, theirs = ours[f"{env}-{kind}"][:COMPARED_SEEDS], peer_runs(results, f"{env}-{kind}")
            best = _quickest(theirs.values())
            ratios.append(typical_steps_to_hold(own) / typical_steps_to_hold(best))
            for name, runs in {"ours": own, **theirs}.items():
                held = ", ".join(thousands(steps_to_hold(run)) for run in runs)
                ratio = f"{ratios[-1]:.2f}" if runs is best else ""
                rows.append([f"{env}-{kind}" if runs is own else "", name, each(map(score, runs)), held, ratio])
            highest = max(([*map(score, runs)] for runs in theirs.values()), key=np.mean)
            headline[-1] += [spread([*map(score, own)]), spread(highest)]
            panels.setdefault(env, {})[kind] = score_curves(own), score_curves(best)
    side_by_side(figures / "classic.png", panels)
    rows.append(["**Geometric mean**", "", "", "", f"**{geometric_mean(ratios):.2f}**"])
    columns = [name for kind in KINDS for name in (kind, f"imitation's {kind}")]
    return {
        "classic": score_table(results, "classic/"),
        "steps-to-hold": markdown(["Run", "Library", "Final score", "Steps to hold 0.9", "Ours ÷ its better"], rows),
        "classic-headline": markdown(["Task", "Steps", *columns], headline),
    }
