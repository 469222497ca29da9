"""What termination is worth. An episode that terminates stays for ever in one state, with a reward of its own."""

import math
from collections.abc import Callable

import torch as th
from torch import nn

# Stands in for a termination rate of zero, whose logarithm would be infinite.
_RAREST_TERMINATION = 1e-6


def termination_reward(absorbing_reward: th.Tensor, gamma: float) -> float:
    """``γ r + γ² r + … = γ r / (1 − γ)``: the absorbing state's whole return, as one sum at the last step."""
    return gamma / (1 - gamma) * float(absorbing_reward)


class AbsorbingState(nn.Module):
    """Its logit is that of the policy's typical step, plus the log ratio of the two termination rates.

    The ratio alone is right once the policy is the expert. Until then every step scores far below zero, and ending the
    episode would be the policy's best move whenever the expert sometimes ends one too.
    """

    logit: th.Tensor
    typical_logit: th.Tensor
    #: How far the policy's reward stands above that of the logit, and the exported reward above the policy's.
    reward_offset: th.Tensor
    export_offset: th.Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in ("logit", "typical_logit", "reward_offset", "export_offset"):
            self.register_buffer(name, th.zeros(()))

    def update(self, typical_logit: th.Tensor, expert_rate: float, policy_rate: float) -> None:
        """If neither expert nor policy terminates, the previous ratio is kept."""
        log_ratio = math.log((expert_rate + _RAREST_TERMINATION) / (policy_rate + _RAREST_TERMINATION))
        self.logit.copy_(typical_logit + (log_ratio if expert_rate or policy_rate else self.logit - self.typical_logit))
        self.typical_logit.copy_(typical_logit)

    def reward(self, reward_of_logit: Callable[[th.Tensor], th.Tensor]) -> th.Tensor:
        """The best reward on the way up from the typical logit to its own, or the worst on the way down.

        For a reward that rises with the logit, that is simply the reward of its logit.
        """
        shares = th.linspace(0, 1, 65, device=self.logit.device)
        rewards = reward_of_logit(th.lerp(self.typical_logit, self.logit, shares))
        return th.where(self.logit >= self.typical_logit, rewards.max(), rewards.min()) + self.reward_offset
