"""Lets the critic learn while the actor stands still."""

from typing import Any

from sb3_adversarial.sb3.actor import Actor
from sb3_adversarial.sb3.checks.support import require_torch_policy


class FrozenActor:
    """A copy of the actor, to put back after an update. That holds for any algorithm, whatever its loss."""

    def __init__(self, model: Any, actor: Actor):
        self._policy = policy = model.policy
        tensors = policy.state_dict()
        self._copies = {name: tensors[name].clone() for name in actor.own_names(tensors)}
        self._entropy_optimizer = getattr(model, "ent_coef_optimizer", None)
        self._log_ent_coef = None if self._entropy_optimizer is None else model.log_ent_coef.detach().clone()

    @staticmethod
    def require_supported(model: Any, actor: Actor) -> None:
        require_torch_policy(model, "warmup_steps", "Remove it, and use the model's learning_starts.")
        if not actor.has_critic:
            raise ValueError(
                f"warmup_steps trains the critic while the actor waits, but in {type(model).__name__} they are one "
                "network. Remove warmup_steps, and use the model's learning_starts."
            )

    def restore(self) -> None:
        # By name, because TRPO gives its parameters new storage.
        self._policy.load_state_dict(self._copies, strict=False)
        if self._entropy_optimizer is not None:  # SAC would keep tuning it towards an entropy that cannot change.
            self._entropy_optimizer.param_groups[0]["params"][0].data.copy_(self._log_ent_coef)
            self._entropy_optimizer.state.clear()
