"""The AIRL paper's claims, each as a statistic of the cells' means and a range that it must lie in."""

from functools import reduce

import numpy as np

from benchmarks.intervals import shown, verdict
from benchmarks.tables import markdown


def _gap(tasks, first, second):
    return lambda means: sum(means[f"{task}/{first}"] - means[f"{task}/{second}"] for task in tasks) / len(tasks)


def _lead(task, *others):
    def statistic(means):
        return means[f"{task}/state-only-transfer"] - reduce(np.maximum, (means[f"{task}/{name}"] for name in others))

    return statistic


def _share(name):
    def statistic(means):
        moved = means["maze/gail-moved"]
        return (means[f"maze/{name}"] - moved) / (means["maze/true-reward"] - moved)

    return statistic


def _claims(tasks):
    """The claim, what is measured, its statistic, and the least and the greatest value at which it holds."""
    step_wise, gan_gcl = ("airl-transfer", "gail-moved"), ("gan-gcl-transfer", "gan-gcl-state-only-transfer")
    lead, share = "Its return, less the better one's", "0 is GAIL's policy, and 1 the true reward"
    return [
        (
            "A state-only g recovers the tabular reward",
            "Correlation",
            lambda means: means["tabular/state-only/correlation"],
            0.9,
            np.inf,
        ),
        (
            "That reward stays optimal under new dynamics",
            "Transfer",
            lambda means: means["tabular/state-only/transfer"],
            0.9,
            np.inf,
        ),
        (
            "A state-action g is then hardly better than random",
            "Transfer",
            lambda means: means["tabular/airl/transfer"],
            -np.inf,
            0.1,
        ),
        ("Maze: state-only AIRL beats state-action AIRL and GAIL", lead, _lead("maze", *step_wise), 0, np.inf),
        ("Maze: it beats both forms of GAN-GCL", lead, _lead("maze", *gan_gcl), 0, np.inf),
        ("Maze: it is about as good as the true reward", share, _share("state-only-transfer"), 0.9, np.inf),
        ("Maze: state-only GAN-GCL does not transfer", share, _share("gan-gcl-state-only-transfer"), -np.inf, 0.1),
        ("Maze: nor does state-action GAN-GCL", share, _share("gan-gcl-transfer"), -np.inf, 0.1),
        ("Ant: state-only AIRL beats state-action AIRL and GAIL", lead, _lead("ant", *step_wise), 0, np.inf),
        ("Ant: it beats both forms of GAN-GCL", lead, _lead("ant", *gan_gcl), 0, np.inf),
        (
            "AIRL imitates as well as GAIL",
            f"The gap in score, over {len(tasks)} tasks",
            _gap(tasks, "airl", "gail"),
            -0.1,
            0.1,
        ),
        (
            "State-only AIRL imitates worse than state-action AIRL",
            f"The gap in score, over {len(tasks)} tasks",
            _gap(tasks, "state-only", "airl"),
            -np.inf,
            0,
        ),
        (
            "AIRL imitates better than GAN-GCL",
            f"The gap in score, over {len(tasks)} tasks",
            _gap(tasks, "airl", "gan-gcl"),
            0,
            np.inf,
        ),
    ]


def table(bootstrap, paper, tasks):
    """``paper`` maps a cell to the paper's value, and ``tasks`` each task of Table 2 to its title."""
    rows = []
    for claim, measure, statistic, low, high in _claims(tasks):
        theirs, ours = statistic(dict.fromkeys(bootstrap.means, np.nan) | paper), bootstrap.estimate(statistic)
        bounds = f"≥ {low}" if high == np.inf else f"≤ {high}" if low == -np.inf else f"{low} to {high}"
        digits = 2 if abs(ours[0]) < 5 else 1
        theirs = "A figure" if np.isnan(theirs) else f"{theirs:.{digits}f}"
        rows.append([claim, measure, bounds, theirs, shown(ours, digits), verdict(ours, low, high)])
    return markdown(["Claim", "Measure", "Holds if", "Paper", "Ours", "Held"], rows)
