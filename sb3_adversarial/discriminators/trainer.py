"""One round of gradient steps on a discriminator's objective."""

import math
from typing import TypedDict

import torch as th
from torch.nn.attention import SDPBackend, sdpa_kernel

from sb3_adversarial.core.errors import NotFiniteError
from sb3_adversarial.core.observations import map_obs
from sb3_adversarial.core.tensors import Arrays, has_fused_adam, moments_to_arrays, restore_moments, tensors_to_arrays
from sb3_adversarial.core.transitions import Transitions
from sb3_adversarial.discriminators.base import Discriminator
from sb3_adversarial.discriminators.inputs import Batch, Inputs

_SMALLEST_REWARD_SCALE = 0.01


class TrainerData(TypedDict):
    weights: Arrays
    optimizer: dict[str, Arrays]  # Adam's moments, by the parameter's position.
    reward_statistics: dict[str, float]  # "variance" and "count".


class DiscriminatorTrainer:
    """Owns the optimiser and the scale of the rewards. Transitions given to it have been selected."""

    def __init__(self, discriminator: Discriminator, device: th.device, saved: TrainerData | None = None):
        """:param saved: Another trainer's state. Its weights must be in ``discriminator`` already."""
        self.discriminator = discriminator.to(device).eval()
        self.device = device
        self.optimizer = th.optim.AdamW(
            discriminator.parameters(), weight_decay=discriminator.weight_decay, fused=has_fused_adam(device)
        )
        self._variance = 1.0
        self._count = 0.0
        if saved is not None:
            restore_moments(self.optimizer, saved["optimizer"])
            self._variance, self._count = (float(saved["reward_statistics"][key]) for key in ("variance", "count"))

    @property
    def reward_scale(self) -> float:
        """The spread of the policy's rewards within a round, pooled over rounds. Changes of the mean do not count."""
        return max(math.sqrt(self._variance), _SMALLEST_REWARD_SCALE)

    def train(
        self,
        expert: Transitions,
        policy: Transitions,
        steps: int,
        learning_rate: float,
        termination_rates: tuple[float, float] | None = None,
    ) -> dict[str, float]:
        """Take ``steps`` gradient steps, each on its own slice of both samples, and return the round's metrics.

        :param termination_rates: The share of the expert's steps that terminate, and of the policy's.
        """
        discriminator = self.discriminator
        size = len(expert) // steps
        preprocessor = discriminator.preprocessor
        last_good = {name: tensor.clone() for name, tensor in discriminator.state_dict().items()}
        preprocessor.update_statistics(expert, policy)
        halves = preprocessor.prepare(expert), preprocessor.prepare(policy)

        def rows_from(start: int) -> Inputs:
            return halves[0].map(lambda *both: th.cat([half[start : start + size] for half in both]), halves[1])

        self.optimizer.param_groups[0]["lr"] = learning_rate
        discriminator.train()
        try:
            with sdpa_kernel(SDPBackend.MATH):  # The other kernels of attention have no second derivative.
                results = [self._step(rows_from(step * size)) for step in range(steps)]
        finally:
            discriminator.eval()
        with th.no_grad():
            metrics = {name: th.stack([result[name] for result in results]).mean().item() for name in results[0]}
            last = preprocessor.extract(rows_from((steps - 1) * size))
            expert_rewards, policy_rewards = discriminator.policy_reward(last).cpu().chunk(2)
            if termination_rates is not None:
                policy_half = Batch(*(map_obs(lambda part: part[size:], column) for column in last))
                discriminator.fit_absorbing_state(policy_half, *termination_rates)
                metrics["absorbing_reward"] = discriminator.absorbing_reward().item()
        metrics |= {"expert_reward": expert_rewards.mean().item(), "policy_reward": policy_rewards.mean().item()}
        metrics["policy_reward_std"] = policy_rewards.std(correction=0).item()
        if not all(map(math.isfinite, metrics.values())):
            discriminator.load_state_dict(last_good)
            self.optimizer.state.clear()
            raise NotFiniteError(
                f"The discriminator's loss ({metrics.get('loss')}) or reward is not finite. Training stopped before "
                "the policy saw it, and the discriminator is as it was a round ago. Check the environment for NaN or "
                "huge observations (VecCheckNan does), or lower learning_rate."
            )
        self._count += size
        self._variance += size / self._count * (metrics["policy_reward_std"] ** 2 - self._variance)
        return metrics

    def to_data(self) -> TrainerData:
        return {
            "weights": tensors_to_arrays(self.discriminator.state_dict()),
            "optimizer": moments_to_arrays(self.optimizer),
            "reward_statistics": {"variance": self._variance, "count": self._count},
        }

    def _step(self, inputs: Inputs) -> dict[str, th.Tensor]:
        loss, metrics = self.discriminator.objective(inputs.differentiable())
        trained = [parameter for parameter in self.optimizer.param_groups[0]["params"] if parameter.requires_grad]
        for parameter in trained:  # zero_grad() would take a twentieth of the step.
            parameter.grad = None
        loss.backward(inputs=trained)
        self.optimizer.step()
        return {name: value.detach() for name, value in metrics.items()}
