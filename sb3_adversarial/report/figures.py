"""What the figures share."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from sb3_adversarial.core.extras import import_extra
from sb3_adversarial.runs.logs import STEPS

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

#: SB3's ``progress.csv`` by column.
Log = Mapping[str, ArrayLike]
EXPERT = "#d55e00"
POLICY = "#0072b2"
_LONGEST_WORD = 26
COLORS = {"expert": EXPERT, "policy": POLICY}


def new_figure(n_panels: int = 1, height: float = 3.2) -> tuple[Figure, list[Axes]]:
    """Panels in rows of two. ``height`` is that of a row."""
    columns = min(n_panels, 2)
    rows = (n_panels + 1) // 2
    figure = import_extra("matplotlib.figure", "plot", "Plotting").Figure((8, height * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, number + 1) for number in range(n_panels)]


def plain(text: str, width: int = 40) -> str:
    """Users' text must not be read as mathematics, nor push the axes out of the figure."""
    words = [_shortened(word) for word in text.split()]
    lines = textwrap.wrap(" ".join(words), width, break_long_words=False, break_on_hyphens=False)
    return ("\n".join(lines[:2]) + ("…" if len(lines) > 2 else "")).replace("$", r"\$")


def _shortened(word: str) -> str:
    """In the middle, because a name such as ``obs['key'][13]`` differs from its neighbours at the end."""
    return word if len(word) <= _LONGEST_WORD else f"{word[: _LONGEST_WORD // 2 - 1]}…{word[-_LONGEST_WORD // 2 :]}"


def logged(log: Log, key: str) -> tuple[np.ndarray, np.ndarray]:
    """The steps and the values of the rows that have one."""
    if key not in log:
        return np.zeros(0), np.zeros(0)
    steps = np.asarray(log[STEPS], float)
    values = np.asarray(log[key], float)
    return steps[np.isfinite(values)], values[np.isfinite(values)]


def draw_curve(axes: Axes, log: Log, key: str, color: str, label: str | None = None) -> None:
    if key in log:
        steps, values = logged(log, key)
        axes.plot(steps, values, marker="." if len(steps) < 10 else None, color=color, label=label)
    axes.set_xlabel("environment steps")
    axes.locator_params(axis="x", nbins=4)


def bar_figure(values: Mapping[str, float], meaning: str, n_bars: int) -> Figure:
    shown = list(values.items())[:n_bars]
    figure, (axes,) = new_figure(height=1 + 0.28 * len(shown))
    axes.barh(range(len(shown)), [value for _, value in shown], color=POLICY)
    axes.set_yticks(range(len(shown)), [plain(name, 20) for name, _ in shown])
    axes.invert_yaxis()
    axes.set(xlabel=meaning, xlim=(0, max(axes.get_xlim()[1], 1)))
    return figure
