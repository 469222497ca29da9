"""Finds a goal in the observations: columns that a reset sets, and that say where other columns end."""

import numpy as np

from sb3_adversarial.rewards.task_reward import N_GOAL_COLUMNS

#: With fewer episodes beyond the number of goal columns, a regression fits by chance.
_SPARE_EPISODES = 4
#: A column follows the goal if that predicts its ending this many times better than a constant does.
_LEAST_CONTRAST = 3.0


def goal_slopes(starts: np.ndarray, endings: np.ndarray, deviations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The goal's columns, and the regression of every column's ending on them. Both are padded with zeros.

    :param starts: The first state of each episode, in the order of ``endings``.
    :param deviations: Of each column, over all steps of all policies.
    """
    columns = np.zeros(N_GOAL_COLUMNS, int)
    slopes = np.zeros((N_GOAL_COLUMNS, endings.shape[1]))
    is_goal = (starts == endings).all(axis=0) & (endings != endings[:1]).any(axis=0)
    count = is_goal.sum()
    if not 0 < count <= min(N_GOAL_COLUMNS, len(endings) - _SPARE_EPISODES):
        return columns, slopes
    centred = endings.astype(float) - endings.mean(axis=0)
    inverse = np.linalg.pinv(centred[:, is_goal], rcond=1e-4)
    fitted = inverse @ centred
    # Dividing by 1 − leverage gives each episode's error in a fit to the other episodes.
    leverage = np.einsum("ij,ji->i", centred[:, is_goal], inverse) + 1 / len(endings)
    errors = (centred - centred[:, is_goal] @ fitted) / np.maximum(1 - leverage, 1e-6)[:, None]
    # A quantile, so that a few failed demonstrations do not hide the goal.
    error, spread = np.quantile(np.abs([errors, centred]), 0.8, axis=1)
    follows = ~is_goal & (spread > _LEAST_CONTRAST * error) & (_LEAST_CONTRAST * spread > deviations)
    columns[:count] = np.flatnonzero(is_goal)
    slopes[:count] = fitted * follows
    return columns, slopes
