"""What the callbacks of one ``learn()`` share: one record of the model's steps, and one payment of their rewards."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sb3_adversarial.core.coordinates import Coordinates
from sb3_adversarial.core.transitions import Transitions, TransitionSource
from sb3_adversarial.learners.warmup import FrozenActor
from sb3_adversarial.training.negatives import Negatives, RolloutHistory


@dataclass(frozen=True)
class Needs:
    """What a callback asks of the model, so that it can be refused before the first step."""

    next_obs: bool
    terminal_obs: bool
    terminations: bool
    expert_batches: bool
    frozen_actor: bool


@dataclass(frozen=True)
class Payment:
    """One callback's contribution to the next policy update.

    :param learned: The weighted, learned rewards of some rows of a source.
    :param negatives: The callback's view of the policy's steps.
    :param expert_rows: Given a batch size, the expert transitions that should take part of it.
    """

    learned: Callable[[TransitionSource, Any], np.ndarray]
    env_weight: float
    negatives: Negatives
    freeze_actor: bool
    expert_rows: Callable[[int], Transitions | None]


class Generator(ABC):
    """The user's model, as the generator of the adversarial game."""

    off_policy: bool

    def __init__(self, model: Any):
        self.model = model
        self.coordinates = Coordinates(model.get_env())
        #: The callbacks by name, in the order of their hooks.
        self.callbacks: dict[str, Any] = {}
        #: The step of the last checkpoint in each folder.
        self.saved_at: dict[str, int] = {}
        self._payments: dict[str, Payment] = {}
        self._frozen_actor: FrozenActor | None = None

    def join(self, name: str, callback: Any, needs: Needs) -> None:
        if name in self.callbacks:
            raise ValueError(f"Two TrainDiscriminatorCallbacks are named {name!r}. Give each its own name=...")
        if needs.frozen_actor:
            FrozenActor.require_supported(self.model)
        self._accept(needs)
        self.callbacks[name] = callback

    @property
    def progress_remaining(self) -> float:
        # SB3 updates its own figure only after on_rollout_end.
        return max(1 - self.model.num_timesteps / max(self.model._total_timesteps, 1), 0.0)

    def pay(self, name: str, payment: Payment) -> None:
        """Once every callback has paid, their sum goes to the policy."""
        self._payments[name] = payment
        if len(self._payments) == len(self.callbacks):
            # Sorted, because a sum of floats depends on its order.
            payments = [self._payments.pop(name) for name in sorted(self.callbacks)]
            if any(payment.freeze_actor for payment in payments):
                self._frozen_actor = FrozenActor(self.model)
            self._deliver(payments)

    def after_update(self) -> None:
        """Take back whatever was lent to the model for one policy update. Safe to call at any time."""
        if self._frozen_actor is not None:
            self._frozen_actor.restore()
            self._frozen_actor = None

    @abstractmethod
    def start_rollout(self, previous: "Generator | None") -> None:
        """``previous`` is the generator of the last ``learn()``, if this is the first rollout since."""

    @abstractmethod
    def record_step(self, step: dict[str, Any]) -> None:
        """``step`` is SB3's ``locals``."""

    @abstractmethod
    def negatives(self, history: RolloutHistory, needs: Needs, train_freq: int, window: int | None) -> Negatives:
        """Call once at the end of each rollout."""

    @abstractmethod
    def _accept(self, needs: Needs) -> None: ...

    @abstractmethod
    def _deliver(self, payments: list[Payment]) -> None: ...


def total_reward(
    learned: list[np.ndarray], payments: list[Payment], env_rewards: Callable[[], np.ndarray]
) -> np.ndarray:
    total: Any = np.sum(learned, axis=0, dtype=np.float64)
    # Not even multiplied by zero: the environment's reward may be NaN.
    if env_weight := sum(payment.env_weight for payment in payments):
        total = total + env_weight * env_rewards().astype(np.float64)
    if not np.isfinite(total).all():
        raise FloatingPointError(
            "A reward is not finite, and training stopped before the policy saw it. Check the environment for NaN "
            "observations or rewards (VecCheckNan does), and any schedule that you gave."
        )
    return total
