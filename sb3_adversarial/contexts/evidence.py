"""Whether two groups of episodes are different behaviours, or one policy that was started in different places."""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from sb3_adversarial.contexts.mixture import Cloner


class Pair(NamedTuple):
    """:param gap: Between the groups' preferences for each other's policy, in standard deviations.
    :param conflict: How differently they act in the states that both visit, in standard errors.
    :param apart: How much farther a step is from the other group than from its own, as a share of the states' variance.
    :param told_by_start: The balanced accuracy with which the first state tells the group.
    """

    gap: float
    conflict: float
    apart: float
    told_by_start: float

    @property
    def differs(self) -> bool:
        # Behaviours that fork conflict for a step or two only. There the evidence is that like starts lead apart.
        forks = self.gap > 7 and self.conflict > -0.5 and self.apart > 0.05 and not self.may_be_the_start
        return forks or (self.gap > 2 and self.conflict > 4)

    @property
    def may_be_the_start(self) -> bool:
        return self.told_by_start > 0.85


def squared_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.maximum((first**2).sum(1)[:, None] + (second**2).sum(1) - 2 * first @ second.T, 0)


class Evidence:
    """Holds, for each step and each other episode, how near that episode comes, and how differently it acts there."""

    def __init__(self, cloner: Cloner):
        states = cloner.states
        errors = cloner.shared_errors()
        self._owners = cloner.owners
        self._starts = states[cloner.starts]
        self._variance = states.var(0).sum() + 1e-9
        self._lengths = cloner.lengths
        self._distances, self._differences = np.empty((2, len(cloner.lengths), len(states)))
        for episode, (start, length) in enumerate(zip(cloner.starts, cloner.lengths, strict=True)):
            distances = squared_distances(states, states[start : start + length])
            self._distances[episode] = np.where(self._owners == episode, np.inf, distances.min(1).round(9))
            self._differences[episode] = ((errors - errors[start + distances.argmin(1)]) ** 2).mean(1)

    def pairs(self, labels: np.ndarray, surprises: np.ndarray) -> dict[tuple[int, int], Pair]:
        """:param surprises: ``(episodes, groups)``, under each group's policy."""
        steps = np.arange(len(self._owners))
        own = labels[self._owners]
        members = [np.flatnonzero(labels == group) for group in range(labels.max() + 1)]
        nearest = np.stack([each[self._distances[each].argmin(0)] for each in members])
        distances = self._distances[nearest, steps]
        differences = self._differences[nearest, steps]
        pairs = dict.fromkeys(combinations(range(len(members)), 2), Pair(0, 0, 0, 0))
        for a, b in pairs:
            if min(len(members[a]), len(members[b])) == 1:
                continue  # One odd episode is no evidence of a behaviour.
            rows = np.flatnonzero((own == a) | (own == b))
            ours = (own[rows], rows)
            theirs = (a + b - own[rows], rows)
            groups = (members[a], members[b])
            farther = distances[theirs] - distances[ours]
            met = farther <= 0
            apart = np.bincount(self._owners[rows], farther, len(labels)) / self._lengths
            pairs[a, b] = Pair(
                _gap(np.log(surprises[:, b] + 1e-3) - np.log(surprises[:, a] + 1e-3), *groups),
                _conflict(differences[theirs][met], differences[ours][met], self._owners[rows[met]], *groups),
                float(max(np.median(apart[group]) for group in groups) / self._variance),
                _told_by_start(self._starts, *groups),
            )
        return pairs


def _gap(values: np.ndarray, first: np.ndarray, second: np.ndarray) -> float:
    variance = (len(first) * values[first].var() + len(second) * values[second].var()) / (len(first) + len(second) - 2)
    return float((values[first].mean() - values[second].mean()) / np.sqrt(variance + 1e-6))


def _conflict(theirs: np.ndarray, ours: np.ndarray, owners: np.ndarray, *groups: np.ndarray) -> float:
    """Under one policy, the other group's action is no farther off than our own group's, where its state is nearer."""
    by_step = (theirs - ours).sum() / np.sqrt((4 * (theirs + 0.1) * (ours + 0.1)).sum() + 1e-9)
    # The steps of an episode are not independent, so the episodes have to agree too.
    sums = np.bincount(owners, theirs - ours, max(map(max, groups)) + 1)
    error = np.sqrt(sum(sums[group].var(ddof=1) / len(group) for group in groups) + 1e-9)
    return float(min(by_step, sum(sums[group].mean() for group in groups) / error))


def _told_by_start(starts: np.ndarray, first: np.ndarray, second: np.ndarray) -> float:
    """By the nearest other start or by ridge regression, whichever does better, leaving each episode out."""
    starts = starts[np.append(first, second)]
    sides = np.repeat([1.0, -1.0], [len(first), len(second)])
    starts = (starts - starts.mean(0)) / (starts.std(0) + 1e-6)
    distances = squared_distances(starts, starts) + np.diag(np.full(len(sides), np.inf))
    inverse = np.linalg.inv(starts @ starts.T + 1 + np.eye(len(sides)))
    votes = (distances <= distances.min(1, keepdims=True) + 1e-6) @ sides, sides - inverse @ sides / np.diag(inverse)
    return max(float((vote[sides > 0] > 0).mean() + (vote[sides < 0] < 0).mean()) / 2 for vote in votes)
