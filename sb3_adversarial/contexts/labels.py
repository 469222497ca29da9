"""Contexts as the vectors that an observation carries."""

from collections.abc import Sequence

import numpy as np

from sb3_adversarial.core.observations import Obs


class ContextCode:
    """Labels become one-hot vectors, in sorted order; vectors stay as they are.

    :param flat: Whether the vector is appended to the observation, and not given the key "context".
    """

    def __init__(self, contexts: np.ndarray, flat: bool):
        self.labels = np.unique(contexts).tolist() if contexts.ndim == 1 else None
        self.size = contexts.shape[1] if self.labels is None else len(self.labels)
        self.flat = flat
        #: The vectors that the wrapper now draws from.
        self.in_use = self(contexts)

    def __call__(self, contexts: Sequence[object] | np.ndarray) -> np.ndarray:
        contexts = np.asarray(contexts)
        if self.labels is None:
            if contexts.shape[1:] != (self.size,):
                raise ValueError(f"A context is a vector of {self.size} numbers here, not {contexts[0]!r}.")
            return contexts.astype(np.float32)
        if unknown := [label for label in contexts.tolist() if label not in self.labels]:
            raise ValueError(f"Unknown context {unknown[0]!r}. The ContextWrapper has: {self.labels}.")
        return np.eye(self.size, dtype=np.float32)[[self.labels.index(label) for label in contexts.tolist()]]

    @property
    def columns(self) -> dict[str, slice]:
        """Where ``join`` may put the vector, by the observation's key. A plain observation has the key ""."""
        return dict.fromkeys(("", "context"), slice(-self.size, None))

    def join(self, obs: Obs, vectors: np.ndarray) -> Obs:
        """A batch of observations, each with its vector."""
        if self.flat and not isinstance(obs, dict):
            return np.hstack([obs.reshape(len(obs), -1), vectors])
        return {**(obs if isinstance(obs, dict) else {"observation": obs}), "context": vectors}
