"""Sets our runs beside the peer's: which of its settings did better, and how soon each side learned."""

import numpy as np

from benchmarks.suites.common import normalized
from benchmarks.tables import by_experiment

#: The folder of each of the peer's settings, and its name in the tables.
PEER_SETTINGS = {
    "our-ppo": "imitation, our PPO",
    "quick-ppo": "imitation, our quick PPO",
    "short-ppo": "imitation, our short PPO",
    "own-ppo": "imitation, its own settings",
}
LEVEL = 0.9


def peer_runs(results, experiment):
    """The peer's runs of an experiment, by their settings' name. Empty if it has none."""
    groups = by_experiment(results, "imitation/")
    return {name: groups[key] for folder, name in PEER_SETTINGS.items() if (key := f"{folder}/{experiment}") in groups}


def evaluated_scores(run):
    return normalized(np.array(run["evaluations"]["return"]), run["settings"]["env"])


def steps_to_reach(run, level=LEVEL):
    """The step of the first evaluation that scores at least ``level``; ``None`` if none does."""
    reached = evaluated_scores(run) >= level
    return run["evaluations"]["steps"][reached.argmax()] if reached.any() else None


def steps_to_hold(run):
    """The step from which every evaluation scores at least ``LEVEL``; ``None`` if the last one does not."""
    held_from = np.flatnonzero(evaluated_scores(run) < LEVEL).max(initial=-1) + 1
    steps = run["evaluations"]["steps"]
    return steps[held_from] if held_from < len(steps) else None


def typical(steps_to, runs):
    """The geometric mean of ``steps_to(run)``, in which a run that never gets there counts at twice its budget."""
    return geometric_mean([steps_to(run) or 2 * run["settings"]["steps"] for run in runs])


def geometric_mean(values):
    return float(np.exp(np.mean(np.log(values))))


def score_curves(runs):
    """Steps, mean seconds, and a row of scores for each seed."""
    seconds = np.mean([run["evaluations"]["seconds"] for run in runs], axis=0)
    return np.array(runs[0]["evaluations"]["steps"]), seconds, np.array([evaluated_scores(run) for run in runs])
