"""Groups episodes by the policy that they follow. It proposes many groupings, and keeps the best proven one."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from sb3_adversarial.contexts.evidence import SplitTest, looks_clustered, squared_distances
from sb3_adversarial.contexts.mixture import Cloner

MOST_CONTEXTS = 8
_REFITS = 3


class _Grouping(NamedTuple):
    """:param surprises: ``(episodes, groups)``, under each group's policy."""

    labels: np.ndarray
    surprises: np.ndarray
    misfit: float


def group(cloner: Cloner, count: int | None) -> np.ndarray:
    """Each episode's group, numbered from the largest down."""
    single = np.zeros(len(cloner.lengths), int)
    if count == 1:
        return single
    test = SplitTest(cloner)
    most = MOST_CONTEXTS if count is None else max(count + 2, min(2 * count, MOST_CONTEXTS))
    proposals = [labels for points in _descriptions(cloner) for labels in _ward(points, most)]
    # Rough policies pick at most one grouping of each count, and only those are worth the full fit.
    finalists: dict[int, np.ndarray] = {}
    for each in _refined(proposals, cloner):
        if each.labels.max() + 1 == count or looks_clustered(each.labels, each.surprises):
            finalists.setdefault(each.labels.max(), each.labels)
    found = _refined(finalists.values(), cloner, test)
    found = [each for each in found if count in (None, each.labels.max() + 1)]
    for each in found:
        if not test.alike_pairs(each.labels, each.surprises):
            return each.labels
    return found[0].labels if count and found else single


def _refined(proposals: Iterable[np.ndarray], cloner: Cloner, test: SplitTest | None = None) -> list[_Grouping]:
    """The proposals, and what they become as episodes move to their likeliest policy. The best fit comes first.

    :param test: With it, groups that are alike merge. Without it, the policies are rough.
    """
    found: dict[bytes, _Grouping] = {}
    waiting = deque((labels, _REFITS) for labels in proposals)
    while waiting:
        labels, refits = waiting.popleft()
        if labels.max() == 0 or labels.tobytes() in found:
            continue
        errors = cloner.held_out_errors(labels) if test else cloner.rough_errors(labels)
        surprises = cloner.surprises(labels, errors)
        found[labels.tobytes()] = _Grouping(labels, surprises, cloner.misfit(labels, errors))
        if not np.array_equal(moved := _by_size(surprises.argmin(1)), labels):
            waiting += [(moved, refits - 1)] if refits else []
        elif test and labels.max() > 1 and (alike := test.alike_pairs(labels, surprises)):
            a, b = min(alike, key=lambda key: sum(surprises[labels == g, h].mean() for g, h in (key, key[::-1])))
            waiting.append((_by_size(np.where(labels == b, a, labels)), refits))
    return sorted(found.values(), key=lambda each: each.misfit)


def _by_size(labels: np.ndarray) -> np.ndarray:
    _, first, inverse, counts = np.unique(labels, return_index=True, return_inverse=True, return_counts=True)
    return np.argsort(np.lexsort((first, -counts)))[inverse]


def _descriptions(cloner: Cloner) -> Iterator[np.ndarray]:
    """Vectors for each episode: its mean step, its last state, and its gradient in a policy fitted to all."""
    yield cloner.episode_means(np.hstack([cloner.features, cloner.moves]))
    yield cloner.states[cloner.starts + cloner.lengths - 1]
    errors = np.split(cloner.shared_errors(), cloner.starts[1:])
    for inputs in (cloner.features, cloner.features[:, cloner.linear]):
        variances, directions = np.linalg.eigh(inputs.T @ inputs / len(inputs))
        white = np.split(inputs @ directions / np.sqrt(variances + 0.01 * variances.mean()), cloner.starts[1:])
        gradients = np.stack([(rows.T @ error).ravel() for rows, error in zip(white, errors, strict=True)])
        yield gradients / (np.linalg.norm(gradients, axis=1, keepdims=True) + 1e-12)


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
