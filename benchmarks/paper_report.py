"""The tables and figures of the AIRL paper's reproduction, beside the paper's own numbers."""

from collections import Counter
from operator import itemgetter

import numpy as np

from benchmarks import figures, maze_picture, paper_claims
from benchmarks.intervals import Bootstrap, shown, verdict
from benchmarks.tables import by_experiment, each, markdown, spread
from benchmarks.tabular import TRUE_REWARD

METHODS = {"gail": "GAIL", "airl": "AIRL, state-action", "state-only": "AIRL, state-only", "gan-gcl": "GAN-GCL"}
#: Table 1: the name of our runs, its row, and the paper's returns in the maze and on the disabled ant.
TRANSFER = {
    "state-only-transfer": ("AIRL, state-only", -8.82, 130.3),
    "airl-transfer": ("AIRL, state-action", -31.2, -41.4),
    "gan-gcl-state-only-transfer": ("GAN-GCL, state-only", -41.8, -43.4),
    "gan-gcl-transfer": ("GAN-GCL, state-action", -40.2, -44.8),
    "gail-moved": ("GAIL's policy, moved as it is", -29.9, -58.8),
    "true-reward": ("The true reward", -8.45, 315.5),
}
TRANSFER_TASKS = {"maze": ("Shifted maze", 2), "ant": ("Disabled ant", 0)}
#: Table 2: the paper's returns of the expert, of a random policy, and of each of ``METHODS``.
IMITATION = {
    "pendulum": ("Pendulum", -179.6, -654.5, (-226.0, -204.7, -221.5, -261.5)),
    "ant": ("Ant", 1537.9, -108.1, (1358.7, 1238.6, 1089.3, 460.6)),
    "swimmer": ("Swimmer", 141.1, -11.5, (140.2, 139.1, 136.4, -10.6)),
    "halfcheetah": ("HalfCheetah", 1811.2, -988.4, (1642.8, 1839.8, 891.9, -670.7)),
}
#: Its value in each cell: a return in Table 1, and a score in Table 2.
PAPER = {
    f"{task}/{name}": value
    for name, (_, *values) in TRANSFER.items()
    for task, value in zip(TRANSFER_TASKS, values, strict=True)
} | {
    f"{task}/{method}": (value - random) / (expert - random)
    for task, (_, expert, random, values) in IMITATION.items()
    for method, value in zip(METHODS, values, strict=True)
}


def _values(runs, key="return"):
    return np.array([run[key] for run in runs])


def _demonstrated(results, task):
    """The means over the task's sets of demonstrations."""
    sets = by_experiment(results, "demonstrations/")[task]
    return {key: _values(sets, key).mean() for key in ("episodes", "return", "random_return")}


def _cells(results, key):
    """Each seed's value, in each of ``PAPER``'s cells."""
    cells = {name: runs for name, runs in by_experiment(results, "").items() if name in PAPER}

    def values(task, method, runs):
        if method in TRANSFER:
            return _values(runs, key)
        data = _demonstrated(results, task)
        experts = _values(runs, "expert_return")
        return (_values(runs, key) - data["random_return"]) / (experts - data["random_return"])

    return {name: values(*name.split("/"), runs) for name, runs in cells.items()}


def summary(results, only):
    """The cells whose runs' names hold any text in ``only``, beside the paper's."""
    rows = [
        [cell, f"{PAPER[cell]:.2f}", spread(values), each(values)]
        for cell, values in _cells(results, "sampled_return").items()
        if any(text in f"{cell}-{seed}" for text in only for seed in range(len(values)))
    ]
    return markdown(["Cell", "Paper", "Ours", "Each seed"], rows) if rows else ""


def _tabular(results):
    rows = [
        [METHODS[method], *(show(_values(runs, key)) for key in ("correlation", "transfer") for show in (spread, each))]
        for method, runs in by_experiment(results, "tabular/").items()
    ]
    return markdown(["Reward", "Correlation with the truth", "Each seed", "Transfer", "Each seed"], rows)


def _comparisons(results):
    sampled, deterministic = (_cells(results, key) for key in ("sampled_return", "return"))
    tabular = {
        f"tabular/{method}/{key}": _values(runs, key)
        for method, runs in by_experiment(results, "tabular/").items()
        for key in ("correlation", "transfer")
    }
    bootstrap = Bootstrap(sampled | tabular)

    def ours(cell, digits=2):
        estimate = bootstrap.estimate(itemgetter(cell))
        return [shown(estimate, digits), each(sampled[cell], digits), spread(deterministic[cell], digits)]

    def reached(cell):
        return verdict(bootstrap.estimate(itemgetter(cell)), low=PAPER[cell])

    header = ["Task", "Method", "Paper", "Ours", "Each seed", "Deterministic actions"]
    transfer = [
        [title, label, PAPER[f"{task}/{name}"], *ours(f"{task}/{name}", digits)]
        for task, (title, digits) in TRANSFER_TASKS.items()
        for name, (label, *_) in TRANSFER.items()
    ]
    titles = {task: title for task, (title, *_) in IMITATION.items()}
    labels = {f"{task}/{method}": [titles[task], METHODS[method]] for task in titles for method in METHODS}
    imitation = [[*label, f"{PAPER[cell]:.2f}", *ours(cell), reached(cell)] for cell, label in labels.items()]
    return {
        "claims": paper_claims.table(bootstrap, PAPER, titles),
        "transfer": markdown(header, transfer),
        "imitation": markdown([*header, "Reaches the paper's"], imitation),
    }


def _experts(results):
    rows = []
    for task, (title, expert, random, _) in IMITATION.items():
        episodes, ours, our_random = _demonstrated(results, task).values()
        rows.append([title, f"{episodes:.0f}", f"{ours:.1f}", expert, f"{our_random:.1f}", random])
    return markdown(["Task", "Episodes", "Their return", "The paper's expert", "Random", "The paper's random"], rows)


def _ant_experts(results):
    runs = by_experiment(results, "experts/")["ant"]
    curves = [run["curve"] for run in runs if run["curve"]["steps"]]  # In a smoke run, no episode ends.
    steps = np.linspace(0, runs[0]["settings"]["steps"], 5)[1:]
    returns = np.transpose([np.interp(steps, curve["steps"], curve["return"]) for curve in curves])
    header = ["Thousand steps", *(f"{step / 1000:.0f}" for step in steps)]
    return markdown(header, [["Return in training", *(spread(values, 0) for values in returns)]])


def _untrained_ants(results):
    runs = {name: result for name, result in results.items() if name.startswith("ant/untrained-")}
    bootstrap = Bootstrap({name: run["returns"] for name, run in runs.items()})
    rows = [
        [f"`{run['settings']['env']}`", name.rpartition("-")[2], shown(bootstrap.estimate(itemgetter(name)), 0)]
        for name, run in runs.items()
    ]
    return markdown(["Environment", "Actions", "Return"], rows)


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
    panels = {title: panel(task, METHODS, _demonstrated(results, task)["return"]) for task, title in titles.items()}
    figures.curves(folder / "imitation.png", panels, columns=3)
    trained = {name: label for name, (label, *_) in TRANSFER.items() if name != "gail-moved"}
    panels = {title: panel(task, trained) for task, (title, _) in TRANSFER_TASKS.items()}
    figures.curves(folder / "transfer.png", panels, columns=2)
    learned = {METHODS[method]: runs[0]["reward"] for method, runs in by_experiment(results, "tabular/").items()}
    figures.tabular_rewards(folder / "tabular.png", {"The true reward": TRUE_REWARD, **learned})
    maze_picture.draw(folder / "maze.png", results["maze/picture"])


def report(results, figures):
    _draw(results, figures)
    tables = {"tabular": _tabular, "experts": _experts, "ant-experts": _ant_experts, "untrained-ants": _untrained_ants}
    return _comparisons(results) | {name: table(results) for name, table in tables.items()} | {"cost": _cost(results)}
