"""Keeps a good clone and lets go of a poor one. The evidence is how well the discriminator tells it from the expert."""

from collections.abc import Callable

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_adversarial.adversarial.settings import Settings
from sb3_adversarial.adversarial.state import Adversary
from sb3_adversarial.cloning.loss import CloningLoss
from sb3_adversarial.core import options
from sb3_adversarial.data.expert import ExpertData
from sb3_adversarial.sb3.learners.base import Learner

_SMOOTHING = 0.3
#: The accuracies between which the cloning term falls to a tenth, and the actor comes up to speed.
_ACCURACIES = (0.55, 0.75)
_DISCRETE_ACCURACIES = (0.6, 0.75)


class WarmStart:
    def __init__(self, settings: Settings, adversary: Adversary, expert: ExpertData, learner: Learner):
        self._settings = settings
        self._adversary = adversary
        self._learner = learner
        clones = settings.cloning_weight != 0
        self._cloning = CloningLoss(learner.model, expert, learner.coordinates) if clones else None

    def weigh_evidence(self, metrics: dict[str, float]) -> dict[str, float]:
        """Takes a round's metrics, and returns its own."""
        accuracy = (metrics.get("expert_accuracy", 1) + metrics.get("policy_accuracy", 1)) / 2
        earlier = self._adversary.accuracy
        self._adversary.accuracy = accuracy if earlier is None else earlier + _SMOOTHING * (accuracy - earlier)
        own = {"cloning_weight": self._cloning and self._cloning_weight, "actor_speed": self.actor_speed}
        return {name: value for name, value in own.items() if isinstance(value, float)}

    @property
    def actor_loss(self) -> Callable[[], th.Tensor] | None:
        cloning = self._cloning
        rng = self._adversary.rng
        if cloning is None or not (weight := self._cloning_weight):
            return None
        return lambda: weight * cloning.term(cloning.draw(rng, cloning.batch_size))

    @property
    def actor_speed(self) -> float | None:
        """Near the expert the reward is mostly noise, and a policy would wander as far as its learning rate lets it."""
        if not self._settings.protect_clone:
            return None
        if isinstance(self._learner.model.action_space, spaces.Box):
            return self._by_accuracy(_ACCURACIES, (0.1, 1))
        # A discrete clone is sure of the demonstrations' actions, so the cloning term has no gradient to hold it by.
        return self._by_accuracy(_DISCRETE_ACCURACIES, (0, 1))

    @property
    def _cloning_weight(self) -> float:
        scheduled = options.schedule_value(self._settings.cloning_weight, self._learner.progress_remaining)
        return scheduled * 0.1 ** self._by_accuracy(_ACCURACIES, (0, 1))

    def _by_accuracy(self, accuracies: tuple[float, float], values: tuple[float, float]) -> float:
        return float(np.interp(self._adversary.accuracy or 0, accuracies, values))
