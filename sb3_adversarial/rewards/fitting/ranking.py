"""The loss by which a fitted reward orders policies, after D-REX (Brown et al., 2019)."""

from collections.abc import Callable

import torch as th
from torch.nn import functional as F

Score = Callable[[th.Tensor], th.Tensor]
#: Policies are compared by the mean score of this many steps, in which the phase of a gait averages out.
_STEPS_PER_POLICY = 8
_PAIRS_PER_BATCH = 64


class Ranking:
    """Pairs of a better and a worse policy: the expert beats every other, and less noise beats more.

    :param states: The expert's, then those of ``n_noisy`` policies with rising noise, then the run's past policies'.
    """

    def __init__(self, states: list[th.Tensor], n_noisy: int):
        self._states = states
        self._pooled = th.cat(states)
        device = states[0].device
        self._sizes = th.tensor([len(part) for part in states], device=device)
        self._firsts = self._sizes.cumsum(0) - self._sizes
        noisy = [(better, worse) for worse in range(2, n_noisy + 1) for better in range(worse)]
        past = [(0, worse) for worse in range(n_noisy + 1, len(states))]
        self._pairs = th.tensor(noisy + past, device=device)
        # Three pairs in four are from noisy play, whose order is more certain.
        self._odds = th.tensor([3 / len(noisy) for _ in noisy] + [1 / len(past) for _ in past], device=device)

    def loss(self, score: Score) -> th.Tensor:
        """The Bradley-Terry loss of one random batch of pairs."""
        chosen = self._pairs[th.multinomial(self._odds, _PAIRS_PER_BATCH, replacement=True)][..., None]
        places = th.rand(_PAIRS_PER_BATCH, 2, _STEPS_PER_POLICY, device=chosen.device)
        rows = self._firsts[chosen] + (places * self._sizes[chosen]).long()
        better, worse = score(self._pooled[rows.flatten()]).reshape(rows.shape).mean(dim=2).unbind(1)
        return F.softplus(worse - better).mean()

    @th.no_grad()
    def lead(self, score: Score) -> float:
        """The expert's mean score less the worst policy's."""
        expert, *others = (score(part).mean().item() for part in self._states)
        return expert - min(others)
