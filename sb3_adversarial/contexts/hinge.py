"""Ridge regression in which overshooting a target at its limit is no error: a squared hinge loss."""

from typing import NamedTuple

import numpy as np

_NEWTON_STEPS = 30
_STEP_SIZES = 0.5 ** np.arange(20)


class Prior(NamedTuple):
    """The quadratic ``penalty`` on a departure from ``weights``."""

    penalty: np.ndarray
    weights: np.ndarray


def fit_hinge(
    features: np.ndarray, targets: np.ndarray, limits: np.ndarray, prior: Prior, start: np.ndarray
) -> np.ndarray:
    """Newton's method from the weights ``start``, with a line search, because full steps often cycle."""
    lowest = np.where(targets == limits[0], targets, -np.inf)
    highest = np.where(targets == limits[1], targets, np.inf)

    def errors_and_loss(weights: np.ndarray) -> tuple[np.ndarray, float]:
        errors = targets - (features @ weights).clip(lowest, highest)
        departure = weights - prior.weights
        return errors, errors @ errors + departure @ prior.penalty @ departure

    weights = start
    errors, loss = errors_and_loss(weights)
    for _ in range(_NEWTON_STEPS):
        counted = errors != 0
        rows = features[counted]
        descent = rows.T @ errors[counted] - prior.penalty @ (weights - prior.weights)
        step = np.linalg.solve(rows.T @ rows + prior.penalty, descent)
        for size in _STEP_SIZES:
            errors, new_loss = errors_and_loss(weights + size * step)
            if new_loss < loss:
                break
        else:
            return weights
        weights = weights + size * step
        loss = new_loss
        if size == 1 and np.array_equal(errors != 0, counted):
            break
    return weights
