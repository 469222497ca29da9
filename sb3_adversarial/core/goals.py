"""Finds a goal in the observations: columns that a reset sets, and that say where other columns end."""

from typing import TypeAlias

import numpy as np

from sb3_adversarial.core.tensors import ArrayOrTensor

#: The arguments of ``from_goal``, as lists that a model can save: the goal's columns, the slopes and the factors.
GoalFrame: TypeAlias = tuple[list[int], list[list[float]], list[float]]
N_GOAL_COLUMNS = 16
#: With fewer episodes beyond the number of goal columns, a regression on all of them fits by chance.
_SPARE_EPISODES = 4
#: With so many, an unrelated column seems to follow one goal column about once in a hundred times.
_LEAST_EPISODES = 4
#: A column follows the goal if that predicts its ending this many times better than a constant does.
_LEAST_CONTRAST = 3.0
#: An expert may rest at its goal for most of an episode. Its starts must still lie within a few deviations.
_LEAST_DEVIATION = 0.2


def _regression(goals: np.ndarray, endings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The slopes of centred endings on centred goals, and each column's error on episodes that are left out."""
    inverse = np.linalg.pinv(goals, rcond=1e-4)
    slopes = inverse @ endings
    # Dividing by 1 − leverage gives each episode's error in a fit to the other episodes.
    leverage = np.einsum("ij,ji->i", goals, inverse) + 1 / len(endings)
    return slopes, typical_size((endings - goals @ slopes) / np.maximum(1 - leverage, 1e-6)[:, None])


def _regression_on_one_column(goals: np.ndarray, endings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The same, with each column of ``endings`` fitted to the one goal column that predicts it best."""
    fits = [_regression(goal[:, None], endings) for goal in goals.T]
    errors = np.stack([error for _, error in fits])
    is_best = np.arange(len(fits))[:, None] == errors.argmin(axis=0)
    return np.concatenate([slopes for slopes, _ in fits]) * is_best, errors.min(axis=0)


def typical_size(gaps: np.ndarray) -> np.ndarray:
    """Of each column. A quantile, so that a few failed demonstrations do not change it."""
    return np.quantile(np.abs(gaps), 0.8, axis=0)


def goal_slopes(starts: np.ndarray, endings: np.ndarray, deviations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The goal's columns, and the regression of every column's ending on them; 0 for one that does not follow.

    :param starts: The first state of each episode, in the order of ``endings``.
    :param deviations: Of each column, over all steps.
    """
    is_goal = (starts == endings).all(axis=0) & (endings != endings[:1]).any(axis=0)
    count = is_goal.sum()
    if not 0 < count <= N_GOAL_COLUMNS or len(endings) < _LEAST_EPISODES:
        return np.zeros(0, int), np.zeros((0, endings.shape[1]))
    centred = endings.astype(float) - endings.mean(axis=0)
    regression = _regression if len(endings) >= count + _SPARE_EPISODES else _regression_on_one_column
    slopes, error = regression(centred[:, is_goal], centred)
    spread = typical_size(centred)
    follows = ~is_goal & (spread > _LEAST_CONTRAST * error) & (_LEAST_CONTRAST * spread > deviations)
    return np.flatnonzero(is_goal), slopes * follows


def find_goal_frame(starts: np.ndarray, endings: np.ndarray, states: np.ndarray) -> GoalFrame | None:
    """``None`` if no column follows a goal. All three arguments are the expert's, and standardised."""
    columns, slopes = goal_slopes(starts, endings, states.std(axis=0))
    if not (follows := slopes.any(axis=0)).any():
        return None
    deviations = (states - states[:, columns] @ slopes).std(axis=0)
    factors = np.where(follows, 1 / np.maximum(deviations, _LEAST_DEVIATION), 1)
    return columns.tolist(), slopes.tolist(), factors.tolist()


def from_goal(
    states: ArrayOrTensor, columns: ArrayOrTensor, slopes: ArrayOrTensor, factors: ArrayOrTensor
) -> ArrayOrTensor:
    """Measures standardised states from their goal, so that a demonstration also teaches the goals near its own.

    The goal's columns stay as they are, so nothing is lost. ``factors`` bring the deviations back to about 1.
    """
    return (states - states[:, columns] @ slopes) * factors
