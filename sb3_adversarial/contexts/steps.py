"""Steps of any kind as two short vectors: the state, and what was done in it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch as th

from sb3_adversarial.core.observations import Obs, concatenate, leaves, row_shapes
from sb3_adversarial.core.transitions import Transitions
from sb3_adversarial.data.demonstrations import Demonstrations

ReaderData = dict[str, Any]
#: Wider values are reduced to this many principal components.
_WIDEST = 64
_IMAGE_SIDE = 12
_MOST_CATEGORIES = 256
#: Standardised values are clipped to this.
_FARTHEST = 8.0


class Steps(NamedTuple):
    """``moves`` are the actions or, where there are none, the changes of state."""

    states: np.ndarray
    moves: np.ndarray


def each_episode(demonstrations: Demonstrations, chosen: Sequence[int] | None = None) -> Iterator[Transitions]:
    for index in range(demonstrations.n_episodes) if chosen is None else chosen:
        if not len(steps := demonstrations.select(index).transitions()):
            raise ValueError(f"Episode {index} has no whole transition to tell its context by. Select the others.")
        yield steps


def thinned(steps: Transitions, most: int) -> Transitions:
    """Keeps every early step and ever fewer later ones: behaviours meet, and can be compared, mostly at the start."""
    place = np.linspace(0, 1, min(most, len(steps)))
    return steps.take(np.round(np.arange(len(place)) + (len(steps) - len(place)) * place**3).astype(int))


@dataclass
class Columns:
    """Standardises values, and reduces wide ones to their principal components.

    :param categories: For each part, the (column, value) pairs of its whole numbers that get a one-hot column.
    """

    categories: dict[str, np.ndarray]
    mean: np.ndarray
    scale: np.ndarray
    components: np.ndarray | None = None

    @classmethod
    def fit(cls, values: Obs) -> "Columns":
        categories = {key: _categories(part) for key, part in sorted(leaves(values).items())}
        numbers, one_hots = _numbers_and_one_hots(values, categories)
        spread = numbers.std(0)
        # One-hot columns stay as they are: standardising would blow the rare ones up.
        scale = np.append(np.where(spread > 1e-6 * np.abs(numbers.mean(0)), spread, 1), np.ones(one_hots.shape[1]))
        columns = cls(categories, np.append(numbers.mean(0), one_hots.mean(0)), scale)
        if len(scale) > _WIDEST:
            scaled = columns(values)
            variances, directions = np.linalg.eigh(scaled.T @ scaled / len(scaled))
            columns.components = directions[:, -_WIDEST:] / np.sqrt(variances[-_WIDEST:].mean() + 1e-12)
        return columns

    def __call__(self, values: Obs) -> np.ndarray:
        joined = np.hstack(_numbers_and_one_hots(values, self.categories))
        scaled = np.clip((joined - self.mean) / self.scale, -_FARTHEST, _FARTHEST)
        return scaled if self.components is None else scaled @ self.components


def _categories(part: np.ndarray) -> np.ndarray:
    if part.dtype.kind not in "iu" or part[0].size > _WIDEST:
        return np.zeros((0, 2), int)
    columns = part.reshape(len(part), -1).T
    pairs = [(index, int(value)) for index, column in enumerate(columns) for value in np.unique(column)]
    return np.array(pairs if len(pairs) <= _MOST_CATEGORIES else [], int).reshape(-1, 2)


def _numbers_and_one_hots(values: Obs, categories: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    numbers = []
    one_hots = []
    for key, pairs in categories.items():
        part = leaves(values)[key]
        numbers.append(_shrunk(part).reshape(len(part), -1).astype(float))
        one_hots.append(numbers[-1][:, pairs[:, 0]] == pairs[:, 1])
    return np.hstack(numbers), np.hstack(one_hots)


def _shrunk(part: np.ndarray) -> np.ndarray:
    if part.ndim not in (3, 4) or part[0].size <= 4 * _IMAGE_SIDE**2:
        return part
    size = [min(side, _IMAGE_SIDE) for side in part.shape[1:]]
    pool = th.nn.functional.adaptive_avg_pool2d if part.ndim == 3 else th.nn.functional.adaptive_avg_pool3d
    return np.stack([pool(th.tensor(row[None], dtype=th.float32), size)[0].numpy() for row in part])  # type: ignore[arg-type]


@dataclass
class StepReader:
    """:param shapes: Of an observation, and of an action if actions are read."""

    states: Columns
    moves: Columns
    shapes: list[object]

    @classmethod
    def fit(cls, episodes: Sequence[Transitions]) -> "StepReader":
        def column(name: str) -> Obs:
            return concatenate([getattr(steps, name) for steps in episodes])

        obs = column("obs")
        states = Columns.fit(obs)
        moves = states(column("next_obs")) - states(obs) if episodes[0].actions is None else column("actions")
        return cls(states, Columns.fit(moves), _shapes(episodes[0]))

    def __call__(self, steps: Transitions) -> Steps:
        reads_actions = len(self.shapes) == 2
        if reads_actions and steps.actions is None:
            raise ValueError(
                "This encoder reads actions, and these demonstrations have none. Infer the contexts from "
                "Demonstrations.load(..., actions=False) to get one that reads observations alone."
            )
        if (found := _shapes(steps)[: len(self.shapes)]) != self.shapes:
            raise ValueError(
                f"This encoder reads observations{' and actions' * reads_actions} of shape {self.shapes}, not {found}. "
                "Give it steps of the same environment, recorded without a ContextWrapper."
            )
        if (moves := steps.actions if reads_actions else steps.next_obs) is None:
            raise ValueError("This encoder reads next observations, and these steps have none.")
        states = self.states(steps.obs)
        return Steps(states, self.moves(moves if reads_actions else self.states(moves) - states))

    def to_data(self) -> ReaderData:
        return {"states": vars(self.states), "moves": vars(self.moves), "shapes": self.shapes}

    @classmethod
    def from_data(cls, data: ReaderData) -> "StepReader":
        return cls(Columns(**data["states"]), Columns(**data["moves"]), data["shapes"])


def _shapes(steps: Transitions) -> list[object]:
    """As JSON holds them. A single number may come with or without an axis of its own."""
    shapes = [row_shapes(values) for values in (steps.obs, steps.actions) if values is not None]
    return [{k: list(v or [1]) for k, v in s.items()} if isinstance(s, dict) else list(s or [1]) for s in shapes]
