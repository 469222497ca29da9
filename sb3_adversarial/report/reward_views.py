"""Ways to read a learned reward. They only call it, so they work for any kind."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces

from sb3_adversarial.core import options
from sb3_adversarial.core.observations import as_batch, concatenate, leaves, map_obs, spread_rows
from sb3_adversarial.core.spaces import has_images, is_pixels, value_range
from sb3_adversarial.core.transitions import Transitions
from sb3_adversarial.data.demonstrations import Demonstrations
from sb3_adversarial.report.dimensions import Dimension, dimensions, episode, label, sample
from sb3_adversarial.report.figures import COLORS, EXPERT, bar_figure, new_figure, plain
from sb3_adversarial.rewards.learned import LearnedReward

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ROWS_EACH = 1024
_IMAGE_ROWS_EACH = 128
_SLICE_ROWS = 64
_MAP_ROWS = 16
_TICKS = 40
_SLICES = 4


def rewards_of(reward: LearnedReward, steps: Transitions) -> np.ndarray:
    return np.asarray(reward(steps.obs, steps.actions, steps.next_obs), float)


def steps_of(reward: LearnedReward, *sources: Demonstrations | None) -> Transitions:
    """A sample of each source, one after the other, in the shapes of the reward's spaces."""
    most = _IMAGE_ROWS_EACH if has_images(reward.observation_space) else _ROWS_EACH
    samples = [sample(source, most) for source in sources if source is not None]

    def joined(name: str, space: spaces.Space) -> Any:
        parts = [getattr(steps, name) for steps in samples]
        return None if any(part is None for part in parts) else concatenate([as_batch(p, space) for p in parts])

    obs, next_obs = (joined(name, reward.observation_space) for name in ("obs", "next_obs"))
    return Transitions(obs, joined("actions", reward.action_space), next_obs, np.zeros(sum(map(len, samples)), bool))


def _space(reward: LearnedReward, dimension: Dimension) -> spaces.Space:
    return leaves(reward.observation_space if dimension.role == "obs" else reward.action_space)[dimension.key]


def input_columns(steps: Transitions, role: str, key: str) -> list[np.ndarray]:
    """Views of one part, each row flat: of the action, or of the observation and the next one."""
    arguments = (steps.obs, steps.next_obs) if role == "obs" else (steps.actions,)
    return [leaves(values)[key].reshape(len(steps), -1) for values in arguments if values is not None]


def _inputs(reward: LearnedReward, named: Demonstrations) -> dict[str, Dimension]:
    roles = {name.removeprefix("next_") for name in reward.inputs}
    return {name: dimension for name, dimension in dimensions(named).items() if dimension.role in roles}


def reward_dependence(
    reward: LearnedReward, expert: Demonstrations, policy: Demonstrations | None = None
) -> dict[str, float]:
    """For each input, largest first: how much the reward changes when that input is taken from another step.

    It is ``sqrt(E[Δ²] / 2)`` in standard deviations of the reward: 1 for the only input that matters, and 0 for one
    that is ignored. An observation and the next one are exchanged together, and an image counts as one input.
    """
    steps = steps_of(reward, expert, policy)
    inputs: dict[str, tuple[str, str, int | slice]] = {**_inputs(reward, expert)}
    if set(reward.inputs) != {"action"}:
        images = [key for key, part in leaves(reward.observation_space).items() if len(part.shape) > 2]
        inputs |= {label("obs", key): ("obs", key, slice(None)) for key in images}
    before = rewards_of(reward, steps)
    others = np.random.default_rng(0).permutation(len(steps))
    found = {}
    for name, (role, key, position) in inputs.items():
        changed = steps.take(np.arange(len(steps)))
        for column in input_columns(changed, role, key):
            column[:, position] = column[others, position]
        found[name] = float(np.sqrt(np.mean((rewards_of(reward, changed) - before) ** 2) / 2) / (before.std() or 1))
    return dict(sorted(found.items(), key=lambda item: -item[1]))


def plot_reward_dependence(
    reward: LearnedReward, expert: Demonstrations, policy: Demonstrations | None = None, n_inputs: int = 10
) -> Figure:
    """The inputs with the largest ``reward_dependence``."""
    return dependence_figure(reward_dependence(reward, expert, policy), n_inputs)


def dependence_figure(dependence: Mapping[str, float], n_inputs: int = 10) -> Figure:
    return bar_figure(dependence, "effect on the reward", n_inputs)


def _ticks(reward: LearnedReward, steps: Transitions, dimension: Dimension) -> np.ndarray:
    """A little beyond the values seen, within the space's bounds."""
    seen = dimension.of(steps)
    space = _space(reward, dimension)
    low, high = (
        float(np.broadcast_to(bound, space.shape or ()).flat[dimension.position]) for bound in value_range(space)
    )
    if not isinstance(space, spaces.Box):
        return np.arange(low, high + 1) if high - low < _TICKS else np.unique(seen)
    margin = 0.1 * np.ptp(seen) or 1.0
    first = max(seen.min() - margin, min(low, seen.min()))
    last = min(seen.max() + margin, max(high, seen.max()))
    return np.linspace(first, last, _TICKS)


def _swept(reward: LearnedReward, steps: Transitions, row: int, values: Mapping[Dimension, np.ndarray]) -> np.ndarray:
    """The reward of one step, with some dimensions set to each of their ``values`` in turn."""
    moved = steps.take(np.full(next(iter(values.values())).size, row))
    space = reward.observation_space
    moved.obs, moved.next_obs = (
        map_obs(lambda part, subspace: part if is_pixels(subspace) else part.astype(float), obs, space)
        for obs in (moved.obs, moved.next_obs)
    )
    for dimension, wanted in values.items():
        shift = wanted.ravel() - dimension.of(moved)
        moves_along = isinstance(_space(reward, dimension), spaces.Box)
        # The next observation changes too, or the pair would be impossible.
        for column in input_columns(moved, dimension.role, dimension.key):
            column[:, dimension.position] = column[:, dimension.position] + shift if moves_along else wanted.ravel()
    return rewards_of(reward, moved)


def sliceable(reward: LearnedReward, expert: Demonstrations, dependence: Mapping[str, float]) -> list[str]:
    """The names of the most important inputs, other than images."""
    known = _inputs(reward, expert)
    return [name for name, effect in dependence.items() if name in known and effect > 0][:_SLICES]


def plot_reward_slices(
    reward: LearnedReward,
    expert: Demonstrations,
    policy: Demonstrations | None = None,
    names: Sequence[str] | None = None,
) -> Figure:
    """The reward as one input is varied, and the others come from recorded steps: the mean, and the middle half.

    :param names: Keys of ``reward_dependence``; by default its first four.
    """
    known = _inputs(reward, expert)
    steps = steps_of(reward, expert, policy)
    theirs = steps_of(reward, expert)
    if not (names := sliceable(reward, expert, reward_dependence(reward, expert, policy)) if names is None else names):
        raise ValueError("This reward depends on no input that can be varied. Images cannot.")
    options.require_known("input", names, known)
    figure, panels = new_figure(len(names), 2.4)
    for axes, name in zip(panels, names, strict=True):
        ticks = _ticks(reward, steps, dimension := known[name])
        values = np.array([_swept(reward, steps, r, {dimension: ticks}) for r in spread_rows(len(steps), _SLICE_ROWS)])
        means = values.mean(axis=0)
        quartiles = np.quantile(values, [0.25, 0.75], axis=0)
        if isinstance(_space(reward, dimension), spaces.Box):
            axes.plot(ticks, means, color="black")
            axes.fill_between(ticks, *quartiles, color="black", alpha=0.15, linewidth=0)
            if policy is not None:
                axes.axvspan(*np.quantile(dimension.of(theirs), [0.05, 0.95]), color=EXPERT, alpha=0.12, linewidth=0)
        else:
            axes.plot(ticks, means, "o", color="black")
            axes.vlines(ticks, *quartiles, color="black", alpha=0.3, linewidth=5)
            axes.locator_params("x", integer=True)
        axes.set(xlabel=plain(name), ylabel="learned reward")
    return figure


def plot_reward_along_episodes(reward: LearnedReward, expert: Demonstrations | None, policy: Demonstrations) -> Figure:
    """The reward of each step of the expert's and the policy's first episode. A cross marks a termination."""
    figure, (axes,) = new_figure()
    for source, (name, color) in zip((expert, policy), COLORS.items(), strict=True):
        if source is not None and len(steps := episode(source, 0)):
            axes.plot(values := rewards_of(reward, steps), color=color, linewidth=1, label=name)
            axes.scatter(np.flatnonzero(steps.terminated), values[steps.terminated], color=color, marker="x", zorder=3)
    axes.set(xlabel="step of the episode", ylabel="learned reward")
    axes.legend()
    return figure


def plot_rewards(reward: LearnedReward, expert: Demonstrations, policy: Demonstrations) -> Figure:
    """The learned reward of the expert's steps against the policy's."""
    figure, (axes,) = new_figure()
    values = [rewards_of(reward, steps_of(reward, source)) for source in (expert, policy)]
    bins = np.histogram_bin_edges(np.concatenate(values), 50).tolist()
    for each, (name, color) in zip(values, COLORS.items(), strict=True):
        axes.hist(each, bins, density=True, alpha=0.55, color=color, label=f"{name}, mean {each.mean():.2f}")
    axes.set(xlabel="learned reward of a step", ylabel="density")
    axes.legend()
    return figure


def mappable(reward: LearnedReward, expert: Demonstrations, dependence: Mapping[str, float]) -> list[int]:
    """The positions of the two most important continuous observation dimensions; fewer if there are not two."""
    positions = {
        name: position
        for position, (name, dimension) in enumerate(dimensions(expert).items())
        if dimension.role == "obs" and isinstance(_space(reward, dimension), spaces.Box)
    }
    return [positions[name] for name in dependence if name in positions][:2]


def map_dimensions(reward: LearnedReward, expert: Demonstrations, dims: Sequence[int]) -> dict[str, Dimension]:
    known = [(name, dimension) for name, dimension in dimensions(expert).items() if dimension.role == "obs"]
    if len(dims) != 2 or dims[0] == dims[1] or not all(0 <= dim < len(known) for dim in dims):
        raise ValueError(f"A reward map needs two different dimensions out of {len(known)}, not {list(dims)}.")
    if not all(isinstance(_space(reward, known[dim][1]), spaces.Box) for dim in dims):
        raise ValueError(f"A reward map needs continuous dimensions, and {list(dims)} are not both.")
    return dict(known[dim] for dim in dims)


def plot_reward_map(
    reward: LearnedReward, expert: Demonstrations, policy: Demonstrations | None = None, dims: Sequence[int] = (0, 1)
) -> Figure:
    """The reward over two observation dimensions, averaged over expert steps that supply all the others.

    :param dims: Positions in the flattened observation. A Dict's parts count in order, without its images.
    """
    chosen = map_dimensions(reward, expert, dims)
    both = steps_of(reward, expert, policy)
    theirs = steps_of(reward, expert)
    ticks = [_ticks(reward, both, dimension) for dimension in chosen.values()]
    grid = dict(zip(chosen.values(), np.meshgrid(*ticks), strict=True))
    values = np.mean([_swept(reward, theirs, row, grid) for row in spread_rows(len(theirs), _MAP_ROWS)], axis=0)
    figure, (axes,) = new_figure(height=4.8)
    figure.colorbar(axes.pcolormesh(*ticks, values.reshape(_TICKS, _TICKS), cmap="Greys_r"), label="learned reward")
    for source, name, color, size in ((policy, "policy", "#56b4e9", 6), (expert, "expert", EXPERT, 2)):
        if source is not None:
            across, up = (dimension.of(sample(source, 500)) for dimension in chosen.values())
            axes.scatter(across, up, color=color, label=name, s=size)
    axes.set(**dict(zip(("xlabel", "ylabel"), map(plain, chosen), strict=True)))
    axes.legend(markerscale=3)
    return figure
