"""The test of whether two groups of episodes are two behaviours. docs/contexts.md has its rate of false splits.

The null hypothesis is that they are one, which can be so in two ways: the episodes form one cluster that has been cut
in two, or one policy explains them all. This is an intersection-union test: it rejects only if the likelihood ratio
against each is above one over its level. Every prediction is of a held-out episode.
"""

import math
from functools import cached_property
from itertools import combinations

import numpy as np

from sb3_adversarial.contexts.mixture import DEGREES_OF_FREEDOM, Cloner, surprise

_POLICY_LEVEL = 0.05
#: Far below the 5% of false splits that we allow, because the search picks the groupings that look most like clusters.
_CLUSTER_LEVEL = 0.002
#: Of the inverse squared distance by which a single policy may weigh the two groups' policies.
_POWERS = (1, 2, 4)
_EM_STEPS = 20
_LEAST_VARIANCE = 1e-6

Pair = tuple[int, int]


def squared_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.maximum((first**2).sum(1)[:, None] + (second**2).sum(1) - 2 * first @ second.T, 0)


class SplitTest:
    """For any grouping of the episodes in ``cloner``."""

    def __init__(self, cloner: Cloner):
        self._cloner = cloner

    def alike_pairs(self, labels: np.ndarray, surprises: np.ndarray) -> list[Pair]:
        """Pairs of groups that are not shown to differ; none only if all differ."""
        pairs = list(combinations(range(labels.max() + 1), 2))
        if alike := [pair for pair in pairs if _cluster_ratio(labels, surprises, pair) <= -np.log(_CLUSTER_LEVEL)]:
            return alike
        return [pair for pair in pairs if self._policy_ratio(labels, pair) <= -np.log(_POLICY_LEVEL)]

    def _policy_ratio(self, labels: np.ndarray, pair: Pair) -> float:
        """The log likelihood ratio of a policy for each group against the best single policy.

        One single policy is fitted to both groups. The others blend the two groups' policies by how near each group
        comes to the state, so two policies cannot win by having more parameters, or by starting in different places.
        """
        episodes = np.flatnonzero(np.isin(labels, pair))
        rows = np.flatnonzero(np.isin(self._cloner.owners, episodes))
        # Without pooling, a single policy would gain from having twice the data wherever the behaviours agree.
        shared, first, second = self._cloner.pooled_errors(labels, pair)[:, rows]
        in_second = labels[self._cloner.owners[rows]] == pair[1]
        own = first.copy()
        own[in_second] = second[in_second]
        distances = self._distances[np.ix_(episodes, rows)]
        similarity = distances.min(0) / distances
        rivals = [shared]
        for weights in (similarity**power for power in _POWERS):
            share = weights[labels[episodes] == pair[1]].sum(0) / weights.sum(0)
            rivals.append(first + share[:, None] * (second - first))
        noise = self._cloner.noise(own)
        # An episode is tested against every other group, so those tests share the cost of its label.
        label_costs = _label_costs(labels[episodes]) / labels.max()

        def log_ratio(rival: np.ndarray) -> float:
            gains = (DEGREES_OF_FREEDOM + len(noise)) / 2 * (surprise(rival, noise) - surprise(own, noise))
            ratios = np.bincount(self._cloner.owners[rows], gains)[episodes] - label_costs
            # An episode's errors are correlated, so one odd episode could decide. The most favourable is left out.
            return ratios.sum() - ratios.max()

        return min(map(log_ratio, rivals))

    @cached_property
    def _distances(self) -> np.ndarray:
        """``(episodes, steps)``: how near each episode comes to each step of the others."""
        cloner = self._cloner
        episodes = np.split(cloner.states, cloner.starts[1:])
        distances = np.stack([squared_distances(cloner.states, states).min(1) for states in episodes]) + 1e-9
        distances[cloner.owners, np.arange(len(cloner.owners))] = np.inf
        return distances


def looks_clustered(labels: np.ndarray, surprises: np.ndarray) -> bool:
    """Whether most pairs of groups are likelier as two clusters than as one."""
    pairs = combinations(range(labels.max() + 1), 2)
    return bool(np.mean([_cluster_ratio(labels, surprises, pair) > 0 for pair in pairs]) > 0.5)


def _cluster_ratio(labels: np.ndarray, surprises: np.ndarray, pair: Pair) -> float:
    """The log likelihood ratio of two clusters against one, for how much an episode prefers one group's policy."""
    first, second = (np.log(surprises[:, group] + 1e-3) for group in pair)
    groups = [(first - second)[labels == group] for group in pair]
    if min(map(len, groups)) == 1:  # Its policy cannot be tried on a held-out episode.
        return -np.inf
    both = np.concatenate(groups)
    residuals = np.concatenate([group - group.mean() for group in groups])
    # Each fitted mean takes a degree of freedom from the variance.
    as_one = _mean_log_likelihood(both * np.sqrt(len(both) / (len(both) - 1)))
    as_two = _mean_log_likelihood(residuals * np.sqrt(len(both) / (len(both) - 2)))
    return len(both) * (as_two - as_one) - _label_costs(labels[np.isin(labels, pair)]).sum()


def _mean_log_likelihood(values: np.ndarray) -> float:
    """Under the best Gaussian or Student's t. The t's tails keep a few unusual episodes from passing for a cluster."""
    weights = np.ones(len(values))
    for _ in range(_EM_STEPS):
        squares = (values - np.average(values, weights=weights)) ** 2
        scale = np.average(squares, weights=weights) + _LEAST_VARIANCE
        weights = 1 / (DEGREES_OF_FREEDOM + squares / scale)
    power = (DEGREES_OF_FREEDOM + 1) / 2
    at_centre = math.lgamma(power) - math.lgamma(power - 0.5) - np.log(np.pi * DEGREES_OF_FREEDOM * scale) / 2
    student = at_centre - power * np.log1p(squares / scale / DEGREES_OF_FREEDOM).mean()
    return max(student, -np.log(2 * np.pi * np.e * (values.var() + _LEAST_VARIANCE)) / 2)


def _label_costs(labels: np.ndarray) -> np.ndarray:
    """The negative log likelihood of each episode's group, which a mixture has to explain too."""
    return -np.log(np.bincount(labels)[labels] / len(labels))
