"""Fits a reward under which the expert beats every policy of a run, and a policy beats its noisier self."""

import copy
from collections.abc import Callable, Sequence

import numpy as np
import torch as th
from torch import nn
from torch.nn import functional as F

from sb3_adversarial.core.observations import Obs, concatenate, n_rows, passes, take
from sb3_adversarial.core.quick_fit import QuickFit
from sb3_adversarial.core.samples import Sample
from sb3_adversarial.core.tensors import has_fused_adam
from sb3_adversarial.rewards.fitted import ACTION_WEIGHT, MARGIN, FittedNetwork, Peak

#: Policies are compared by the mean reward of this many steps, in which the phase of a gait averages out.
_GROUP = 8
_PAIRS = 64
_LEAST_STEPS = 200
_MOST_STEPS = 1500
_SPARSITY = 0.01
_PLAIN_SPARSITY = 0.005
_RELATION_COST = 2.0
#: A peak without relations that gains this much on a guess, in nats a pair, will do.
_FAIR_GAIN = 0.15
_MANY_INPUTS = 32
_TARGET_QUANTILES = (0.05, 0.95)
#: A trained policy whose v is below this is not asked for advice.
_TRUSTED = 0.7
#: The least share of ``ACTION_WEIGHT`` that the guide gets.
_LEAST_SAY = 0.2
#: In logits of the ranking.
_CLEAR_LEAD = 1.5


def fit(
    network: FittedNetwork,
    expert: Sample,
    noisy: Sequence[Sample],
    past: Sequence[Sample],
    expert_terminates: bool,
    random_actions: np.ndarray,
) -> None:
    """Draws from torch's random stream. The samples have passed the network's selector.

    :param noisy: The trained policy with more and more of its actions replaced by random ones; first with none.
    :param past: The policies of the run.
    :param expert_terminates: Whether most of the expert's episodes end by termination.
    """
    samples = [expert, *noisy, *past]
    steps = min(max(count := n_rows(expert.obs), min(4 * count, _LEAST_STEPS)), _MOST_STEPS)
    if not _has_weights(network.obs_encoder):
        network.obs_encoder.update_statistics(*(sample.obs for sample in samples))
    elif network.guide is not None:
        _fit_guide(network, [expert], random_actions, steps // 2, with_extractor=True)
    encoded = [_encode(network, sample.obs) for sample in samples]
    pooled = th.cat(encoded)
    network.state_mean.copy_(pooled.mean(dim=0))
    network.state_spread.copy_(pooled.std(dim=0, correction=0).clamp(min=1e-3 * pooled.std().item() + 1e-9))
    states = [network.states(part) for part in encoded]
    _fit_value(network, states, len(noisy), min(steps, 600))
    is_trusted = bool(noisy) and network.value(states[1]).mean().item() > _TRUSTED
    if network.guide is not None:
        _fit_guide(network, [expert, *noisy] if is_trusted else [expert], random_actions, steps, with_extractor=False)
        # A policy that a little noise throws off does not know the way back, and its guide would mislead a beginner.
        network.action_scale.mul_(network.value(states[2]).mean().detach().clamp(_LEAST_SAY, 1) if noisy else 0.5)
    _fit_endings(network, samples, states, expert_terminates, noisy[1:] or past)


def _fit_value(network: FittedNetwork, states: list[th.Tensor], n_noisy: int, steps: int) -> None:
    """``states`` are the expert's, then the noisy policies', then the past ones'."""
    ranking = _Ranking(states, n_noisy)
    related = network.peak
    related.target.data.copy_(states[0].median(dim=0).values)
    unfitted = copy.deepcopy(related)
    _fit_peak(related, ranking, states[0], _SPARSITY, steps)
    # In a relation one input can make up for another, which a new policy exploits. So it has to earn its place.
    plain = related.without_relations()
    _fit_peak(plain, ranking, states[0], _PLAIN_SPARSITY, steps // 2)
    network.peak = plain if ranking.gain(plain) > min(_FAIR_GAIN, ranking.gain(related)) else related
    if network.peak is related and (size := states[0].shape[1]) < _MANY_INPUTS:
        # With few inputs to choose from, a full lasso only loses the weaker relations, such as a goal's second axis.
        network.peak = related = unfitted
        _fit_peak(related, ranking, states[0], _SPARSITY * size / _MANY_INPUTS, steps)
    if max(ranking.lead(plain), ranking.lead(related)) < _CLEAR_LEAD:
        network.has_relief.fill_(True)
        _descend(network.relief, lambda: ranking.loss(network.height), steps // 2)
    with th.no_grad():
        network.value_scale.fill_(1 / max(ranking.lead(network.height), _CLEAR_LEAD))
        network.value_offset.copy_(1 - network.value_scale * network.height(states[0]).mean())


def _fit_peak(peak: Peak, ranking: "_Ranking", expert: th.Tensor, sparsity: float, steps: int) -> None:
    low, high = expert.quantile(expert.new_tensor(_TARGET_QUANTILES), dim=0)
    optimizer = th.optim.Adam(peak.parameters(), fused=has_fused_adam(low.device))
    for step in range(steps):
        cost = peak.weights.abs().sum() + _RELATION_COST * peak.relations.norm(dim=1).sum()
        optimizer.zero_grad()
        (ranking.loss(peak) + sparsity * cost).backward()
        optimizer.param_groups[0]["lr"] = 0.05 * (1 - step / steps)
        optimizer.step()
        peak.target.data.clamp_(low, high)


class _Ranking:
    """Pairs of a better and a worse policy. Three in four are from noisy play, whose order is surer than the run's."""

    def __init__(self, states: list[th.Tensor], n_noisy: int):
        self._states = states
        self._pooled = th.cat(states)
        device = states[0].device
        self._sizes = th.tensor([len(part) for part in states], device=device)
        self._firsts = self._sizes.cumsum(0) - self._sizes
        ranked = [(better, worse) for worse in range(2, n_noisy + 1) for better in range(worse)]
        beaten = [(0, worse) for worse in range(n_noisy + 1, len(states))]
        self._pairs = th.tensor(ranked + beaten, device=device)
        self._odds = th.tensor([3 / len(ranked) for _ in ranked] + [1 / len(beaten) for _ in beaten], device=device)

    def loss(self, height: Callable[[th.Tensor], th.Tensor]) -> th.Tensor:
        """Bradley and Terry's, on the mean height of a few steps of each."""
        chosen = self._pairs[th.multinomial(self._odds, _PAIRS, replacement=True)][..., None]
        rows = self._firsts[chosen] + (th.rand(_PAIRS, 2, _GROUP, device=chosen.device) * self._sizes[chosen]).long()
        better, worse = height(self._pooled[rows.flatten()]).reshape(rows.shape).mean(dim=2).unbind(1)
        return F.softplus(worse - better).mean()

    @th.no_grad()
    def gain(self, height: Callable[[th.Tensor], th.Tensor]) -> float:
        """How far its loss is below a guess's."""
        return float(np.log(2) - np.mean([self.loss(height).item() for _ in range(30)]))

    @th.no_grad()
    def lead(self, height: Callable[[th.Tensor], th.Tensor]) -> float:
        """How far the expert stands above the worst policy."""
        expert, *others = (height(part).mean().item() for part in self._states)
        return expert - min(others)


def _fit_guide(
    network: FittedNetwork, samples: Sequence[Sample], random_actions: np.ndarray, steps: int, with_extractor: bool
) -> None:
    """Half of each batch is the expert's, and half the policy's, which shows the way back after a slip."""
    guide, encoder = network.guide, network.action_encoder
    assert guide is not None
    obs = concatenate([each.obs for each in samples])
    advice = concatenate([each.advice for each in samples])
    encoder.update_statistics(encoder.clip(advice), random_actions)
    targets, random = (encoder(encoder.clip(actions)).flatten(1) for actions in (advice, random_actions))
    network.action_bounds.copy_(th.stack(th.cat([targets, random]).aminmax(dim=0)))
    states = None if with_extractor else network.states(_encode(network, obs))
    half = 32 if with_extractor else 128
    n_expert = n_rows(samples[0].obs)

    def loss() -> th.Tensor:
        rows = th.cat([th.randint(n_expert, (half,)), th.randint(n_expert % len(targets), len(targets), (half,))])
        encode = network.obs_encoder
        inputs = encode(encode.prepare(take(obs, rows.numpy()))) if states is None else states[rows]
        return F.smooth_l1_loss(guide(inputs).reshape(len(rows), -1), targets[rows], beta=0.5)

    _descend(nn.ModuleList([network.obs_encoder, guide]), loss, steps)
    if states is not None:
        with th.no_grad():
            gap = network.action_gap(states[th.randint(len(states), (len(random),))], random).mean()
            network.action_scale.copy_(ACTION_WEIGHT / gap.clamp(min=1e-3))


def _fit_endings(
    network: FittedNetwork,
    samples: Sequence[Sample],
    states: Sequence[th.Tensor],
    expert_terminates: bool,
    worse: Sequence[Sample],
) -> None:
    """An ending is worse than any policy's step, unless it is like those of an expert who means to end."""
    with th.no_grad():
        worst = network.value(th.cat(list(states[1:]))).quantile(0.02).item()
    network.failure_reward.fill_(min(worst, 0) - MARGIN)
    network.success_reward.copy_(network.failure_reward)
    network.can_fail.fill_(bool(max(each.termination_rate for each in worse) > samples[0].termination_rate))
    if not expert_terminates or not n_rows(samples[0].endings):
        return
    network.can_succeed.fill_(1)
    if not network.can_fail:  # It hurries to end.
        network.success_reward.copy_(network.value(th.cat(list(states))).max().detach() + MARGIN)
    successes = network.states(_encode(network, samples[0].endings))
    failures = [_encode(network, each.endings) for each in worse[len(worse) // 2 :] if n_rows(each.endings)]
    # Where an episode could not end well, it does not: states from anywhere count as failures too.
    anywhere = th.cat(list(states))
    failed = network.states(th.cat(failures)) if failures else anywhere

    def loss() -> th.Tensor:
        good, bad, other = (network.ending(x[th.randint(len(x), (64,))]) for x in (successes, failed, anywhere))
        return 4 * F.softplus(-good).mean() + F.softplus(bad).mean() + F.softplus(other).mean()

    if network.success_reward > network.failure_reward and not failures:
        *_, weight, bias = network.ending.parameters()  # No policy has ended badly, so every ending is good.
        nn.init.zeros_(weight)
        nn.init.constant_(bias, 10)
    else:
        _descend(network.ending, loss, min(100, _MOST_STEPS))


def _descend(module: nn.Module, loss: Callable[[], th.Tensor], steps: int) -> None:
    loss().backward()
    optimizer = QuickFit(module, with_muon=True)
    for step in range(steps):
        optimizer.step(5e-3 * (1 - step / steps))
        loss().backward()
    module.zero_grad()


@th.no_grad()
def _encode(network: FittedNetwork, obs: Obs) -> th.Tensor:
    encoder = network.obs_encoder
    return th.cat([encoder(encoder.prepare(take(obs, rows))) for rows in passes(n_rows(obs), network.selector.space)])


def _has_weights(module: nn.Module) -> bool:
    return any(True for _ in module.parameters())
