"""Figures of a run's log, and of how the policy differs from the expert."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from sb3_adversarial.core import options
from sb3_adversarial.data.demonstrations import Demonstrations
from sb3_adversarial.report.dimensions import Dimension, dimension_gaps, episode, sample, shared_dimensions
from sb3_adversarial.report.figures import COLORS, EXPERT, POLICY, Log, bar_figure, draw_curve, new_figure, plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_PANELS = 6
_EPISODES = 3
_BINS = 30


def plot_returns(log: Log, expert_return: float | None = None, random_return: float | None = None) -> Figure:
    """The true return of the training episodes.

    :param log: SB3's ``progress.csv`` by column, such as a pandas DataFrame.
    """
    figure, (axes,) = new_figure()
    draw_curve(axes, log, "rollout/ep_rew_mean", color=POLICY, label="in training")
    for label, level, color in (("expert", expert_return, EXPERT), ("random", random_return, "grey")):
        if level is not None and np.isfinite(level):
            axes.axhline(level, color=color, linestyle="--", label=label)
    axes.set_ylabel("true return")
    if axes.lines:
        axes.legend()
    return figure


def plot_discriminator(log: Log, name: str = "discriminator") -> Figure:
    """The loss and the accuracy on the expert and on the policy, for the callback called ``name``."""
    figure, (loss, accuracy) = new_figure(2)
    draw_loss(loss, log, name)
    draw_accuracy(accuracy, log, name)
    return figure


def draw_loss(axes: Axes, log: Log, name: str) -> None:
    draw_curve(axes, log, f"{name}/loss", color="black")
    axes.set(ylabel="loss", ylim=(0, None))


def draw_accuracy(axes: Axes, log: Log, name: str) -> None:
    for source, color in COLORS.items():
        draw_curve(axes, log, f"{name}/{source}_accuracy", color=color, label=f"on the {source}")
    axes.axhline(0.5, color="grey", linestyle="--", label="chance")
    axes.set(ylabel="accuracy", ylim=(-0.02, 1.02))
    axes.legend()


def plot_dimension_gaps(expert: Demonstrations, policy: Demonstrations, n_dimensions: int = 10) -> Figure:
    """The dimensions in which the policy differs most from the expert."""
    return gaps_figure(dimension_gaps(expert, policy), n_dimensions)


def gaps_figure(gaps: Mapping[str, float], n_dimensions: int = 10) -> Figure:
    return bar_figure(gaps, "gap, in standard deviations", n_dimensions)


def _panels(
    expert: Demonstrations, policy: Demonstrations, names: Sequence[str] | None
) -> tuple[Figure, list[tuple[Axes, str, Dimension]]]:
    known = shared_dimensions(expert, policy)
    if not (names := list(dimension_gaps(expert, policy))[:_PANELS] if names is None else names):
        raise ValueError("There is no dimension to plot. Images have none.")
    options.require_known("dimension", names, known)
    figure, panels = new_figure(len(names), 2.4)
    return figure, [(axes, name, known[name]) for axes, name in zip(panels, names, strict=True)]


def plot_histograms(expert: Demonstrations, policy: Demonstrations, names: Sequence[str] | None = None) -> Figure:
    """The expert's and the policy's values, in a panel for each dimension.

    :param names: Keys of ``dimension_gaps``; by default its first six.
    """
    figure, panels = _panels(expert, policy, names)
    samples = (sample(expert), sample(policy))
    for axes, name, dimension in panels:
        values = [dimension.of(steps) for steps in samples]
        both = np.concatenate(values)
        if (both % 1 == 0).all() and np.ptp(both) <= _BINS:
            bins = np.arange(both.min() - 0.5, both.max() + 1)
            axes.locator_params("x", integer=True, min_n_ticks=1)
        else:
            bins = np.histogram_bin_edges(both, _BINS)
        for each, (label, color) in zip(values, COLORS.items(), strict=True):
            axes.stairs(np.histogram(each, bins)[0] / len(each), bins, fill=True, alpha=0.55, color=color, label=label)
        axes.set(xlabel=plain(name), ylabel="share of steps")
    panels[0][0].legend()
    return figure


def plot_episodes(expert: Demonstrations, policy: Demonstrations, names: Sequence[str] | None = None) -> Figure:
    """The first three episodes of each, step by step, in a panel for each dimension.

    :param names: Keys of ``dimension_gaps``; by default its first six.
    """
    figure, panels = _panels(expert, policy, names)
    for source, (label, color) in zip((expert, policy), COLORS.items(), strict=True):
        for number in range(min(source.n_episodes, _EPISODES)):
            steps = episode(source, number)
            for axes, name, dimension in panels:
                axes.plot(dimension.of(steps), color=color, linewidth=1, alpha=0.8, label=None if number else label)
                axes.set(xlabel="step of the episode", ylabel=plain(name, 24))
    panels[0][0].legend()
    return figure
