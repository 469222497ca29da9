"""Lets the critic learn while the actor stands still."""

from collections.abc import Iterable
from typing import Any

from sb3_adversarial.sb3.checks.support import require_torch_policy

_ON_POLICY_CRITIC = ("value_net.", "mlp_extractor.value_net.", "lstm_critic.", "critic.")


def actor_names(policy: Any, names: Iterable[str]) -> list[str]:
    """Those of the policy's tensors that its actions depend on."""
    plain_names = {name: name.replace("_orig_mod.", "") for name in names}  # th.compile adds that.
    if hasattr(policy, "actor"):
        return [name for name, plain in plain_names.items() if plain.startswith("actor")]
    shared = getattr(policy, "share_features_extractor", True)
    critic = _ON_POLICY_CRITIC if shared else (*_ON_POLICY_CRITIC, "vf_features_extractor.")
    return [name for name, plain in plain_names.items() if not plain.startswith(critic)]


class FrozenActor:
    """A copy of the actor, to put back after an update. That holds for any algorithm, whatever its loss."""

    def __init__(self, model: Any):
        self._policy = policy = model.policy
        tensors = policy.state_dict()
        self._copies = {name: tensors[name].clone() for name in actor_names(policy, tensors)}
        self._entropy_optimizer = getattr(model, "ent_coef_optimizer", None)
        self._log_ent_coef = None if self._entropy_optimizer is None else model.log_ent_coef.detach().clone()

    @staticmethod
    def require_supported(model: Any) -> None:
        require_torch_policy(model, "warmup_steps", "Remove it, and use the model's learning_starts.")
        if not hasattr(model.policy, "actor") and not hasattr(model.policy, "value_net"):
            raise ValueError(
                f"warmup_steps trains the critic while the actor waits, but in {type(model).__name__} they are one "
                "network. Remove warmup_steps, and use the model's learning_starts."
            )

    def restore(self) -> None:
        # By name, because TRPO gives its parameters new storage.
        self._policy.load_state_dict(self._copies, strict=False)
        if self._entropy_optimizer is not None:  # It chases an entropy that a held actor cannot reach.
            self._entropy_optimizer.param_groups[0]["params"][0].data.copy_(self._log_ent_coef)
            self._entropy_optimizer.state.clear()
