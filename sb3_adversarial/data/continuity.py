"""Whether each row looks like the step after the one before. This needs no knowledge of the file's format."""

import numpy as np

from sb3_adversarial.core.observations import Obs, Rows, leaves
from sb3_adversarial.data.episodes import Episodes
from sb3_adversarial.data.storage import pieces, row_bytes

#: A step whose size in ``jump_sizes`` is below this is no reset.
ORDINARY_JUMP = 3
_MOST_ROWS = 10_000
_MOST_BYTES = 2**25
_MOST_FEATURES = 64
_MOST_PIXELS = 2048
_ENOUGH_ROWS = 50
_MOST_ENVIRONMENTS = 64


def sample_size(observations: Obs) -> int:
    """How many rows can be looked at quickly."""
    return int(np.clip(_MOST_BYTES // max(row_bytes(observations), 1), 64, _MOST_ROWS))


def _reduced(part: np.ndarray) -> np.ndarray:
    values = part.reshape(len(part), -1)
    if part.ndim > 2 and values.shape[1] > _MOST_FEATURES:
        # Most single pixels never change, but a random mixture of them does.
        pixels = values[:, :: values.shape[1] // _MOST_PIXELS | 1]
        return pixels @ np.random.default_rng(0).standard_normal((pixels.shape[1], 16), np.float32)
    return values[:, :_MOST_FEATURES]


def features(observations: Obs, rows: np.ndarray, one_hot: bool = False) -> np.ndarray:
    """A few numbers for each of ``rows``, near each other where the observations are, in units of their spread.

    :param one_hot: Whether to encode discrete states. Otherwise they are left out, as their numbers have no order.
    """
    columns = [np.zeros((len(rows), 0))]
    for part in leaves(observations).values():
        if part.dtype.kind == "f" or part.ndim > 1:
            columns.append(np.concatenate([_reduced(part[rows[piece]]) for piece in pieces(part, len(rows))]))
        elif one_hot:
            states, counts = np.unique(part[rows], return_counts=True)
            columns.append(part[rows, None] == states[np.argsort(-counts)[:_MOST_FEATURES]])
    joined = np.nan_to_num(np.hstack(columns), posinf=0, neginf=0)
    joined = joined[:, (joined != joined[:1]).any(axis=0)]
    return (joined - joined.mean(axis=0)) / joined.std(axis=0)


def _residuals(targets: np.ndarray, *inputs: np.ndarray, fitted: Rows = slice(None)) -> np.ndarray:
    design = np.hstack([*inputs, np.ones((len(targets), 1))])
    return targets - design @ np.linalg.lstsq(design[fitted], targets[fitted], rcond=None)[0]


def _unexplained(targets: np.ndarray, *inputs: np.ndarray) -> np.ndarray:
    """For each column of ``targets``, the share of its variance that a linear fit leaves."""
    return _residuals(targets, *inputs).var(axis=0) / np.maximum(targets.var(axis=0), 1e-18)


def jump_sizes(values: np.ndarray, ordinary: np.ndarray) -> np.ndarray:
    """How far each next row is from its linear prediction, where a large ordinary error is 1. NaN if none is possible.

    :param ordinary: For each row but the last, whether the next is thought to be its successor.
    """
    sizes = np.full(len(ordinary), np.nan)
    inputs = [values[:-1]] if ordinary.sum() > 5 * values.shape[1] else []
    for _ in range(2 if ordinary.sum() >= 10 else 0):  # The second fit leaves out the jumps that the first has found.
        errors = np.abs(_residuals(np.diff(values, axis=0), *inputs, fitted=ordinary & ~(sizes > ORDINARY_JUMP)))
        typical, large = np.quantile(errors[ordinary], (0.5, 0.9), axis=0)
        if (predictable := typical < 0.35).any():
            # A contact moves a few features, and a reset most of them.
            sizes = np.quantile(errors[:, predictable] / np.maximum(large[predictable], 0.01), 0.75, axis=1)
    return sizes


def _order_score(grid: np.ndarray) -> float:
    grid = grid[..., : min(grid.shape[0] * grid.shape[1] // 10, 24)]
    if not grid.size or len(grid) < 3:
        return 0.0

    def log_error(order: np.ndarray) -> float:
        earlier, later = (grid[rows].reshape(-1, grid.shape[2]) for rows in (order[:-1], order[1:]))
        return float(np.log(_residuals(later, earlier).var(axis=0) + 1e-3).mean())

    rng = np.random.default_rng(0)
    shuffled = [log_error(rng.permutation(len(grid))) for _ in range(16)]
    return float((np.mean(shuffled) - log_error(np.arange(len(grid)))) / (np.std(shuffled) + 0.005))


def order_scores(observations: Obs, count: int, width: int) -> tuple[float, float]:
    """For ``count`` rows of ``width``, a permutation test of whether each axis is time, in standard deviations.

    Along time, a row predicts the next better than in a shuffled order. Episodes or environments have no order.
    """
    most = min(sample_size(observations), 2500)
    side = int(most**0.5)
    rows = np.arange(count * width).reshape(count, width)[: max(most // width, side), : max(most // count, side)]
    grid = features(observations, rows.ravel(), one_hot=True).reshape(*rows.shape, -1)
    for axis in (0, 1) if grid.size else ():  # Copies of a few episodes, taken in turn, would predict each other.
        grid = grid.take(np.sort(np.unique(grid, axis=axis, return_index=True)[1]), axis)
    return _order_score(grid), _order_score(grid.swapaxes(0, 1))


def reset_offset(observations: Obs, rows: np.ndarray, ends: np.ndarray, run_starts: np.ndarray) -> int | None:
    """How many rows after its flag an episode's last observation stands: -1, 0 or 1. ``None`` if that is unclear.

    :param rows: The row in ``observations`` of each step; ``ends`` and ``run_starts`` are masks of those steps.
    """
    count = min(len(rows), sample_size(observations))
    linked = ~run_starts[1:count]
    flags = np.flatnonzero(ends[1 : count - 2]) + 1
    flags = flags[linked[flags - 1] & linked[flags] & linked[flags + 1]]
    if not len(flags):
        return None
    values = features(observations, rows[:count], one_hot=True)
    start = values[run_starts[:count]].mean(axis=0)
    from_start = np.array([np.linalg.norm(values[flags + offset] - start, axis=1).mean() for offset in (-1, 0, 1, 2)])
    nearest, runner_up = np.argsort(from_start)[:2]
    if nearest > 0 and from_start[nearest] < 0.5 * from_start[runner_up]:
        return int(nearest) - 2
    near_flag = np.convolve(ends[:count], np.ones(3))[1:count] > 0
    sizes = jump_sizes(features(observations, rows[:count]), linked & ~near_flag)
    for offset in (-1, 1):
        if (sizes[flags + offset] > 2 * np.maximum(sizes[flags], 1)).mean() > 0.6:
            return offset
    return 0 if np.median(sizes[flags]) > ORDINARY_JUMP else None


def final_jump(episodes: Episodes, chosen: np.ndarray) -> float:
    """The median of the ``jump_sizes`` of the last steps of the chosen episodes, which have final observations."""
    finals = (episodes.first_obs_rows + episodes.lengths)[chosen]
    sample = np.arange(min(episodes.obs_lengths.sum(), sample_size(episodes.observations)))
    rows = np.append(sample, np.stack([finals - 1, finals], axis=1))
    ordinary = ~np.isin(rows[1:], [*episodes.first_obs_rows, *finals]) & (np.arange(1, len(rows)) < len(sample))
    return float(np.median(jump_sizes(features(episodes.observations, rows), ordinary)[len(sample) :: 2]))


class Sample:
    """The first observations, or all of them, and which of them the next row follows in one episode."""

    def __init__(self, episodes: Episodes, is_whole: bool = False):
        rows = np.arange(episodes.obs_lengths.sum())[: None if is_whole else sample_size(episodes.observations)]
        self.values = features(episodes.observations, rows)
        self.episode = np.searchsorted(episodes.first_obs_rows, rows, side="right") - 1
        self.step = rows - episodes.first_obs_rows[self.episode]
        self.linked = np.diff(self.episode) == 0

    def resets(self) -> np.ndarray:
        """The rows after which the observation jumps as at a reset."""
        sizes = jump_sizes(self.values, self.linked)
        beside = np.pad(sizes * self.linked, 1)
        rows = np.flatnonzero(self.linked & (sizes > 4) & (sizes > 2.5 * beside[:-2]) & (sizes > 1.5 * beside[2:]))
        if not len(rows):
            return rows
        # A collision is a jump too, but it does not lead back to where episodes start.
        start = np.median(self.values[self.step == 0], axis=0)
        before, after = (np.linalg.norm(self.values[rows + offset] - start, axis=1) for offset in (0, 1))
        steps = np.abs(np.diff(self.values, axis=0))
        everything_jumps = (steps[rows] > 4 * np.quantile(steps[self.linked], 0.9, axis=0)).mean(axis=1) > 0.6
        return rows[(after < 0.4 * before) | (everything_jumps & (sizes[rows] > 10))]

    def unexplained(self, lag: int) -> np.ndarray:
        """For each feature, the share of variance that the observation ``lag`` rows earlier leaves. NaN if unknown."""
        rows = np.flatnonzero(self.episode[lag:] == self.episode[:-lag])
        if not self.values.size or len(rows) < max(_ENOUGH_ROWS, self.linked.sum() * 0.7):
            return np.full(1, np.nan)
        values = self.values[:, : min(len(rows) // 10, 24)]
        return _unexplained(values[rows[:1000] + lag], values[rows[:1000]])


def _interleaving(sample: Sample) -> str | None:
    # A fast gait or a chattering controller repeats itself too, but each row predicts the next, at least in part.
    neighbours = sample.unexplained(1)
    for lag in range(2, _MOST_ENVIRONMENTS + 1) if neighbours.min() > 0.1 else ():
        # Exactly 0 is a cycle, and not several recordings.
        if 1e-9 < sample.unexplained(lag).mean() < 0.5 * neighbours.mean():
            return (
                f"Observations {lag} rows apart are far more alike than consecutive ones, as if {lag} environments "
                "took turns. Name the column that tells them apart with env_ids=..., or give arrays of shape "
                "(time, environment, ...) with time_major=True."
            )
    return None


def _resets(sample: Sample) -> str | None:
    if len(rows := sample.resets()) < max(2, (sample.episode[-1] + 1) / 2):
        return None
    return (
        f"At {len(rows)} of the first {sample.linked.sum()} steps the observation jumps as at a reset, first after "
        f"step {sample.step[rows[0]]} of episode {sample.episode[rows[0]]}. Pass cut_at_resets=True to cut "
        "there, episode_starts=... for a flag on first rows, or filler_rows=True for a row that follows each end."
    )


def _shifted_actions(sample: Sample, episodes: Episodes) -> str | None:
    rows = np.flatnonzero(((sample.step > 0) & (sample.step < episodes.lengths[sample.episode] - 1))[:-1])[:3000]
    # Independent observations would be predicted best by the next action.
    if episodes.actions is None or not sample.unexplained(1).mean() < 0.5:
        return None
    if len(rows) < max(_ENOUGH_ROWS, 5 * (2 * sample.values.shape[1] + episodes.actions[0].size)):
        return None
    steps = episodes.first_steps[sample.episode[rows]] + sample.step[rows]
    actions = {shift: episodes.actions[steps + shift].reshape(len(rows), -1).astype(float) for shift in (-1, 0, 1)}
    # Where speeds are not observed, the earlier observation keeps momentum from passing for the previous action.
    earlier, obs, later = (sample.values[rows + shift] for shift in (-1, 0, 1))
    left = {shift: _unexplained(later - obs, obs, earlier, shifted).mean() for shift, shifted in actions.items()}
    best = min(left, key=left.__getitem__)
    # Under a linear policy, the next action is a function of the next observation, and so predicts it.
    if left[0] < 1e-3 or left[best] > 0.5 * left[0] or _unexplained(actions[0], obs).mean() < 0.05:
        return None
    return (
        f"The change from each observation to the next follows the action of the {'next' if best > 0 else 'previous'} "
        f"row far better than that of its own. If the actions are out of step, pass action_shift={best}."
    )


def suspicions(episodes: Episodes) -> list[str]:
    """The strongest sign, if there is one, that consecutive rows are not consecutive steps."""
    if not episodes.marked or episodes.n_steps < _ENOUGH_ROWS:
        return []
    sample = Sample(episodes)
    found = _interleaving(sample) or _resets(sample) or _shifted_actions(sample, episodes)
    return [found] if found else []


def looks_shuffled(episodes: Episodes) -> bool:
    """Whether consecutive observations are no more alike than any two. In a few tasks that is as it should be."""
    return episodes.marked and bool(Sample(episodes).unexplained(1).min() > 0.7)
