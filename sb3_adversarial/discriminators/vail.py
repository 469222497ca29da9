"""Variational adversarial imitation learning (Peng et al., 2019)."""

from typing import Any

import torch as th

from sb3_adversarial.core import options
from sb3_adversarial.discriminators.base import Objective
from sb3_adversarial.discriminators.gail import GAIL
from sb3_adversarial.discriminators.inputs import Batch, Inputs


class VAIL(GAIL):
    """GAIL through a Gaussian bottleneck. It trains on samples from it, and rewards come from its mean.

    The loss gains ``β (KL − target_kl)``, with KL the mean divergence from N(0, I). β ≥ 0 follows by dual ascent.

    :param bottleneck_size: The bottleneck's dimensions.
    :param target_kl: How much a transition may tell the classifier, in nats.
    :param beta_learning_rate: The step of the dual ascent.
    """

    beta: th.Tensor

    def __init__(
        self,
        *args: Any,
        bottleneck_size: int = 16,
        target_kl: float = 0.5,
        beta_learning_rate: float = 1e-3,
        gradient_penalty: float = 0.0,
        **kwargs: Any,
    ):
        super().__init__(*args, gradient_penalty=gradient_penalty, **kwargs)
        size = options.integer("bottleneck_size", bottleneck_size, 1)
        self.target_kl = options.number("target_kl", target_kl, 0)
        self.beta_learning_rate = options.number("beta_learning_rate", beta_learning_rate, 0)
        self.network = self.make_network(self.n_inputs, self.net_arch, 2 * size)
        self.head = self.make_network(size, [])
        self.register_buffer("beta", th.zeros(()))

    def forward(self, batch: Batch) -> th.Tensor:
        return self.head(self._bottleneck(batch)[0])

    def objective(self, inputs: Inputs) -> Objective:
        mean, log_std = self._bottleneck(self.preprocessor.extract(inputs))
        loss, metrics = self.penalized_loss(inputs, self.head(mean + log_std.exp() * th.randn_like(mean)))
        kl = ((mean.square() + (2 * log_std).exp() - 1) / 2 - log_std).sum(dim=1).mean()
        beta = self.beta
        self.beta = (self.beta + self.beta_learning_rate * (kl.detach() - self.target_kl)).clamp(min=0)
        return loss + beta * (kl - self.target_kl), metrics | {"kl": kl, "beta": beta}

    def _bottleneck(self, batch: Batch) -> tuple[th.Tensor, th.Tensor]:
        mean, log_std = self.network(self.joined_inputs(batch)).chunk(2, dim=1)
        return mean, log_std.clamp(-10, 2)
