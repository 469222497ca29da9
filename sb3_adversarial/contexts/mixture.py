"""A mixture of cloned policies, of which an episode follows one. Each is a ridge regression, so refits are cheap."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from sb3_adversarial.contexts.hinge import Prior, fit_hinge
from sb3_adversarial.contexts.steps import Steps

#: Of the Student's t distribution that errors are taken to follow.
DEGREES_OF_FREEDOM = 4
_UNITS = 64
_FOLDS = 5
#: Small, because a sharp switch between actions takes large weights.
_LINEAR_PENALTY = 0.001
_UNIT_PENALTY = 1.0
#: The penalty on a group's departure from a policy that it shares with another.
_POOLING = 10
#: A floor on the variance of standardised moves. Without it, rounding errors would split a deterministic expert.
_LEAST_NOISE = 1e-3


@dataclass
class Mixture:
    """:param units: The random hidden layer that all policies share, with its biases in the last row.
    :param weights: ``(policies, features, moves)``
    :param noise: The variance of each move about its policy.
    :param limits: The lowest and highest of each move, to which predictions are clipped. Format 1 has none.
    """

    units: np.ndarray
    weights: np.ndarray
    noise: np.ndarray
    limits: np.ndarray = field(default_factory=lambda: np.array([-np.inf, np.inf]))

    def likeliest(self, steps: Steps) -> int:
        errors = steps.moves - (_features(steps.states, self.units) @ self.weights).clip(*self.limits)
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
        penalty = np.diag(np.repeat([_LINEAR_PENALTY, _UNIT_PENALTY], [size + 1, _UNITS]))
        self._prior = Prior(penalty, np.zeros_like(self._targets[0]))
        self.linear = slice(size + 1)
        self._limits = np.stack([self.moves.min(0), self.moves.max(0)])
        low, high = self._limits
        self._saturating = np.flatnonzero((low < high) & (((self.moves == low) | (self.moves == high)).mean(0) > 0.5))

    def episode_means(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self.starts) / self.lengths[:, None]

    def fit(self, labels: np.ndarray) -> Mixture:
        noise = self.noise(self._own(labels, self.held_out_errors(labels)))
        return Mixture(self._units, self._policies(_members(labels), self._prior), noise, self._limits)

    def shared_errors(self) -> np.ndarray:
        """What a single policy leaves unexplained at each step, standardised."""
        errors = self.moves - self.features @ self._ridge(np.ones((1, len(self.lengths))), self._prior)[0]
        return errors / np.sqrt(errors.var(0) + _LEAST_NOISE)

    def rough_errors(self, labels: np.ndarray) -> np.ndarray:
        """As ``held_out_errors``, from plain ridge regressions, which are far quicker."""
        errors = np.empty((labels.max() + 1, *self.moves.shape))
        for rows, members in self._folds(labels):
            errors[:, rows] = self.moves[rows] - self.features[rows] @ self._ridge(members, self._prior)
        return errors

    def held_out_errors(self, labels: np.ndarray) -> np.ndarray:
        """``(groups, steps, moves)``: under each group's policy, fitted without the step's episode."""
        errors = np.empty((labels.max() + 1, *self.moves.shape))
        for rows, members in self._folds(labels):
            errors[:, rows] = self._errors(rows, self._policies(members, self._prior))
        return errors

    def pooled_errors(self, labels: np.ndarray, pair: tuple[int, int]) -> np.ndarray:
        """The same under three policies: one for both groups, and one for each that is shrunk towards it."""
        errors = np.empty((3, *self.moves.shape))
        for rows, members in self._folds(labels):
            first, second = members[list(pair)]
            shared = self._policies((first | second)[None], self._prior)
            own = self._policies(np.stack([first, second]), Prior(_POOLING * np.eye(shared.shape[1]), shared[0]))
            errors[:, rows] = self._errors(rows, np.concatenate([shared, own]))
        return errors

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

    def _errors(self, rows: np.ndarray, policies: np.ndarray) -> np.ndarray:
        return self.moves[rows] - (self.features[rows] @ policies).clip(*self._limits)

    def _own(self, labels: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """Each step's errors under its own group's policy."""
        return errors[labels[self.owners], np.arange(len(self.owners))]

    def _folds(self, labels: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """A mask of the held-out steps, and one of the episodes that each group's policy learns from."""
        groups = _members(labels)
        folds = np.argsort(np.argsort(labels, kind="stable")) % _FOLDS  # Spreads each group evenly over the folds.
        for fold in np.unique(folds):
            yield folds[self.owners] == fold, groups & ((folds != fold) | (groups.sum(1) == 1)[:, None])

    def _policies(self, members: np.ndarray, prior: Prior) -> np.ndarray:
        """Weights for predictions that are clipped to the moves' range. Only those can fit a switch between actions."""
        policies = self._ridge(members, prior)
        for weights, episodes in zip(policies, members, strict=True):
            known = episodes[self.owners]
            features = self.features[known]
            for column in self._saturating:
                own = Prior(prior.penalty, prior.weights[:, column])
                moves = self.moves[known, column]
                weights[:, column] = fit_hinge(features, moves, self._limits[:, column], own, weights[:, column])
        return policies

    def _ridge(self, members: np.ndarray, prior: Prior) -> np.ndarray:
        grams, targets = (np.tensordot(members.astype(float), sums, 1) for sums in (self._grams, self._targets))
        return np.linalg.solve(grams + prior.penalty, targets + prior.penalty @ prior.weights)


def _members(labels: np.ndarray) -> np.ndarray:
    return labels == np.arange(labels.max() + 1)[:, None]
