"""Whether each row looks like the step after the one before. This needs no knowledge of the file's format."""

import numpy as np

from sb3_adversarial.core.observations import Obs, leaves
from sb3_adversarial.data.episodes import Episodes
from sb3_adversarial.data.storage import row_bytes

_MOST_ROWS = 10_000
_MOST_BYTES = 2**25
_MOST_FEATURES = 64
_MOST_PIXELS = 2048
_ENOUGH_ROWS = 50
_MOST_ENVIRONMENTS = 64


def sample_size(observations: Obs) -> int:
    """How many rows can be looked at quickly."""
    return int(np.clip(_MOST_BYTES // max(sum(map(row_bytes, leaves(observations).values())), 1), 64, _MOST_ROWS))


def features(observations: Obs, rows: np.ndarray) -> np.ndarray:
    """A few numbers for each of ``rows``, near each other where the observations are, in units of their spread."""
    columns = [np.zeros((len(rows), 0))]
    for part in leaves(observations).values():
        if part.dtype.kind not in "biuf" or (part.ndim == 1 and part.dtype.kind != "f"):
            continue  # Neighbouring numbers of discrete states are not alike.
        values = part[rows].reshape(len(rows), -1)
        if part.ndim > 2 and values.shape[1] > _MOST_FEATURES:
            # Most single pixels never change, but a random mixture of them does.
            pixels = values[:, :: values.shape[1] // _MOST_PIXELS | 1]
            values = pixels @ np.random.default_rng(0).standard_normal((pixels.shape[1], 16), np.float32)
        columns.append(values[:, :_MOST_FEATURES])
    joined = np.nan_to_num(np.hstack(columns), posinf=0, neginf=0)
    joined = joined[:, (joined != joined[:1]).any(axis=0)]
    return (joined - joined.mean(axis=0)) / joined.std(axis=0)


def jump_sizes(values: np.ndarray, ordinary: np.ndarray) -> np.ndarray | None:
    """How far each row is from the next, where a large ordinary step is 1. ``None`` if nothing changes smoothly.

    :param ordinary: For each row but the last, whether the next is surely its successor.
    """
    steps = np.abs(np.diff(values, axis=0))
    if ordinary.sum() < 10 or not values.shape[1]:
        return None
    typical, large = np.quantile(steps[ordinary], (0.5, 0.9), axis=0)
    smooth = (typical < 0.35) & (large > 0)
    return (steps[:, smooth] / large[smooth]).max(axis=1) if smooth.any() else None


def roughness(grid: np.ndarray) -> float:
    """For ``(a, b, features)``: about 1 if the order along the first axis means nothing, and far less if it is time."""
    neighbours = np.abs(np.diff(grid, axis=0)).mean(axis=(0, 1))
    # The mean distance between any two, from their sorted order.
    count = len(grid)
    weights = (2 * np.arange(count) - count + 1) / (count * (count - 1) / 2)
    any_two = np.tensordot(weights, np.sort(grid, axis=0), 1).mean(axis=0)
    varies = any_two > 1e-4  # Less is rounding.
    return float(np.quantile(neighbours[varies] / any_two[varies], 0.25)) if varies.any() else 1.0


def unexplained(targets: np.ndarray, *inputs: np.ndarray) -> float:
    """The share of the variance of ``targets`` that a linear fit leaves."""
    design = np.hstack([*inputs, np.ones((len(targets), 1))])
    residuals = targets - design @ np.linalg.lstsq(design, targets, rcond=None)[0]
    return float(np.mean(residuals.var(axis=0) / np.maximum(targets.var(axis=0), 1e-18)))


class _Sample:
    """The first observations, and which of them the next row follows in one episode."""

    def __init__(self, episodes: Episodes):
        count = min(int(episodes.obs_lengths.sum()), sample_size(episodes.observations))
        self.values = features(episodes.observations, np.arange(count))
        self.episode = np.searchsorted(episodes.first_obs_rows, np.arange(count), side="right") - 1
        self.step = np.arange(count) - episodes.first_obs_rows[self.episode]
        self.linked = np.diff(self.episode) == 0

    def distances(self, lag: int) -> np.ndarray | None:
        """For each feature, the median change over ``lag`` rows of one episode."""
        rows = np.flatnonzero(self.episode[lag:] == self.episode[:-lag])
        if len(rows) < max(20, self.linked.sum() / 3):
            return None
        return np.median(np.abs(self.values[rows[:2000] + lag] - self.values[rows[:2000]]), axis=0)


def _interleaving(sample: _Sample) -> str | None:
    neighbours = sample.distances(1)
    if neighbours is None or not (varies := neighbours > 0).any() or neighbours[varies].min() < 0.15:
        return None
    # A fast gait or a chattering controller repeats itself too, but each row foretells the next, or its positions.
    rows = np.flatnonzero(sample.linked)
    left = [unexplained(column[:, None], sample.values[rows]) for column in sample.values[rows + 1].T[varies]]
    if np.mean(left) < 0.3 or min(left) < 0.01:
        return None
    for lag in range(2, _MOST_ENVIRONMENTS + 1):
        if (apart := sample.distances(lag)) is None:
            break
        ratios = apart[varies] / neighbours[varies]
        # Exactly 0 is a cycle, and not several recordings.
        if 0 < np.quantile(ratios, 0.25) < 0.35 and np.median(ratios) < 0.7:
            return (
                f"Observations {lag} rows apart are far more alike than consecutive ones, as if {lag} environments "
                "took turns. Name the column that tells them apart with env_ids=..., or give arrays of shape "
                "(time, environment, ...) with time_major=True."
            )
    return None


def _resets(sample: _Sample) -> str | None:
    if (sizes := jump_sizes(sample.values, sample.linked)) is None:
        return None
    beside = np.pad(sizes * sample.linked, 1)
    rows = np.flatnonzero(sample.linked & (sizes > 4) & (sizes > 2.5 * beside[:-2]) & (sizes > 1.5 * beside[2:]))
    # A collision is a jump too, but it does not lead back to where episodes start.
    start = np.median(sample.values[sample.step == 0], axis=0)
    before, after = (np.linalg.norm(sample.values[rows + offset] - start, axis=1) for offset in (0, 1))
    steps = np.abs(np.diff(sample.values, axis=0))
    everything_jumps = (steps[rows] > 4 * np.quantile(steps[sample.linked], 0.9, axis=0)).mean(axis=1) > 0.6
    rows = rows[(after < 0.4 * before) | (everything_jumps & (sizes[rows] > 10))]
    if len(rows) < max(2, (sample.episode[-1] + 1) / 2):
        return None
    return (
        f"At {len(rows)} of the first {sample.linked.sum()} steps the observation jumps as at a reset, first after "
        f"step {sample.step[rows[0]]} of episode {sample.episode[rows[0]]}. Mark every end (dones=..., "
        "episode_length=...); pass episode_starts=... for a flag on first rows, or filler_rows=True for a row that "
        "follows each end."
    )


def _shifted_actions(sample: _Sample, episodes: Episodes) -> str | None:
    if episodes.actions is None or jump_sizes(sample.values, sample.linked) is None:
        return None
    rows = np.flatnonzero((sample.step > 0) & (sample.step < episodes.lengths[sample.episode] - 1))
    rows = rows[rows < len(sample.values) - 1][:3000]
    steps = episodes.first_steps[sample.episode[rows]] + sample.step[rows]
    if len(rows) < max(_ENOUGH_ROWS, 5 * (2 * sample.values.shape[1] + episodes.actions[0].size)):
        return None
    actions = {shift: episodes.actions[steps + shift].reshape(len(rows), -1).astype(float) for shift in (-1, 0, 1)}
    obs = sample.values[rows]
    change = sample.values[rows + 1] - sample.values[rows]
    if unexplained(obs + change, obs) > 0.8:  # The next observation is drawn afresh, and the next action tells of it.
        return None
    momentum = obs - sample.values[rows - 1]  # Where speeds are not observed, it would pass for the previous action.
    left = {shift: unexplained(change, obs, momentum, shifted) for shift, shifted in actions.items()}
    best = min(left, key=left.__getitem__)
    # Under a linear policy, the next action gives the next observation away.
    if left[0] < 1e-3 or left[best] > 0.5 * left[0] or unexplained(actions[0], obs) < 0.05:
        return None
    return (
        f"The change from each observation to the next follows the action of the {'next' if best > 0 else 'previous'} "
        f"row far better than that of its own. If the actions are out of step, pass action_shift={best}."
    )


def suspicions(episodes: Episodes) -> list[str]:
    """The strongest sign, if there is one, that consecutive rows are not consecutive steps."""
    if not episodes.marked or episodes.n_steps < _ENOUGH_ROWS:
        return []
    sample = _Sample(episodes)
    found = _interleaving(sample) or _resets(sample) or _shifted_actions(sample, episodes)
    return [found] if found else []


def looks_shuffled(episodes: Episodes) -> bool:
    """Whether consecutive observations are no more alike than any two. In a few tasks that is as it should be."""
    if not episodes.marked or episodes.n_steps < _ENOUGH_ROWS:
        return False
    neighbours = _Sample(episodes).distances(1)
    return neighbours is not None and len(neighbours) > 0 and bool(neighbours.min() > 0.7)
