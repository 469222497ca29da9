"""Adversarial inverse reinforcement learning (Fu, Luo and Levine, 2018)."""

from collections.abc import Sequence
from typing import Any

import torch as th

from sb3_adversarial.core import options
from sb3_adversarial.discriminators.base import Discriminator
from sb3_adversarial.discriminators.inputs import Batch
from sb3_adversarial.discriminators.networks import layer_sizes


class AIRL(Discriminator):
    """The logit is ``f − log π(a|s)``, with ``f = g(inputs) + γ h(s′) − h(s)`` and h = 0 after a termination.

    :param reward: The policy's reward: "logit" (f − log π), "f" or "g". By default "g" if the inputs are
        states only, else "logit"; but "f" for off-policy learners, which add their own entropy bonus.
    :param potential_net_arch: Hidden layer sizes of h. ``net_arch`` gives those of g.
    :param shaping_gamma: The γ in f. By default the learner's, as in the paper; its authors' code uses 1.
    """

    needs_log_prob = True
    is_shaped = True

    def __init__(
        self,
        *args: Any,
        reward: str | None = None,
        potential_net_arch: Sequence[int] = (64, 64),
        shaping_gamma: float | None = None,
        **kwargs: Any,
    ):
        super().__init__(*args, **kwargs)
        self.reward_form = reward if reward is not None else "logit" if "action" in self.inputs else "g"
        options.require_known("AIRL reward", [self.reward_form], ("logit", "f", "g"))
        self.shaping_gamma = options.number(
            "shaping_gamma", self.gamma if shaping_gamma is None else shaping_gamma, 0, 1
        )
        self.potential = self.make_network(self.obs_encoder.size, layer_sizes("potential_net_arch", potential_net_arch))

    def forward(self, batch: Batch) -> th.Tensor:
        return self.shaped_reward(batch) - batch.columns("log_prob")[0]

    def exported_reward(self, batch: Batch) -> th.Tensor:
        """g"""
        return self.network(self.joined_inputs(batch))

    def shaped_reward(self, batch: Batch) -> th.Tensor:
        """f"""
        potential, next_potential = self.potential(th.cat(batch.columns("obs", "next_obs"))).chunk(2)
        return self.exported_reward(batch) + self.shaping_gamma * (1 - batch.terminated) * next_potential - potential

    def policy_reward(self, batch: Batch) -> th.Tensor:
        if self.reward_form == "logit":
            return self(batch)
        return self.shaped_reward(batch) if self.reward_form == "f" else self.exported_reward(batch)

    @property
    def pays_log_prob(self) -> bool:
        return self.reward_form == "logit"

    @classmethod
    def default_kwargs(cls, given: dict[str, Any], has_actions: bool, off_policy: bool) -> dict[str, Any]:
        return {"reward": "f"} if off_policy and "action" in (given.get("inputs") or ["action"]) else {}
