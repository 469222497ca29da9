"""The one type in which expert and policy steps reach a discriminator."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from sb3_adversarial.core.observations import Obs, Rows, take


@dataclass
class Transitions:
    """A row a step, as the environment sees it: raw observations, and clipped actions in its own units.

    :param actions: ``None`` for demonstrations without actions.
    :param next_obs: ``None`` where it is unknown or unused.
    :param terminated: Whether the step ended the task. False at a time-out.
    :param log_probs: log π(a|s) under the policy in training, for discriminators that use it.
    :param episode_steps: Each row's place in its episode, where ``Coordinates.to_policy`` needs it.
    """

    obs: Obs
    actions: np.ndarray | None
    next_obs: Obs | None
    terminated: np.ndarray
    rewards: np.ndarray | None = None
    action_masks: np.ndarray | None = None
    log_probs: np.ndarray | None = None
    episode_steps: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.terminated)

    def take(self, rows: Rows) -> "Transitions":
        return Transitions(**{name: take(column, rows) for name, column in vars(self).items()})


class TransitionSource(Protocol):
    """Steps in the order in which they happened, gathered on demand."""

    def take(self, rows: np.ndarray) -> Transitions: ...
