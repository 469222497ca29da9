"""One round of discriminator training, and the rewards that follow from it."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch as th

from sb3_adversarial.core.observations import map_obs, take
from sb3_adversarial.core.transitions import Transitions
from sb3_adversarial.discriminators import regularizers
from sb3_adversarial.discriminators.base import INPUTS, Batch, Discriminator
from sb3_adversarial.discriminators.networks import RunningStandardizer

# Stands in for a termination rate of zero, whose logarithm would be infinite.
_RAREST_TERMINATION = 1e-6
_SMALLEST_REWARD_SCALE = 0.01


@contextmanager
def own_torch_random(rng: np.random.Generator, device: th.device) -> Iterator[None]:
    """Seed torch from ``rng`` for a while, and leave the model's random stream where it was."""
    seed = int(rng.integers(2**62))
    on_cuda = device.type == "cuda"
    with th.random.fork_rng(devices=[device] if on_cuda else []):
        th.default_generator.manual_seed(seed)
        if on_cuda:
            with th.cuda.device(device):
                th.cuda.manual_seed(seed)
        yield


def absorbing_logit(typical_step: float, expert_rate: float, policy_rate: float) -> float:
    """The logit of the policy's typical step, plus the log ratio of the termination rates.

    The ratio alone is right once the sides are alike. Until then every step scores far below zero, and ending the
    episode would be the policy's best move whenever the expert sometimes ends one too.
    """
    return typical_step + math.log((expert_rate + _RAREST_TERMINATION) / (policy_rate + _RAREST_TERMINATION))


def termination_reward(absorbing_reward: float, gamma: float) -> float:
    """``γ r + γ² r + … = γ r / (1 − γ)``: all that the absorbing state will pay, as one sum at the last step."""
    return gamma / (1 - gamma) * absorbing_reward


def _rows(batch: Batch, rows: slice) -> Batch:
    return Batch(*(take(column, rows) for column in batch))


def _joined(first: Batch, second: Batch) -> Batch:
    return Batch(*(map_obs(lambda a, b: th.cat([a, b]), *columns) for columns in zip(first, second, strict=True)))


class DiscriminatorTrainer:
    """Owns what changes as a discriminator trains: its weights, its optimiser and the scale of its rewards.

    Transitions given to it have been through the discriminator's selector.
    """

    def __init__(self, discriminator: Discriminator, device: th.device):
        self.discriminator = discriminator.to(device).eval()
        self.device = device
        self.optimizer = th.optim.AdamW(
            discriminator.parameters(), weight_decay=discriminator.weight_decay, fused=_has_fused_adam(device)
        )
        self.reward_statistics = RunningStandardizer(())

    @property
    def reward_scale(self) -> float:
        return max(math.sqrt(self.reward_statistics.variance), _SMALLEST_REWARD_SCALE)

    def train(
        self,
        expert: Transitions,
        policy: Transitions,
        steps: int,
        learning_rate: float,
        termination_rates: tuple[float, float] = (0, 0),
    ) -> dict[str, float]:
        """Take ``steps`` gradient steps, each on its own slice of both sides, and return the round's metrics.

        :param termination_rates: The share of the expert's steps that terminate, and of the policy's.
        """
        discriminator, size = self.discriminator, len(expert) // steps
        last_good = {name: tensor.clone() for name, tensor in discriminator.state_dict().items()}
        for side in (expert, policy):
            discriminator._update_statistics(side)
        sides = discriminator._prepare(expert), discriminator._prepare(policy)
        self.optimizer.param_groups[0]["lr"] = learning_rate
        discriminator.train()
        try:
            results = []
            for start in range(0, steps * size, size):
                batch = _joined(*(_rows(side, slice(start, start + size)) for side in sides))
                results.append(self._step(batch, size))
        finally:
            discriminator.eval()
        with th.no_grad():
            losses, penalties, outputs = (th.stack(column) for column in zip(*results, strict=True))
            rewards = discriminator.policy_reward(discriminator._extract(batch)).cpu()
        metrics = {
            "loss": losses.mean().item(),
            "penalty": penalties.mean().item(),
            "expert_accuracy": (outputs[:, :size] > 0).float().mean().item(),
            "policy_accuracy": (outputs[:, size:] < 0).float().mean().item(),
            "expert_reward": rewards[:size].mean().item(),
            "policy_reward": rewards[size:].mean().item(),
            "policy_reward_std": rewards[size:].std(correction=0).item(),
        }
        if not all(map(math.isfinite, metrics.values())):
            discriminator.load_state_dict(last_good)
            self.optimizer.state.clear()
            raise FloatingPointError(
                f"The discriminator's loss ({metrics['loss']}) or reward is not finite. Training stopped before the "
                "policy saw it, and the discriminator is as it was a round ago. Check the environment for NaN or "
                "huge observations (VecCheckNan does), or lower learning_rate."
            )
        self.reward_statistics.update(rewards[size:])
        if any(termination_rates):  # Otherwise neither side gets to the absorbing state, and what was learned stands.
            typical_step = discriminator._typical_logit(outputs[-1, size:], rewards[size:])
            discriminator.absorbing_logit.fill_(absorbing_logit(typical_step, *termination_rates))
        return metrics

    @th.no_grad()
    def rewards(self, transitions: Transitions) -> np.ndarray:
        batch = self.discriminator._extract(self.discriminator._prepare(transitions))
        return self.discriminator.policy_reward(batch).cpu().numpy()

    def state(self) -> dict[str, Any]:
        moments = self.optimizer.state_dict()["state"]
        return {
            "weights": tensors_to_arrays(self.discriminator.state_dict()),
            "optimizer": {str(index): tensors_to_arrays(tensors) for index, tensors in moments.items()},
            "reward_statistics": tensors_to_arrays(self.reward_statistics.state_dict()),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.discriminator.load_state_dict(arrays_to_tensors(state["weights"]))
        moments = {int(index): arrays_to_tensors(arrays) for index, arrays in state["optimizer"].items()}
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": moments})
        self.reward_statistics.load_state_dict(arrays_to_tensors(state["reward_statistics"]))

    def _step(self, prepared: Batch, size: int) -> tuple[th.Tensor, th.Tensor, th.Tensor]:
        """One forward pass serves both sides and the penalty: the first ``size`` rows are the expert's."""
        discriminator = self.discriminator
        batch = discriminator._extract(prepared)
        inputs = [getattr(batch, name) for name in INPUTS if getattr(batch, name) is not None]
        if discriminator.gradient_penalty:
            inputs = [tensor.requires_grad_() for tensor in inputs]
        output = discriminator(batch)
        if output.shape != (2 * size,):
            raise ValueError(
                f"{type(discriminator).__name__}.forward must return shape (n,), not {tuple(output.shape)}."
            )
        loss = discriminator.loss(*output.split(size))
        penalty = th.zeros_like(loss)
        if discriminator.gradient_penalty:
            rows = slice(size if discriminator.penalizes_expert_only else None)
            penalty = discriminator.gradient_penalty * regularizers.gradient_penalty(output, inputs, rows)
        if discriminator.input_sparsity:
            penalty = penalty + discriminator.input_sparsity * regularizers.input_sparsity(discriminator.network[0])
        trained = [parameter for parameter in self.optimizer.param_groups[0]["params"] if parameter.requires_grad]
        for parameter in trained:  # zero_grad() would take a twentieth of the step.
            parameter.grad = None
        (loss + penalty).backward(inputs=trained)  # Not into the batch, which the penalty has made differentiable.
        self.optimizer.step()
        return loss.detach(), penalty.detach(), output.detach()


def _has_fused_adam(device: th.device) -> bool:
    return device.type == "cuda" or (device.type == "cpu" and th.__version__ >= "2.4")


def tensors_to_arrays(tensors: dict[str, th.Tensor]) -> dict[str, np.ndarray]:
    return {name: tensor.detach().cpu().numpy().copy() for name, tensor in tensors.items()}


def arrays_to_tensors(arrays: dict[str, np.ndarray]) -> dict[str, th.Tensor]:
    return {name: th.tensor(array) for name, array in arrays.items()}
