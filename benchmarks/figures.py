"""The pictures in the docs, drawn from results alone."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

COLORS = ("#0072b2", "#d55e00", "#009e73", "#444444", "#cc79a7")


def save(figure, path):
    figure.savefig(path, dpi=100, metadata={"Software": None})


def curves(path, panels, columns):
    """``panels`` maps a title to the runs of each label, and the expert's return. Every seed is a line."""
    rows = -(-len(panels) // columns)
    figure = Figure((3.9 * columns, 3 * rows), layout="constrained")
    labels = dict.fromkeys(label for groups, _ in panels.values() for label in groups)
    colors, explained = dict(zip(labels, COLORS, strict=False)), set()
    for number, (title, (groups, expert)) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(rows, columns, number)
        for label, runs in groups.items():
            for run in runs:
                steps, returns = np.array(run["curve"]["steps"]) / 1000, run["curve"]["return"]
                axes.plot(steps, returns, color=colors[label], linewidth=1, label=label if run is runs[0] else None)
        if expert is not None:
            axes.axhline(expert, color="grey", linestyle="--", label="demonstrations")
        axes.set(title=title, xlabel="thousand steps", ylabel="true return in training")
        if groups.keys() - explained:
            axes.legend(fontsize=8)
            explained |= groups.keys()
    save(figure, path)


def one_demonstration(path, panels):
    """``panels`` maps a title to the steps, our runs and the peer's. A run is a curve, a first and a last score."""
    figure = Figure((3.4 * len(panels), 3.2), layout="constrained")
    for axes, (title, (budget, *sides)) in zip(
        figure.subplots(1, len(panels), sharey=True), panels.items(), strict=True
    ):
        for runs, color in zip(sides, COLORS, strict=False):
            for steps, scores, cloned, final in runs:
                axes.plot(np.array(steps) / 1000, scores, color=color, linewidth=1)
                axes.plot(0, cloned, "s", budget / 1000, final, "o", color=color)
        axes.axhline(1, color="grey", linestyle="--", linewidth=1)
        axes.set(title=title, xlabel="thousand environment steps")
    figure.axes[0].set(ylabel="score (1 is the demonstration)")
    keys = {
        "ours, in training": Line2D([], [], color=COLORS[0]),
        "imitation, in training": Line2D([], [], color=COLORS[1]),
        "cloning alone": Line2D([], [], color="grey", marker="s", linestyle=""),
        "final policy, without noise": Line2D([], [], color="grey", marker="o", linestyle=""),
    }
    figure.legend(keys.values(), keys, loc="outside lower center", ncols=4, frameon=False)
    save(figure, path)


def tabular_rewards(path, rewards):
    """``rewards`` maps a title to a table of (state, action)."""
    figure = Figure((9, 3.6), layout="constrained")
    for axes, (title, reward) in zip(figure.subplots(len(rewards)), rewards.items(), strict=True):
        axes.imshow(np.transpose(reward), aspect="auto")
        axes.set_title(title, fontsize=10)
        axes.set(ylabel="action", xticks=[], yticks=[0, 3])
    axes.set(xlabel="state", xticks=range(len(reward)))
    save(figure, path)
