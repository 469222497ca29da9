"""Groups episodes by the policy that they follow. Groupings are proposed freely, and kept only on evidence."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sb3_adversarial.contexts.evidence import Evidence, Pair, squared_distances
from sb3_adversarial.contexts.mixture import Cloner

MOST_CONTEXTS = 8
_REFITS = 3


class _Grouping(NamedTuple):
    labels: np.ndarray
    pairs: list[Pair]
    misfit: float

    @property
    def is_proven(self) -> bool:
        return all(pair.differs for pair in self.pairs)

    @property
    def rank(self) -> tuple[bool, bool, float]:
        return not self.is_proven, any(pair.may_be_the_start and not pair.differs for pair in self.pairs), self.misfit


def group(cloner: Cloner, count: int | None) -> np.ndarray:
    """Each episode's group, numbered from the largest down."""
    single = np.zeros(len(cloner.lengths), int)
    if count == 1:
        return single
    found = _groupings(cloner, MOST_CONTEXTS if count is None else max(count + 2, min(2 * count, MOST_CONTEXTS)))
    allowed = [each for each in found if (each.is_proven if count is None else each.labels.max() + 1 == count)]
    return min(allowed, key=lambda each: each.rank).labels if allowed else single


def _groupings(cloner: Cloner, most: int) -> Iterator[_Grouping]:
    """The proposals, and what becomes of them when episodes move to their likeliest policy, and like groups merge."""
    evidence = Evidence(cloner)
    seen = set()
    waiting = deque((labels, _REFITS) for points in _descriptions(cloner) for labels in _ward(points, most))
    while waiting:
        labels, refits = waiting.popleft()
        if labels.max() == 0 or labels.tobytes() in seen:
            continue
        seen.add(labels.tobytes())
        surprises, misfit = cloner.surprises(labels)
        pairs = evidence.pairs(labels, surprises)
        yield _Grouping(labels, list(pairs.values()), misfit)
        if not np.array_equal(moved := _by_size(surprises.argmin(1)), labels):
            waiting += [(moved, refits - 1)] if refits else []
        elif alike := [key for key, pair in pairs.items() if not pair.differs]:
            a, b = min(alike, key=lambda key: sum(surprises[labels == g, h].mean() for g, h in (key, key[::-1])))
            waiting.append((_by_size(np.where(labels == b, a, labels)), refits))


def _by_size(labels: np.ndarray) -> np.ndarray:
    _, first, inverse, counts = np.unique(labels, return_index=True, return_inverse=True, return_counts=True)
    return np.argsort(np.lexsort((first, -counts)))[inverse]


def _descriptions(cloner: Cloner) -> Iterator[np.ndarray]:
    """A vector an episode: where it goes, where it ends, and how it pulls at a policy that all episodes share."""
    yield cloner.episode_means(np.hstack([cloner.features, cloner.moves]))
    yield cloner.states[cloner.starts + cloner.lengths - 1]
    errors = np.split(cloner.shared_errors(), cloner.starts[1:])
    for inputs in (cloner.features, cloner.features[:, cloner.linear]):
        variances, directions = np.linalg.eigh(inputs.T @ inputs / len(inputs))
        white = np.split(inputs @ directions / np.sqrt(variances + 0.01 * variances.mean()), cloner.starts[1:])
        pulls = np.stack([(rows.T @ error).ravel() for rows, error in zip(white, errors, strict=True)])
        yield pulls / (np.linalg.norm(pulls, axis=1, keepdims=True) + 1e-12)


def _ward(points: np.ndarray, most: int) -> Iterator[np.ndarray]:
    """The groupings of ``most`` down to 2 groups, always merging the two that add the least variance."""
    costs = squared_distances(points, points)
    labels = np.arange(len(points))
    sizes = np.ones(len(points))
    np.fill_diagonal(costs, np.inf)
    for count in range(len(points), 1, -1):
        if count <= most:
            yield _by_size(labels)
        a, b = divmod(int(costs.argmin()), len(points))
        merged = (sizes[a] + sizes) * costs[a] + (sizes[b] + sizes) * costs[b] - sizes * costs[a, b]
        costs[a] = costs[:, a] = merged / (sizes[a] + sizes[b] + sizes)
        costs[b] = costs[:, b] = np.inf
        labels[labels == b] = a
        sizes[a] = sizes[a] + sizes[b]
