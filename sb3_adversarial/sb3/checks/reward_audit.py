"""Verifies that the rewards which a policy update reads are the learned ones."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch as th


@contextmanager
def rollout_audit(model: Any, replaced: np.ndarray, learned: tuple[np.ndarray, np.ndarray]) -> Iterator[None]:
    """:param replaced: The rewards that SB3 had stored.
    :param learned: The rewards and advantages that took their place.
    """
    buffer = model.rollout_buffer
    found = (buffer.rewards, buffer.advantages)
    if not all(np.array_equal(a.ravel(), b.ravel(), equal_nan=True) for a, b in zip(found, learned, strict=True)):
        cause = "Between TrainDiscriminatorCallback and the policy update, a later callback or the algorithm itself"
        if np.array_equal(buffer.rewards, replaced, equal_nan=True) and not np.array_equal(replaced, learned[0]):
            raise ValueError(f"{cause} put the environment's rewards back. List TrainDiscriminatorCallback last.")
        warnings.warn(
            f"{cause} changed the rollout's rewards or advantages. Unless that is meant, as for an exploration bonus, "
            "list TrainDiscriminatorCallback last.",
            stacklevel=2,
        )
    yield


class ReplayAudit:
    """An off-policy model may learn only in the ``train()`` calls that we know of, and only from ``sample()``."""

    def __init__(self, model: Any):
        self._model = model
        self._n_updates = model._n_updates
        self._has_sampled = False
        self._first_weights: list[th.Tensor] | None = None

    def between_updates(self) -> None:
        if self._model._n_updates != self._n_updates:
            raise ValueError(
                "Something besides learn() calls the model's train(), and those updates learn from the environment's "
                "reward. Remove that call, and raise the model's gradient_steps instead."
            )

    def before_update(self) -> None:
        if not self._has_sampled and self._first_weights is None:
            self._first_weights = [weight.detach().clone() for weight in self._model.policy.parameters()]

    def after_update(self, has_sampled: bool) -> None:
        self._n_updates = self._model._n_updates
        self._has_sampled |= has_sampled
        if self._has_sampled:
            self._first_weights = None
        elif not all(map(th.equal, self._first_weights or (), self._model.policy.parameters())):
            raise ValueError(
                "The policy has changed, but train() has drawn no batch from model.replay_buffer.sample(), which is "
                "where the learned rewards are. Sample there, and train no copy of the model or of its buffer."
            )
