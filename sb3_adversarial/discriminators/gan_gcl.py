"""Guided cost learning as a GAN (Finn, Christiano, Abbeel and Levine, 2016)."""

from typing import Any

import torch as th
from torch.nn import functional as F

from sb3_adversarial.core import options
from sb3_adversarial.discriminators.base import Discriminator
from sb3_adversarial.discriminators.inputs import Batch


class GANGCL(Discriminator):
    """Classifies trajectories, by the logit ``Σ f(inputs) − log π(a|s)`` over their steps. f's bias holds log Z.

    :param segment_length: The steps in each sum. By default the demonstrations' median episode, or ``batch_size`` if
        that is less. All sums are of one length, so that the length itself does not give the expert away.
    :param reward: The policy's reward: "logit" (f − log π) or "f". By default "f" if the inputs are states only or
        the learner is off-policy, else "logit".
    """

    needs_log_prob = True

    def __init__(self, *args: Any, segment_length: int | None = None, reward: str | None = None, **kwargs: Any):
        super().__init__(*args, **kwargs)
        self._given_length = None if segment_length is None else options.integer("segment_length", segment_length, 1)
        self.segment_length = self._given_length or 1
        self.reward_form = reward if reward is not None else "logit" if "action" in self.inputs else "f"
        options.require_known("GAN-GCL reward", [self.reward_form], ("logit", "f"))

    def choose_segment_length(self, suggested: int) -> int:
        self.segment_length = self._given_length or suggested
        return self.segment_length

    def forward(self, batch: Batch) -> th.Tensor:
        """Each step's term of the logit."""
        return self.exported_reward(batch) - batch.columns("log_prob")[0]

    def loss(self, expert_output: th.Tensor, policy_output: th.Tensor) -> th.Tensor:
        def logits(terms: th.Tensor) -> th.Tensor:
            return F.pad(terms, (0, -len(terms) % self.segment_length)).view(-1, self.segment_length).sum(dim=1)

        return super().loss(logits(expert_output), logits(policy_output))

    def exported_reward(self, batch: Batch) -> th.Tensor:
        """f"""
        return self.network(self.joined_inputs(batch))

    def policy_reward(self, batch: Batch) -> th.Tensor:
        return self(batch) if self.pays_log_prob else self.exported_reward(batch)

    @property
    def pays_log_prob(self) -> bool:
        return self.reward_form == "logit"

    @classmethod
    def default_kwargs(cls, given: dict[str, Any], has_actions: bool, off_policy: bool) -> dict[str, Any]:
        return {"reward": "f"} if off_policy else {}
