"""What a round needs from a learner, whichever kind it is."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch as th

from sb3_adversarial.core.coordinates import Coordinates
from sb3_adversarial.core.errors import NotFiniteError
from sb3_adversarial.core.transitions import Transitions
from sb3_adversarial.sb3.action_noise import takes_action_noise
from sb3_adversarial.sb3.actor import Actor
from sb3_adversarial.sb3.checks.step_audit import ExpertEnds, StepAudit
from sb3_adversarial.sb3.checks.support import require_counting_from_zero
from sb3_adversarial.sb3.hooks.frozen_actor import FrozenActor
from sb3_adversarial.sb3.hooks.optimizer_steps import StepHooks
from sb3_adversarial.sb3.hooks.update import remove_update_hook
from sb3_adversarial.sb3.learners.replay import ReplayReader


@dataclass(frozen=True)
class Needs:
    """What a callback requires of the model. It is checked before the first step.

    :param next_obs: Steps are recorded with their next observations. At an episode's end, the one before may stand in.
    :param time_out_obs: It may not at a time-out.
    :param terminal_obs: Nor at a termination.
    """

    next_obs: bool
    time_out_obs: bool
    terminal_obs: bool
    terminations: bool
    expert_batches: bool
    action_noise: bool
    frozen_actor: bool
    expert_ends: ExpertEnds


class Rollout(NamedTuple):
    """``episode_starts`` is ``(n_steps, n_envs)``, and ``steps`` are flattened in that order."""

    steps: Transitions
    episode_starts: np.ndarray


@dataclass(frozen=True)
class UpdateTerm:
    """One callback's part in the next policy update. Its learned rewards are weighted already.

    :param rollout_rewards: On-policy: those of the newest rollout.
    :param batch_rewards: Off-policy: those of a replay batch.
    :param expert_rows: Given a batch size, the expert transitions that should take part of it.
    :param actor_losses: Weighted losses to add to the actor's at each gradient step.
    :param actor_speed: The share of each gradient step that the actor takes, if that is limited.
    :param action_unit: The scale of each continuous action, where the demonstrations tell it.
    """

    rollout_rewards: np.ndarray
    batch_rewards: Callable[[Transitions], np.ndarray]
    env_weight: float
    freeze_actor: bool
    expert_rows: Callable[[int], Transitions | None]
    actor_losses: list[Callable[[], th.Tensor]]
    actor_speed: float | None
    action_unit: th.Tensor | None


class Learner(ABC):
    """The user's model, for the length of one ``learn()``."""

    off_policy: bool
    #: Set by the first ``accept``.
    audit: StepAudit
    _reader: ReplayReader | None = None

    def __init__(self, model: Any):
        require_counting_from_zero(model.observation_space, model.action_space)
        remove_update_hook(model)  # An interrupted learn() may have left its hook behind.
        self.model = model
        self.actor = Actor(model.policy)
        self.coordinates = Coordinates(self.model.get_env())
        self._needs_next_obs = False
        self._frozen_actor: FrozenActor | None = None
        self._step_hooks: StepHooks | None = None

    @property
    def progress_remaining(self) -> float:
        # SB3 updates its own figure only after on_rollout_end.
        return max(1 - self.model.num_timesteps / max(self.model._total_timesteps, 1), 0.0)

    @property
    def n_updates(self) -> int:
        """It is saved with the model, and no ``learn()`` resets it."""
        return int(self.model._n_updates)

    @property
    def will_update(self) -> bool:
        """Whether a policy update follows this rollout."""
        return True

    def accept(self, needs: Needs) -> None:
        """Prepare to meet ``needs``, or refuse them."""
        if needs.action_noise and not takes_action_noise(self.model):
            raise ValueError(
                f"action_noise is for off-policy models such as TD3 and SAC, and {type(self.model).__name__} adds no "
                "such noise to its actions. Remove it."
            )
        if needs.frozen_actor:
            FrozenActor.require_supported(self.model, self.actor)
        self._needs_next_obs |= needs.next_obs
        if not hasattr(self, "audit"):
            self.audit = StepAudit(self.model, self.coordinates, needs.expert_ends, self._reader)
        self.audit.needs_next_obs |= needs.next_obs
        self.audit.needs_time_out_obs |= needs.time_out_obs
        self.audit.needs_terminal_obs |= needs.terminal_obs
        self.audit.needs_terminations |= needs.terminations

    def start_rollout(self, previous: "Learner | None") -> None:
        """``previous`` is the learner of the last ``learn()``, if this is the first rollout since."""
        if previous is not None:
            self.audit.go_on_from(previous.audit)
        self.after_update()

    def record_step(self, step: dict[str, Any]) -> None:
        """``step`` is SB3's ``locals``."""
        self.audit.check_step(step)

    @abstractmethod
    def take_rollout(self) -> Rollout | ReplayReader:
        """The policy's new steps, or the buffer that has them."""

    def relabel(self, terms: list[UpdateTerm]) -> None:
        """Make the next policy update learn from the sum of ``terms``."""
        if any(term.freeze_actor for term in terms):
            self._frozen_actor = FrozenActor(self.model, self.actor)
        speed = min((term.actor_speed for term in terms if term.actor_speed is not None), default=None)
        losses = [loss for term in terms for loss in term.actor_losses if speed != 0 and not self._frozen_actor]
        if self.will_update and (losses or speed is not None):
            unit = next((term.action_unit for term in terms if term.action_unit is not None), None)
            self._step_hooks = StepHooks(self.model, self.actor, losses, speed, unit)

    def after_update(self) -> None:
        """Undo whatever was attached to the model for one policy update. Safe to call at any time."""
        if self._step_hooks is not None:
            self._step_hooks.remove()
            self._step_hooks = None
        if self._frozen_actor is not None:
            self._frozen_actor.restore()
            self._frozen_actor = None
        remove_update_hook(self.model)


def total_reward(
    learned: list[np.ndarray], terms: list[UpdateTerm], env_rewards: Callable[[], np.ndarray]
) -> np.ndarray:
    total: Any = np.sum(learned, axis=0, dtype=np.float64)
    # Not even multiplied by zero: the environment's reward may be NaN.
    if env_weight := sum(term.env_weight for term in terms):
        total = total + env_weight * env_rewards().astype(np.float64)
    if not np.isfinite(total).all():
        raise NotFiniteError(
            "A reward is not finite, and training stopped before the policy saw it. Check the environment for NaN "
            "observations or rewards (VecCheckNan does), and any schedule that you gave."
        )
    return total
