"""Forward-KL adversarial inverse reinforcement learning (Ghasemipour, Zemel and Gu, 2019)."""

from typing import Any

import torch as th

from sb3_adversarial.core import options
from sb3_adversarial.discriminators.base import Discriminator

_LOGIT_LIMIT = 10.0


class FAIRL(Discriminator):
    """GAIL's classifier with the reward ``−h exp(h)``, whose mean under the policy is −KL(expert ‖ policy).

    That reward peaks at h = −1, and beyond it repels the policy from the very steps that it should take more often.
    So h is lowered first, and clipped at the peak. Lowering it only rescales and shifts the same objective, because
    the policy's mean of exp(h) is 1.

    :param logit_shift: What is subtracted from h. The paper has 0.
    :param max_logit: Where h is then clipped. The paper has 10.
    """

    def __init__(
        self,
        *args: Any,
        logit_shift: float = 2.0,
        max_logit: float = -1.0,
        gradient_penalty: float = 0.1,
        **kwargs: Any,
    ):
        super().__init__(*args, gradient_penalty=gradient_penalty, **kwargs)
        self.logit_shift = options.number("logit_shift", logit_shift)
        self.max_logit = options.number("max_logit", max_logit, -_LOGIT_LIMIT, _LOGIT_LIMIT)

    def reward(self, output: th.Tensor) -> th.Tensor:
        logit = (output - self.logit_shift).clamp(-_LOGIT_LIMIT, self.max_logit)
        return -logit * logit.exp()
