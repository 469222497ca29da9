"""A Gaussian belief over a continuous context: the prior, times a factor for each transition (Rakelly et al., 2019)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch as th
from torch import nn

from sb3_adversarial.contexts.steps import Steps
from sb3_adversarial.core.tensors import denormals_flushed, has_fused_adam

_WIDTH = 64
_EPISODES_PER_BATCH = 32
_MOST_EVIDENCE = 32
_TARGETS = 16
_GRADIENT_STEPS = 1500


@dataclass(frozen=True, eq=False)
class Belief:
    """Independent Gaussians, one for each number of the context."""

    mean: np.ndarray
    std: np.ndarray

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        return rng.normal(self.mean, self.std).astype(np.float32)


def _mlp(inputs: int, outputs: int) -> nn.Sequential:
    hidden = nn.Linear(inputs, _WIDTH), nn.ReLU(), nn.Linear(_WIDTH, _WIDTH), nn.ReLU()
    return nn.Sequential(*hidden, nn.Linear(_WIDTH, outputs))


class Factors(nn.Module):
    """q(m | transitions) ∝ prior(m) Π N(m; μ(t), 1 / λ(t))"""

    def __init__(self, step_size: int, context_size: int):
        super().__init__()
        self.context_size = context_size
        self.network = _mlp(step_size, 2 * context_size)

    def forward(
        self, steps: th.Tensor, prior_mean: th.Tensor | float = 0.0, prior_precision: th.Tensor | float = 1.0
    ) -> tuple[th.Tensor, th.Tensor]:
        """From ``(..., transitions, step_size)``, the mean and the precision ``(..., context_size)``."""
        means, logits = self.network(steps).chunk(2, -1)
        precisions = nn.functional.softplus(logits) ** 2
        precision = prior_precision + precisions.sum(-2)
        return (prior_precision * prior_mean + (precisions * means).sum(-2)) / precision, precision

    def surprise(self, steps: th.Tensor, contexts: th.Tensor) -> th.Tensor:
        """−log q(m | transitions), averaged, and without its constant."""
        mean, precision = self(steps)
        return (precision * (contexts - mean) ** 2 - precision.log()).sum(-1).mean() / 2


class Pool:
    """Draws random transitions from random episodes."""

    def __init__(self, episodes: Sequence[Steps]):
        self._rows = th.tensor(np.vstack([np.hstack(episode) for episode in episodes]), dtype=th.float32)
        self._lengths = np.array([len(episode.states) for episode in episodes])
        self._starts = np.cumsum(self._lengths) - self._lengths

    def draw(self, rng: np.random.Generator, further: int = 0) -> tuple[np.ndarray, th.Tensor]:
        """The episodes' indices, and their rows. The count varies, so that the belief is right for any number."""
        episodes = rng.integers(len(self._lengths), size=_EPISODES_PER_BATCH)
        count = round(_MOST_EVIDENCE ** rng.random() ** 0.5) + further
        rows = self._starts[episodes, None] + rng.integers(self._lengths[episodes, None], size=(len(episodes), count))
        return episodes, self._rows[th.from_numpy(rows)]


def adam_stepper(parameters: Sequence[th.Tensor]) -> Callable[[th.Tensor, float], None]:
    """A function that takes one step of Adam on a loss, at a learning rate."""
    optimizer = th.optim.Adam(parameters, fused=has_fused_adam(th.device("cpu")))

    def step(loss: th.Tensor, learning_rate: float) -> None:
        optimizer.param_groups[0]["lr"] = learning_rate
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(parameters, 10.0, foreach=True)
        with denormals_flushed():
            optimizer.step()

    return step


def fit_factors(episodes: Sequence[Steps], context_size: int, rng: np.random.Generator) -> Factors:
    """A context, drawn from the belief that some steps give, has to let a cloned policy predict other steps' moves.

    That policy also sees the state, so the context gains nothing by encoding the state.
    """
    pool = Pool(episodes)
    sizes = [column.shape[1] for column in episodes[0]]
    factors = Factors(sum(sizes), context_size)
    policy = _mlp(sizes[0] + context_size, sizes[1])
    step = adam_stepper([*factors.parameters(), *policy.parameters()])
    for done in np.arange(_GRADIENT_STEPS) / _GRADIENT_STEPS:
        rows = pool.draw(rng, _TARGETS)[1]
        states, moves = rows[:, :_TARGETS].split(sizes, -1)
        mean, precision = factors(rows[:, _TARGETS:])
        contexts = mean + th.randn_like(mean) * precision.rsqrt()
        errors = policy(th.cat([states, contexts[:, None].expand(-1, _TARGETS, -1)], -1)) - moves
        # The negative log likelihood, at the noise that fits best.
        misfit = _TARGETS / 2 * ((errors**2).mean((0, 1)) + 1e-2).log().sum()
        divergence = (mean**2 + 1 / precision + precision.log() - 1).sum(1).mean() / 2
        # Early on, push the contexts' covariance to I. Otherwise one dimension encodes all, and the rest go unused.
        unevenness = ((mean.T.cov() - th.eye(context_size)) ** 2).sum()
        step(misfit + min(0.05 + 2 * done, 1) * divergence + max(10 - 30 * done, 0) * unevenness, 5e-3 * (1 - done))
    return factors
