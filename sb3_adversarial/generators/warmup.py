"""Lets the critic learn while the actor stands still."""

from typing import Any

import torch as th

_ON_POLICY_CRITIC = ("value_net.", "mlp_extractor.value_net.", "lstm_critic.", "critic.")


class FrozenActor:
    """A copy of the actor, to put back after an update. That holds for any algorithm, whatever its loss."""

    def __init__(self, model: Any):
        policy = model.policy
        if hasattr(policy, "actor"):
            tensors = [tensor for name, tensor in policy.state_dict().items() if name.startswith("actor")]
        else:
            shared = getattr(policy, "share_features_extractor", True)
            critic = _ON_POLICY_CRITIC if shared else (*_ON_POLICY_CRITIC, "vf_features_extractor.")
            tensors = [tensor for name, tensor in policy.state_dict().items() if not name.startswith(critic)]
        self._copies = [(tensor, tensor.clone()) for tensor in tensors]

    @staticmethod
    def require_supported(model: Any) -> None:
        if not hasattr(model.policy, "actor") and not hasattr(model.policy, "value_net"):
            raise ValueError(
                f"warmup_steps trains the critic while the actor waits, but in {type(model).__name__} they are one "
                "network. Remove warmup_steps, and use the model's learning_starts."
            )

    @th.no_grad()
    def restore(self) -> None:
        for tensor, copy in self._copies:
            tensor.copy_(copy)
