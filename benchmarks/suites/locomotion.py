"""PPO with default discriminators on four MuJoCo tasks, from 10 demonstrations, beside the peer."""

import numpy as np

from benchmarks.comparison import peer_runs, score_curves
from benchmarks.figures import side_by_side
from benchmarks.suites.common import KINDS, LOCOMOTION_PPO, imitate, peer, score
from benchmarks.tables import by_experiment, each, markdown, spread

#: The budgets are whole numbers of the peer's longest rollout.
TASKS = {
    "HalfCheetah-v5": ("HalfCheetah-v5", 1_499_136),
    "Hopper-v5": ("Hopper-v5", 614_400),
    "Hopper-v5-long": ("Hopper-v5", 1_499_136),
    "Ant-v5": ("Ant-v5", 507_904),
    "Swimmer-v5": ("Swimmer-v5", 204_800),
}
SEEDS = 3
#: Its scores scatter too widely for three seeds to show their mean.
MORE_SEEDS = {"Hopper-v5": 10}
PEER_TASKS = ("HalfCheetah-v5", "Hopper-v5")


def jobs():
    for task, (env, steps) in TASKS.items():
        settings = {"demonstrations": {"episodes": 10}, "episodes": 20, "evaluate_every": steps // 10}
        for kind in KINDS:
            name, callback = f"{task}-{kind}", {"discriminator": kind}
            for seed in range(MORE_SEEDS.get(task, SEEDS)):
                yield imitate(f"locomotion/{name}", env, LOCOMOTION_PPO, steps, callback, seed, **settings)
            for seed in range(SEEDS if task in PEER_TASKS else 0):
                for folder, learner in (("our-ppo", LOCOMOTION_PPO), ("own-ppo", None)):
                    yield peer(f"imitation/{folder}/{name}", env, learner, steps, kind, seed, **settings)


def _row(name, runs):
    scores, sampled = [*map(score, runs)], [score(run, "sampled_return") for run in runs]
    seconds = np.mean([run["training_seconds"] for run in runs])
    return [name, spread(scores), each(scores), spread(sampled), f"{seconds:.0f}"]


def report(results, figures):
    ours, rows, headline, panels = by_experiment(results, "locomotion/"), [], [], {}
    for task, (env, steps) in TASKS.items():
        headline.append([env, f"{steps:,}"])
        for kind in KINDS:
            experiment = f"{task}-{kind}"
            own, theirs = ours[experiment][:SEEDS], peer_runs(results, experiment)
            more = {f"ours, {MORE_SEEDS[task]} seeds": ours[experiment]} if task in MORE_SEEDS else {}
            best = max(theirs.values(), key=lambda runs: np.mean([*map(score, runs)]), default=None)
            rows += [[experiment, *_row("ours", own)], *(["", *_row(*item)] for item in (more | theirs).items())]
            headline[-1] += [spread([*map(score, own)]), spread([*map(score, best)]) if best else ""]
            panels.setdefault(task, {})[kind] = score_curves(own), best and score_curves(best)
    side_by_side(figures / "locomotion.png", panels)
    header = ["Run", "Library", "Score", "Each seed", "Score, sampling actions", "CPU seconds"]
    columns = [name for kind in KINDS for name in (kind, f"imitation's {kind}")]
    return {
        "locomotion": markdown(header, rows),
        "locomotion-headline": markdown(["Task", "Steps", *columns], headline),
    }
