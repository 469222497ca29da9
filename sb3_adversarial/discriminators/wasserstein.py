"""Wasserstein adversarial imitation learning (Xiao et al., 2019), with the penalty of Gulrajani et al. (2017)."""

from typing import Any

import torch as th

from sb3_adversarial.discriminators.base import Discriminator, Objective
from sb3_adversarial.discriminators.inputs import Inputs
from sb3_adversarial.discriminators.regularizers import squared_gradients


class Wasserstein(Discriminator):
    """A critic whose slope is held to 1, so that minus its loss estimates the Wasserstein distance."""

    def __init__(self, *args: Any, gradient_penalty: float = 10.0, **kwargs: Any):
        super().__init__(*args, gradient_penalty=gradient_penalty, **kwargs)

    def objective(self, inputs: Inputs) -> Objective:
        output = self(self.preprocessor.extract(inputs))
        # The loss leaves the level free, so the accuracies are measured from midway between the two means.
        return self.penalized_loss(inputs, output - output.detach().mean())

    def loss(self, expert_output: th.Tensor, policy_output: th.Tensor) -> th.Tensor:
        return policy_output.mean() - expert_output.mean()

    def gradient_cost(self, inputs: Inputs, output: th.Tensor) -> th.Tensor:
        """``mean max(0, ‖∇‖ − 1)²``, at a random point between each expert row and a policy row."""
        shares = th.rand_like(output.chunk(2)[0])

        def between(both: th.Tensor) -> th.Tensor:
            expert, policy = both.detach().chunk(2)
            return th.lerp(expert, policy, shares.reshape(-1, *[1] * (both.ndim - 1)))

        mixed = inputs.map(between).differentiable()
        slopes = (squared_gradients(self(self.preprocessor.extract(mixed)), mixed) + 1e-12).sqrt()
        return (slopes - 1).clamp(min=0).square().mean()
