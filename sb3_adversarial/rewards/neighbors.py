"""The distance from a state to the nearest of the expert's."""

import math

import numpy as np
import torch as th

from sb3_adversarial.core.observations import Obs
from sb3_adversarial.core.state_features import StateFeatures

#: Longer demonstrations are thinned to this many states, so that a search does not grow with them.
MOST_STATES = 4096
_MOST_REMEMBERED = 2**20
_ROWS_PER_SEARCH = 1024


class NearestNeighbors:
    """The root mean square, over ``features``, of the gap to the nearest of ``states``."""

    def __init__(self, states: Obs, features: StateFeatures):
        self._features = features
        self._states = th.from_numpy(features(states))
        self._half_norms = self._states.square().sum(dim=1) / 2
        self._width = self._states.shape[1]
        # Off-policy learners replay each state hundreds of times, so distances are remembered by a hash of the state.
        self._hash = np.random.default_rng(0).integers(2**63, size=self._width, dtype=np.uint64) * 2 + 1
        self._remembered: dict[int, float] = {}

    def __call__(self, obs: Obs) -> np.ndarray:
        points = self._features(obs)
        keys = np.einsum("ij,j->i", points.view(np.uint32), self._hash)
        distances = np.array([self._remembered.get(key, -1.0) for key in keys.tolist()])
        if len(self._remembered) > _MOST_REMEMBERED:
            self._remembered.clear()
        new = np.flatnonzero(distances < 0)
        for start in range(0, len(new), _ROWS_PER_SEARCH):
            rows = new[start : start + _ROWS_PER_SEARCH]
            distances[rows] = self._search(th.from_numpy(points[rows]))
        self._remembered.update(zip(keys[new].tolist(), distances[new].tolist(), strict=True))
        return distances

    def _search(self, points: th.Tensor) -> np.ndarray:
        # ‖x − y‖² = ‖x‖² + 2 (‖y‖² / 2 − x·y). That finds the neighbour, and its gap is then computed exactly.
        nearest = th.addmm(self._half_norms, points, self._states.T, alpha=-1).numpy().argmin(axis=1)
        gaps = (points - self._states[nearest]).numpy()
        return np.linalg.norm(gaps, axis=1) / math.sqrt(max(self._width, 1))
