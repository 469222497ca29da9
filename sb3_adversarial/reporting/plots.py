"""The report's figures, as functions that return a matplotlib ``Figure``. They need the ``plot`` extra."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_adversarial.core.extras import import_extra
from sb3_adversarial.core.observations import Obs, as_batch, leaves, take
from sb3_adversarial.core.transitions import Transitions
from sb3_adversarial.data.demonstrations import Demonstrations
from sb3_adversarial.rewards.learned import LearnedReward

__all__ = [
    "dimension_gaps",
    "plot_dimension_gaps",
    "plot_discriminator",
    "plot_returns",
    "plot_reward_map",
    "plot_rewards",
]

_EXPERT, _POLICY = "#d55e00", "#0072b2"
_MOST_ROWS, _MAP_CELLS, _MAP_SAMPLES = 4096, 40, 16


def _figure(columns: int = 1, height: float = 3.2) -> tuple[Any, Any]:
    figure = import_extra("matplotlib.figure", "plot", "Plotting").Figure((8, height), layout="constrained")
    return figure, figure.subplots(1, columns)


def _curve(axes: Any, log: Mapping[str, Any], key: str, **style: Any) -> None:
    if key in log:
        steps, values = np.asarray(log["time/total_timesteps"], float), np.asarray(log[key], float)
        known = np.isfinite(values)
        axes.plot(steps[known], values[known], marker="." if known.sum() < 10 else None, **style)
    axes.set_xlabel("environment steps")
    axes.locator_params(axis="x", nbins=5)


def _plain(text: str) -> str:
    """Users' text must not be read as mathematics."""
    return text.replace("$", r"\$")


def _sample(demonstrations: Demonstrations) -> Transitions:
    return demonstrations.subsample(min(len(demonstrations), _MOST_ROWS)).transitions()


def _columns(name: str, values: Obs | None) -> dict[str, np.ndarray]:
    """Each dimension by its name. Images are left out."""
    return {
        f"{name}{f'[{key!r}]' if key else ''}[{index}]": column.astype(float)
        for key, part in leaves(values).items()
        if part is not None and part.ndim < 4
        for index, column in enumerate(part.reshape(len(part), -1).T)
    }


def plot_returns(log: Mapping[str, Any], expert_return: float | None = None, random_return: float | None = None) -> Any:
    """The true return during training.

    :param log: SB3's ``progress.csv`` by column, such as a pandas DataFrame.
    """
    figure, axes = _figure()
    _curve(axes, log, "rollout/ep_rew_mean", color=_POLICY, label="policy (last 100 episodes)")
    for label, level, color in (("expert", expert_return, _EXPERT), ("random", random_return, "grey")):
        if level is not None and np.isfinite(level):
            axes.axhline(level, color=color, linestyle="--", label=label)
    axes.set_ylabel("true return")
    if axes.lines:
        axes.legend()
    return figure


def plot_discriminator(log: Mapping[str, Any], name: str = "discriminator") -> Any:
    """The loss and the accuracy on each side, for the callback called ``name``."""
    figure, (loss, accuracy) = _figure(2)
    _curve(loss, log, f"{name}/loss", color="black")
    loss.set(ylabel="loss", ylim=(0, None))
    for side, color in (("expert", _EXPERT), ("policy", _POLICY)):
        _curve(accuracy, log, f"{name}/{side}_accuracy", color=color, label=f"on the {side}")
    accuracy.axhline(0.5, color="grey", linestyle="--", label="chance")
    accuracy.set(ylabel="accuracy", ylim=(-0.02, 1.02))
    accuracy.legend()
    return figure


def plot_rewards(reward: LearnedReward, expert: Demonstrations, policy: Demonstrations) -> Any:
    """The learned reward of the expert's steps against the policy's."""
    figure, axes = _figure()
    values = [reward(*_arguments(reward, side).values()) for side in (expert, policy)]
    bins = np.histogram_bin_edges(np.concatenate(values).astype(float), 50)
    for side, label, color in zip(values, ("expert", "policy"), (_EXPERT, _POLICY), strict=True):
        axes.hist(side, bins, density=True, alpha=0.55, color=color, label=f"{label}, mean {side.mean():.2f}")
    axes.set(xlabel="learned reward of a step", ylabel="density")
    axes.legend()
    return figure


def dimension_gaps(expert: Demonstrations, policy: Demonstrations) -> dict[str, float]:
    """For each observation and action dimension, largest first: the Wasserstein distance between the two sides,
    in standard deviations of both together."""
    first, second = (_columns("obs", s.obs) | _columns("action", s.actions) for s in map(_sample, (expert, policy)))
    levels, gaps = np.linspace(0.005, 0.995, 100), {}
    for name in filter(second.__contains__, first):
        distance = np.abs(np.quantile(first[name], levels) - np.quantile(second[name], levels)).mean()
        gaps[name] = float(distance / (np.concatenate([first[name], second[name]]).std() + 1e-9))
    return dict(sorted(gaps.items(), key=lambda item: -item[1]))


def plot_dimension_gaps(expert: Demonstrations, policy: Demonstrations, n_dimensions: int = 10) -> Any:
    """The dimensions in which the policy differs most from the expert."""
    gaps = list(dimension_gaps(expert, policy).items())[:n_dimensions]
    figure, axes = _figure(height=1 + 0.28 * len(gaps))
    axes.barh([_plain(name) for name, _ in gaps], [gap for _, gap in gaps], color=_POLICY)
    axes.invert_yaxis()
    axes.set(xlabel="distance from the expert, in standard deviations", xlim=(0, max(axes.get_xlim()[1], 1)))
    return figure


def _arguments(reward: LearnedReward, demonstrations: Demonstrations) -> dict[str, Any]:
    steps, space = _sample(demonstrations), reward.observation_space
    obs, next_obs = (as_batch(values, space) if values is not None else None for values in (steps.obs, steps.next_obs))
    return {"obs": obs, "action": steps.actions, "next_obs": next_obs}


def plot_reward_map(
    reward: LearnedReward, expert: Demonstrations, policy: Demonstrations | None = None, dims: Sequence[int] = (0, 1)
) -> Any:
    """The reward over two observation dimensions, averaged over expert steps that supply all the others.

    :param dims: Positions in the flattened observation. A Dict's parts count in order, without its images.
    """
    sides = [_arguments(reward, side) for side in (expert, policy) if side is not None]
    cells = [
        (key, index)
        for key, part in leaves(reward.observation_space).items()
        if len(part.shape) < 3
        for index in range(int(np.prod(part.shape)))
    ]
    if len(set(dims)) != 2 or not all(0 <= dim < len(cells) for dim in dims):
        raise ValueError(f"A reward map needs two different dimensions out of {len(cells)}, not {list(dims)}.")
    if not all(isinstance(leaves(reward.observation_space)[cells[dim][0]], spaces.Box) for dim in dims):
        raise ValueError(f"A reward map needs continuous dimensions, and {list(dims)} are not both.")
    columns = [list(_columns("obs", side["obs"]).items()) for side in sides]
    ticks = []
    for dim in dims:
        seen = np.concatenate([side[dim][1] for side in columns])
        margin = 0.1 * np.ptp(seen) or 1.0
        ticks.append(np.linspace(seen.min() - margin, seen.max() + margin, _MAP_CELLS))
    grid, values = np.meshgrid(*ticks), np.zeros((_MAP_CELLS, _MAP_CELLS))
    for row in np.linspace(0, len(columns[0][0][1]) - 1, _MAP_SAMPLES).astype(int):
        steps = {name: take(parts, np.full(values.size, row)) for name, parts in sides[0].items()}
        for (key, index), coordinates in zip((cells[dim] for dim in dims), grid, strict=True):
            shift = coordinates.ravel() - leaves(steps["obs"])[key].reshape(values.size, -1)[:, index]
            for obs in (steps["obs"], steps["next_obs"]):
                if obs is not None:  # The next observation moves along, or the pair would be impossible.
                    flat = leaves(obs)[key].reshape(values.size, -1)
                    flat[:, index] = flat[:, index] + shift
        values += reward(*steps.values()).reshape(values.shape) / _MAP_SAMPLES
    figure, axes = _figure(height=4.8)
    figure.colorbar(axes.pcolormesh(*ticks, values, cmap="Greys_r"), label="learned reward")
    for side, label, color in zip(columns, ("expert", "policy"), (_EXPERT, "#56b4e9"), strict=False):
        points = (side[dim][1][:: max(len(side[dim][1]) // 600, 1)] for dim in dims)
        axes.scatter(*points, color=color, label=label, **({"s": 2, "zorder": 3} if label == "expert" else {"s": 9}))
    axes.set(xlabel=_plain(columns[0][dims[0]][0]), ylabel=_plain(columns[0][dims[1]][0]))
    axes.legend(markerscale=3)
    return figure
