"""A mixture of cloned policies, one for a whole episode. Each is a ridge regression, so refits are cheap."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sb3_adversarial.contexts.steps import Steps

_UNITS = 64
_FOLDS = 5
_LINEAR_PENALTY = 0.1
_UNIT_PENALTY = 1.0
#: Of a move whose variance is 1. Exact experts would otherwise be told apart by rounding errors.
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
        return int(_surprise(errors, self.noise).sum(1).argmin())


def _features(states: np.ndarray, units: np.ndarray) -> np.ndarray:
    linear = np.column_stack([states, np.ones(len(states))])
    return np.hstack([linear, np.tanh(linear @ units)])


def _surprise(errors: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Heavy-tailed, so that a few steps on which a policy extrapolates wildly do not decide an episode."""
    return np.log1p((errors**2 / noise).mean(-1) / 4)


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
        return Mixture(self._units, self._weights(_members(labels)), self._noise(self._held_out_errors(labels), labels))

    def shared_errors(self) -> np.ndarray:
        """What a single policy leaves unexplained at each step, standardised."""
        errors = self.moves - self.features @ self._weights(np.ones((1, len(self.lengths))))[0]
        return errors / np.sqrt(errors.var(0) + _LEAST_NOISE)

    def surprises(self, labels: np.ndarray) -> tuple[np.ndarray, float]:
        """``(episodes, groups)``, under policies that have not seen the episode; and the grouping's misfit."""
        errors = self._held_out_errors(labels)
        noise = self._noise(errors, labels)
        # Flexible policies can join any two groups that never meet. Their mean moves show which belong together.
        means = np.stack([self.moves[members].mean(0) for members in _members(labels[self.owners])])
        spread = self._noise(self.moves - means[:, None], labels)
        return self.episode_means(_surprise(errors, noise).T), float(np.log(noise * spread).mean())

    def _held_out_errors(self, labels: np.ndarray) -> np.ndarray:
        groups = _members(labels)
        folds = np.argsort(np.argsort(labels, kind="stable")) % _FOLDS  # Dealt round, so a small group is spread out.
        errors = np.empty((len(groups), *self.moves.shape))
        for fold in np.unique(folds):
            rows = folds[self.owners] == fold
            members = groups & ((folds != fold) | (groups.sum(1) == 1)[:, None])
            errors[:, rows] = self.moves[rows] - self.features[rows] @ self._weights(members)
        return errors

    def _noise(self, errors: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return (errors[labels[self.owners], np.arange(len(self.owners))] ** 2).mean(0) + _LEAST_NOISE

    def _weights(self, members: np.ndarray) -> np.ndarray:
        grams, targets = (np.tensordot(members.astype(float), sums, 1) for sums in (self._grams, self._targets))
        return np.linalg.solve(grams + self._penalty, targets)


def _members(labels: np.ndarray) -> np.ndarray:
    return labels == np.arange(labels.max() + 1)[:, None]
