"""Fits a ``FittedNetwork``: the value of states, the action penalty and the reward of terminating."""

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
from sb3_adversarial.rewards.fitting.ranking import Ranking

# Gradient steps: one for each of the expert's rows, within these limits.
_LEAST_STEPS = 200
_MOST_STEPS = 1500
# Lasso weights of a peak with cross terms, of one without, and of cross terms relative to single inputs.
_LASSO = 0.01
_DIAGONAL_LASSO = 0.005
_CROSS_TERM_COST = 2.0
#: Below this many inputs, the lasso is weakened in proportion.
_MANY_INPUTS = 32
#: A peak without cross terms is kept if its ranking loss is this far below chance, in nats.
_SUFFICIENT_GAIN = 0.15
#: The peak's target stays within these quantiles of the expert's states.
_TARGET_QUANTILES = (0.05, 0.95)
#: If the expert leads the worst policy by fewer logits than this, the residual network is added.
_SUFFICIENT_LEAD = 1.5
#: The trained policy's actions are targets for the action model only if its mean v is above this.
_GOOD_POLICY_VALUE = 0.7
#: Minimum weight of the action penalty, as a share of ``ACTION_WEIGHT``.
_MIN_ACTION_SHARE = 0.2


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
    n_expert = n_rows(expert.obs)
    steps = min(max(n_expert, min(4 * n_expert, _LEAST_STEPS)), _MOST_STEPS)
    encoder = network.preprocessor.obs_encoder
    if not encoder.is_trainable:
        encoder.update_statistics(*(sample.obs for sample in samples))
    elif network.action_model is not None:
        _fit_action_model(network, [expert], random_actions, steps // 2, trains_extractor=True)
    encoded = [_encode(network, sample.obs) for sample in samples]
    pooled = th.cat(encoded)
    network.state_mean.copy_(pooled.mean(dim=0))
    network.state_spread.copy_(pooled.std(dim=0, correction=0).clamp(min=1e-3 * pooled.std().item() + 1e-9))
    states = [network.standardized(part) for part in encoded]
    _fit_value(network, states, len(noisy), min(steps, 600))
    if network.action_model is not None:
        is_good = bool(noisy) and network.value(states[1]).mean().item() > _GOOD_POLICY_VALUE
        teachers = [expert, *noisy] if is_good else [expert]
        _fit_action_model(network, teachers, random_actions, steps, trains_extractor=False)
        # A policy that fails under a little noise cannot recover from mistakes, so its actions count for less.
        share = network.value(states[2]).mean().detach().clamp(_MIN_ACTION_SHARE, 1) if noisy else 0.5
        network.action_scale.mul_(share)
    _fit_termination(network, expert, noisy[1:] or past, states, expert_terminates)


def _fit_value(network: FittedNetwork, states: list[th.Tensor], n_noisy: int, steps: int) -> None:
    """``states`` are as ``Ranking`` takes them."""
    ranking = Ranking(states, n_noisy)
    expert = states[0]
    full = network.peak
    full.target.data.copy_(expert.median(dim=0).values)
    unfitted = copy.deepcopy(full)
    _fit_peak(full, ranking, expert, _LASSO, steps)
    # Keep cross terms only if the ranking needs them: they let a new policy offset one input with another.
    diagonal = full.diagonal()
    _fit_peak(diagonal, ranking, expert, _DIAGONAL_LASSO, steps // 2)
    if ranking.gain(diagonal) > min(_SUFFICIENT_GAIN, ranking.gain(full)):
        network.peak = diagonal
    elif (size := expert.shape[1]) < _MANY_INPUTS:
        # With few inputs, the full lasso would drop weak cross terms that matter, such as a goal's second axis.
        network.peak = full = unfitted
        _fit_peak(full, ranking, expert, _LASSO * size / _MANY_INPUTS, steps)
    if max(ranking.lead(diagonal), ranking.lead(full)) < _SUFFICIENT_LEAD:
        network.has_residual.fill_(True)
        _minimize(network.residual, lambda: ranking.loss(network.score), steps // 2)
    with th.no_grad():
        network.value_scale.fill_(1 / max(ranking.lead(network.score), _SUFFICIENT_LEAD))
        network.value_offset.copy_(1 - network.value_scale * network.score(expert).mean())


def _fit_peak(peak: Peak, ranking: Ranking, expert: th.Tensor, lasso: float, steps: int) -> None:
    low, high = expert.quantile(expert.new_tensor(_TARGET_QUANTILES), dim=0)
    optimizer = th.optim.Adam(peak.parameters(), fused=has_fused_adam(low.device))
    for step in range(steps):
        cost = peak.weights.abs().sum() + _CROSS_TERM_COST * peak.cross_terms.norm(dim=1).sum()
        optimizer.zero_grad()
        (ranking.loss(peak) + lasso * cost).backward()
        optimizer.param_groups[0]["lr"] = 0.05 * (1 - step / steps)
        optimizer.step()
        peak.target.data.clamp_(low, high)


def _fit_action_model(
    network: FittedNetwork, samples: Sequence[Sample], random_actions: np.ndarray, steps: int, trains_extractor: bool
) -> None:
    """Half of each batch is the expert's, ``samples[0]``. The others show how to recover from mistakes."""
    action_model = network.action_model
    assert action_model is not None
    obs_encoder = network.preprocessor.obs_encoder
    action_encoder = network.preprocessor.action_encoder
    obs = concatenate([each.obs for each in samples])
    actions = action_encoder.clip(np.concatenate([np.asarray(each.actions) for each in samples]))
    action_encoder.update_statistics(actions, random_actions)
    targets = action_encoder(actions).flatten(1)
    random = action_encoder(action_encoder.clip(random_actions)).flatten(1)
    network.action_bounds.copy_(th.stack(th.cat([targets, random]).aminmax(dim=0)))
    states = None if trains_extractor else network.standardized(_encode(network, obs))
    half = 32 if trains_extractor else 128
    n_expert = n_rows(samples[0].obs)

    def loss() -> th.Tensor:
        rows = th.cat([th.randint(n_expert, (half,)), th.randint(n_expert % len(targets), len(targets), (half,))])
        inputs = obs_encoder.encode(take(obs, rows.numpy())) if states is None else states[rows]
        return F.smooth_l1_loss(action_model(inputs), targets[rows], beta=0.5)

    _minimize(nn.ModuleList([obs_encoder, action_model]), loss, steps)
    if states is not None:
        with th.no_grad():
            error = network.action_error(states[th.randint(len(states), (len(random),))], random).mean()
            network.action_scale.copy_(ACTION_WEIGHT / error.clamp(min=1e-3))


def _fit_termination(
    network: FittedNetwork, expert: Sample, worse: Sequence[Sample], states: list[th.Tensor], expert_terminates: bool
) -> None:
    """Terminating is worse than any policy's step, unless the expert mostly terminates, and in a similar state."""
    with th.no_grad():
        worst = network.value(th.cat(states[1:])).quantile(0.02).item()
    network.failure_reward.fill_(min(worst, 0) - MARGIN)
    network.success_reward.copy_(network.failure_reward)
    network.can_fail.fill_(bool(max(each.termination_rate for each in worse) > expert.termination_rate))
    if not expert_terminates or not n_rows(expert.endings):
        return
    network.can_succeed.fill_(1)
    visited = th.cat(states)
    if not network.can_fail:  # The expert finishes sooner than noisy play, so reward termination.
        network.success_reward.copy_(network.value(visited).max().detach() + MARGIN)
    successes = network.standardized(_encode(network, expert.endings))
    endings = [_encode(network, each.endings) for each in worse[len(worse) // 2 :] if n_rows(each.endings)]
    failures = network.standardized(th.cat(endings)) if endings else visited

    def loss() -> th.Tensor:
        # Ordinary states are negatives too, so that success is predicted only near the expert's last states.
        good, bad, other = (network.success_logit(x[th.randint(len(x), (64,))]) for x in (successes, failures, visited))
        return 4 * F.softplus(-good).mean() + F.softplus(bad).mean() + F.softplus(other).mean()

    if network.success_reward > network.failure_reward and not endings:
        *_, weight, bias = network.success_logit.parameters()  # No bad policy terminated, so any termination is good.
        nn.init.zeros_(weight)
        nn.init.constant_(bias, 10)
    else:
        _minimize(network.success_logit, loss, min(100, _MOST_STEPS))


def _minimize(module: nn.Module, loss: Callable[[], th.Tensor], steps: int) -> None:
    loss().backward()
    optimizer = QuickFit(module, with_muon=True)
    for step in range(steps):
        optimizer.step(5e-3 * (1 - step / steps))
        loss().backward()
    module.zero_grad()


@th.no_grad()
def _encode(network: FittedNetwork, obs: Obs) -> th.Tensor:
    slices = passes(n_rows(obs), network.preprocessor.selector.space)
    return th.cat([network.preprocessor.obs_encoder.encode(take(obs, rows)) for rows in slices])
