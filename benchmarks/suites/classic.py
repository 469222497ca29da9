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


def _quickest(groups):
    """Between settings that never hold, the one with the higher scores along the way."""
    return min(groups, key=lambda runs: (typical_steps_to_hold(runs), -np.mean([*map(evaluated_scores, runs)])))


def report(results, figures):
    ours = {name: by_experiment(results, folder) for name, folder in OURS.items()}
    rows, headline, ratios, panels = [], [], {name: [] for name in ours}, {}
    for env in ENVS:
        headline.append([env, f"{STEPS:,}"])
        for kind in KINDS:
            experiment = f"{env}-{kind}"
            own = {name: groups[experiment][:COMPARED_SEEDS] for name, groups in ours.items()}
            theirs = peer_runs(results, experiment)
            best = _quickest(theirs.values())
            for name, runs in own.items():
                ratios[name].append(typical_steps_to_hold(runs) / typical_steps_to_hold(best))
            for name, runs in (own | theirs).items():
                held = ", ".join(thousands(steps_to_hold(run)) for run in runs)
                ratio = f"{ratios[name][-1]:.2f}" if name in own else ""
                rows.append([experiment if name == "ours" else "", name, each(map(score, runs)), held, ratio])
            highest = max(([*map(score, runs)] for runs in theirs.values()), key=np.mean)
            headline[-1] += [spread([*map(score, own[HEADLINE])]), spread(highest)]
            panels.setdefault(env, {})[kind] = score_curves(own[HEADLINE]), score_curves(best)
    side_by_side(figures / "classic.png", panels)
    rows += [["**Geometric mean**", name, "", "", f"**{geometric_mean(ratios[name]):.2f}**"] for name in ours]
    columns = [name for kind in KINDS for name in (kind, f"imitation's {kind}")]
    return {
        "classic": score_table(results, "classic/"),
        "steps-to-hold": markdown(["Run", "Library", "Final score", "Steps to hold 0.9", "÷ imitation's best"], rows),
        "classic-headline": markdown(["Task", "Steps", *columns], headline),
    }
