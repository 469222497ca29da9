"""A mixture of cloned policies, of which an episode follows one. Each is a ridge regression, so refits are cheap."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from sb3_adversarial.contexts.steps import Steps

#: Of the Student's t distribution that errors are taken to follow.
DEGREES_OF_FREEDOM = 4
_UNITS = 64
_FOLDS = 5
_NEWTON_STEPS = 10
_LINEAR_PENALTY = 0.1
_UNIT_PENALTY = 1.0
#: A floor on the variance of standardised moves. Without it, rounding errors would split a deterministic expert.
_LEAST_NOISE = 1e-3


@dataclass
class Mixture:
    """:param units: The random hidden layer that all policies share, with its biases in the last row.
    :param weights: ``(policies, features, moves)``
    :param noise: The variance of each move about its policy.
    """

    units: np.ndarray
    weights: np.ndarray
    noise: np.ndarray

    def likeliest(self, steps: Steps) -> int:
        errors = steps.moves - _features(steps.states, self.units) @ self.weights
        return int(_mean_surprise(errors, self.noise).sum(1).argmin())


def _features(states: np.ndarray, units: np.ndarray) -> np.ndarray:
    linear = np.column_stack([states, np.ones(len(states))])
    return np.hstack([linear, np.tanh(linear @ units)])


def surprise(errors: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Proportional to the negative log likelihood under Student's t, so that a few wild errors decide nothing."""
    return np.log1p(errors**2 @ (1 / noise) / DEGREES_OF_FREEDOM)


def _mean_surprise(errors: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """On a scale that does not depend on the number of columns."""
    return surprise(errors, noise * len(noise))


class Cloner:
    """Fits policies to any grouping of the same episodes."""

    def __init__(self, episodes: Sequence[Steps], rng: np.random.Generator):
        self.states, self.moves = (np.vstack(column) for column in zip(*episodes, strict=True))
        self.lengths = np.array([len(episode.states) for episode in episodes])
        self.starts = np.cumsum(self.lengths) - self.lengths
        self.owners = np.repeat(range(len(episodes)), self.lengths)
        size = self.states.shape[1]
        slopes = rng.normal(size=(size, _UNITS)) * 1.5 / np.sqrt(self.states.var(0).sum() + 1e-6)
        self._units = np.vstack([slopes, -(self.states[rng.integers(len(self.states), size=_UNITS)] * slopes.T).sum(1)])
        self.features = _features(self.states, self._units)
        parts = list(zip(*(np.split(rows, self.starts[1:]) for rows in (self.features, self.moves)), strict=True))
        self._grams = np.stack([x.T @ x for x, _ in parts])
        self._targets = np.stack([x.T @ y for x, y in parts])
        self._penalty = np.diag(np.repeat([_LINEAR_PENALTY, _UNIT_PENALTY], [size + 1, _UNITS]))
        self.linear = slice(size + 1)

    def episode_means(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self.starts) / self.lengths[:, None]

    def fit(self, labels: np.ndarray) -> Mixture:
        noise = self.noise(self._own(labels, self.held_out_errors(labels)))
        return Mixture(self._units, self._weights(_members(labels)), noise)

    def shared_errors(self) -> np.ndarray:
        """What a single policy leaves unexplained at each step, standardised."""
        errors = self.moves - self.features @ self._weights(np.ones((1, len(self.lengths))))[0]
        return errors / np.sqrt(errors.var(0) + _LEAST_NOISE)

    def held_out_errors(self, labels: np.ndarray) -> np.ndarray:
        """``(groups, steps, moves)``: under each group's policy, fitted without the step's episode."""
        errors = np.empty((labels.max() + 1, *self.moves.shape))
        for rows, members in self._folds(labels):
            errors[:, rows] = self.moves[rows] - self.features[rows] @ self._weights(members)
        return errors

    def saturating_errors(self, labels: np.ndarray) -> np.ndarray:
        """The same for policies that are clipped to the moves' range. Only those can fit a switch between actions."""
        low = self.moves.min(0)
        high = self.moves.max(0)
        predictions = self.moves - self.held_out_errors(labels)
        mostly_at_limits = (low < high) & (((self.moves == low) | (self.moves == high)).mean(0) > 0.5)
        for rows, members in self._folds(labels):
            for column, (group, episodes) in product(np.flatnonzero(mostly_at_limits), enumerate(members)):
                known = episodes[self.owners]
                moves = self.moves[known, column]
                weights = self._censored_fit(self.features[known], moves, moves == low[column], moves == high[column])
                predictions[group, rows, column] = self.features[rows] @ weights
        return self.moves - predictions.clip(low, high)

    def surprises(self, labels: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """``(episodes, groups)``: the mean over each episode's steps."""
        return self.episode_means(_mean_surprise(errors, self.noise(self._own(labels, errors))).T)

    def misfit(self, labels: np.ndarray, errors: np.ndarray) -> float:
        """A flexible policy can join any two groups that never meet, so the spread of a group's moves counts too."""
        means = np.stack([self.moves[members].mean(0) for members in _members(labels[self.owners])])
        spread = self.noise(self.moves - means[labels[self.owners]])
        return float(np.log(self.noise(self._own(labels, errors)) * spread).mean())

    @staticmethod
    def noise(errors: np.ndarray) -> np.ndarray:
        return (errors**2).mean(0) + _LEAST_NOISE

    def _own(self, labels: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """Each step's errors under its own group's policy."""
        return errors[labels[self.owners], np.arange(len(self.owners))]

    def _folds(self, labels: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """A mask of the held-out steps, and one of the episodes that each group's policy learns from."""
        groups = _members(labels)
        folds = np.argsort(np.argsort(labels, kind="stable")) % _FOLDS  # Spreads each group evenly over the folds.
        for fold in np.unique(folds):
            yield folds[self.owners] == fold, groups & ((folds != fold) | (groups.sum(1) == 1)[:, None])

    def _censored_fit(
        self, features: np.ndarray, moves: np.ndarray, is_lowest: np.ndarray, is_highest: np.ndarray
    ) -> np.ndarray:
        """Ridge regression in which overshooting a move at its limit is no error: a squared hinge loss."""
        counted = np.ones(len(moves), bool)
        for _ in range(_NEWTON_STEPS):
            rows = features[counted]
            weights = np.linalg.solve(rows.T @ rows + self._penalty, rows.T @ moves[counted])
            errors = moves - features @ weights
            before = counted
            counted = ~(is_lowest & (errors > 0) | is_highest & (errors < 0))
            if np.array_equal(counted, before):
                break
        return weights

    def _weights(self, members: np.ndarray) -> np.ndarray:
        grams, targets = (np.tensordot(members.astype(float), sums, 1) for sums in (self._grams, self._targets))
        return np.linalg.solve(grams + self._penalty, targets)


def _members(labels: np.ndarray) -> np.ndarray:
    return labels == np.arange(labels.max() + 1)[:, None]
