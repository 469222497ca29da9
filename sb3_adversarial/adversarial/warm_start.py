"""Holds a good clone in place and frees a poor one, by how well the discriminator tells it from the expert."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_adversarial.adversarial.action_inference import infer_actions, is_cloned, next_fit_at
from sb3_adversarial.adversarial.negatives import Negatives
from sb3_adversarial.adversarial.sampler import TransitionSampler
from sb3_adversarial.adversarial.settings import Settings
from sb3_adversarial.adversarial.state import Adversary
from sb3_adversarial.cloning.behavior_cloning import clone_briefly
from sb3_adversarial.cloning.chunks import ChunkLoss
from sb3_adversarial.cloning.loss import CloningLoss
from sb3_adversarial.core import options
from sb3_adversarial.core.tensors import own_torch_random
from sb3_adversarial.sb3.chunked import ChunkedIQL
from sb3_adversarial.sb3.learners.base import Learner

_SMOOTHING = 0.3
_OFF_POLICY_TERM_ROWS = 64
#: The accuracies between which the cloning term falls to a tenth, and the actor comes up to speed.
_ACCURACIES = (0.55, 0.75)
_DISCRETE_ACCURACIES = (0.6, 0.75)


class WarmStart:
    def __init__(self, settings: Settings, adversary: Adversary, sampler: TransitionSampler, learner: Learner):
        self._settings = settings
        self._adversary = adversary
        self._sampler = sampler
        self._learner = learner
        self._cloning: CloningLoss | ChunkLoss | None = None
        if sampler.infers_actions:
            self._adopt_inferred_actions()
        elif settings.cloning_weight != 0 and isinstance(learner.model, ChunkedIQL):
            self._cloning = ChunkLoss(learner.model.policy, sampler.expert)
        elif settings.cloning_weight != 0:
            self._cloning = CloningLoss(learner.model, sampler.expert, learner.coordinates)

    def infer_actions_if_due(self, negatives: Negatives) -> None:
        """Call between a policy update and the next rollout, since it may clone."""
        adversary = self._adversary
        warmup_steps = self._settings.warmup_steps
        clones = is_cloned(adversary.inverse_fits, adversary.steps_seen, warmup_steps)
        is_used = clones or self._settings.cloning_weight != 0 or self._settings.expert_share != 0
        is_due = adversary.steps_seen >= next_fit_at(adversary.steps_at_last_inverse_fit) and len(negatives.steps)
        if not (self._sampler.infers_actions and is_used and is_due):
            return
        with own_torch_random(adversary.rng, self._learner.model.device), th.enable_grad():
            adversary.inferred_actions = infer_actions(self._sampler, negatives.steps, len(negatives.steps))
            self._adopt_inferred_actions()
            if clones and isinstance(self._cloning, CloningLoss):
                explores = is_cloned(adversary.inverse_fits + 1, next_fit_at(adversary.steps_seen), warmup_steps)
                clone_briefly(self._learner.model, self._cloning, adversary.rng, explores)
        adversary.inverse_fits += 1
        adversary.steps_at_last_inverse_fit = adversary.steps_seen

    def _adopt_inferred_actions(self) -> None:
        expert = self._sampler.expert
        actions = self._adversary.inferred_actions
        if actions is not None and len(actions) == expert.episodes.n_steps:
            expert.episodes = replace(expert.episodes, actions=actions)
            self._cloning = CloningLoss(
                self._learner.model, expert, self._learner.coordinates, self._sampler.expert_rows
            )

    def update(self, metrics: dict[str, float]) -> dict[str, float]:
        """Takes a round's metrics, and returns its own."""
        accuracy = (metrics.get("expert_accuracy", 1) + metrics.get("policy_accuracy", 1)) / 2
        earlier = self._adversary.accuracy
        self._adversary.accuracy = accuracy if earlier is None else earlier + _SMOOTHING * (accuracy - earlier)
        own = {} if self._settings.cloning_weight == 0 else {"cloning_weight": self._cloning_weight}
        return own if self.actor_speed is None else own | {"actor_speed": self.actor_speed}

    @property
    def action_unit(self) -> th.Tensor | None:
        return None if self._cloning is None else self._cloning.unit

    @property
    def actor_losses(self) -> list[Callable[[], th.Tensor]]:
        cloning = self._cloning
        rng = self._adversary.rng
        if cloning is None or not (weight := self._cloning_weight):
            return []
        size = _OFF_POLICY_TERM_ROWS if self._learner.off_policy else cloning.batch_size
        return [lambda: weight * cloning.term(cloning.draw(rng, size))]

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
