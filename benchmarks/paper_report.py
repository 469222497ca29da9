"""The tables and figures of the AIRL paper's reproduction, beside the paper's own numbers."""

from collections import Counter

import numpy as np

from benchmarks import figures, maze_picture
from benchmarks.tables import by_experiment, each, markdown, spread
from benchmarks.tabular import TRUE_REWARD

METHODS = {"gail": "GAIL", "airl": "AIRL, state-action", "state-only": "AIRL, state-only"}
#: Table 1: the name of our runs, its row, and the paper's returns in the maze and on the disabled ant.
TRANSFER = {
    "state-only-transfer": ("AIRL, state-only", -8.82, 130.3),
    "airl-transfer": ("AIRL, state-action", -31.2, -41.4),
    "gail-moved": ("GAIL's policy, moved as it is", -29.9, -58.8),
    "true-reward": ("The true reward", -8.45, 315.5),
}
TRANSFER_TASKS = {"maze": ("Shifted maze", 2), "ant": ("Disabled ant", 0)}
#: Table 2: the paper's expert return, and its normalised scores in the order of ``METHODS``.
IMITATION = {
    "pendulum": ("Pendulum", -179.6, (0.90, 0.95, 0.91)),
    "ant": ("Ant", 1537.9, (0.89, 0.82, 0.73)),
    "swimmer": ("Swimmer", 141.1, (0.99, 0.99, 0.97)),
    "halfcheetah": ("HalfCheetah", 1811.2, (0.94, 1.01, 0.67)),
}


def _values(runs, key="return"):
    return np.array([run[key] for run in runs])


def _tabular(results):
    rows = [
        [METHODS[method], *(show(_values(runs, key)) for key in ("correlation", "transfer") for show in (spread, each))]
        for method, runs in by_experiment(results, "tabular/").items()
    ]
    return markdown(["Reward", "Correlation with the truth", "Each seed", "Transfer", "Each seed"], rows)


def _transfer(results):
    rows, headlines = [], {label: [label] for label, *_ in TRANSFER.values()}
    for column, (task, (title, digits)) in enumerate(TRANSFER_TASKS.items()):
        for name, (label, *paper) in TRANSFER.items():
            runs = by_experiment(results, f"{task}/")[name]
            ours, sampled = (spread(_values(runs, key), digits) for key in ("return", "sampled_return"))
            rows.append([title, label, paper[column], ours, each(_values(runs), digits), sampled])
            headlines[label].append(f"{ours} ({paper[column]})")
    return {
        "transfer": markdown(["Task", "Method", "Paper", "Ours", "Each seed", "Ours, sampling actions"], rows),
        "transfer-headline": markdown(
            ["Trained on", *(title for title, _ in TRANSFER_TASKS.values())], headlines.values()
        ),
    }


def _imitation(results):
    rows, experts = [], []
    for task, (title, paper_expert, paper_scores) in IMITATION.items():
        data = results[f"demonstrations/{task}"]
        expert, random = data["return"], data["random_return"]
        experts.append([title, data["episodes"], f"{expert:.1f}", paper_expert, f"{random:.1f}"])
        for (method, label), paper in zip(METHODS.items(), paper_scores, strict=True):
            runs = by_experiment(results, f"{task}/")[method]
            ours, sampled = ((_values(runs, key) - random) / (expert - random) for key in ("return", "sampled_return"))
            rows.append([title, label, f"{paper:.2f}", spread(ours), each(ours), spread(sampled)])
    return {
        "imitation": markdown(["Task", "Method", "Paper", "Ours", "Each seed", "Ours, sampling actions"], rows),
        "experts": markdown(["Task", "Episodes", "Their return", "The paper's expert", "Random"], experts),
    }


def _cost(results):
    runs, steps, seconds = Counter(), Counter(), Counter()
    for name, result in results.items():
        folder, _, rest = name.partition("/")
        for experiment in (rest.partition("-")[0] if folder in ("experts", "demonstrations") else folder, "all"):
            runs[experiment] += 1
            steps[experiment] += result.get("steps", 0)
            seconds[experiment] += result["cpu_seconds"]
    names = sorted(runs, key=seconds.get)
    rows = [[name, runs[name], f"{steps[name] / 1e6:.1f}", f"{seconds[name] / 60:.0f}"] for name in names]
    return markdown(["Experiment, with its experts", "Runs", "Million steps", "CPU minutes"], rows)


def _draw(results, folder):
    def panel(task, names, expert=None):
        runs = by_experiment(results, f"{task}/")
        return {label: runs[name] for name, label in names.items()}, expert

    titles = {"maze": "Maze"} | {task: title for task, (title, *_) in IMITATION.items()}
    panels = {
        title: panel(task, METHODS, results[f"demonstrations/{task}"]["return"]) for task, title in titles.items()
    }
    figures.curves(folder / "imitation.png", panels, columns=3)
    trained = {name: TRANSFER[name][0] for name in ("true-reward", "airl-transfer", "state-only-transfer")}
    panels = {title: panel(task, trained) for task, (title, _) in TRANSFER_TASKS.items()}
    figures.curves(folder / "transfer.png", panels, columns=2)
    learned = {METHODS[method]: runs[0]["reward"] for method, runs in by_experiment(results, "tabular/").items()}
    figures.tabular_rewards(folder / "tabular.png", {"The true reward": TRUE_REWARD, **learned})
    maze_picture.draw(folder / "maze.png", results["maze/picture"])


def report(results, figures):
    _draw(results, figures)
    return {"tabular": _tabular(results), **_transfer(results), **_imitation(results), "cost": _cost(results)}
