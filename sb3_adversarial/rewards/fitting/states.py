"""Fits a ``TaskReward``'s value of states and of terminating."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch as th

from sb3_adversarial.core.goals import goal_slopes
from sb3_adversarial.core.observations import spread_rows
from sb3_adversarial.rewards.fitting.ranking import Ranking
from sb3_adversarial.rewards.task_reward import N_ENDINGS, N_STATES, Peak, TaskReward, distances

#: Keeps the peak wide. Under a sharp one, matching a few columns exactly is a local optimum that traps a new policy.
_RIDGE = 0.005
#: A peak under which the expert leads by fewer logits ranks poorly. It stays flat, and progress makes up for it.
_LEAST_LEAD = 1.5
_PROGRESS_WEIGHT = 5.0
#: Progress is averaged over this many of the kept states, because the expert may pass one state early and late.
_NEIGHBORS = 32
#: By this much a successful termination beats the best step, and a failure falls below the worst.
_MARGIN = 0.25
#: Stands in for bad endings where there are none.
_FAR_AWAY = 1e3


@dataclass
class Steps:
    """One policy's encoded observations, and those from which it terminated."""

    obs: th.Tensor
    endings: th.Tensor
    termination_rate: float


@dataclass
class ExpertSteps:
    """:param progress: For each row, from 0 at its episode's first step to 1 at the last."""

    obs: th.Tensor
    progress: th.Tensor
    terminated: th.Tensor
    episode_ids: th.Tensor
    #: Whether terminating is the expert's aim.
    means_to_end: bool
    termination_rate: float

    def select(self, rows: th.Tensor) -> "ExpertSteps":
        columns = {name: getattr(self, name)[rows] for name in ("obs", "progress", "terminated", "episode_ids")}
        return replace(self, **columns)

    def as_policy(self) -> Steps:
        return Steps(self.obs, self.obs[self.terminated], self.termination_rate)


@th.no_grad()
def fit_states(
    network: TaskReward, expert: ExpertSteps, noisy: Sequence[Steps], past: Sequence[Steps], gradient_steps: int
) -> None:
    """:param noisy: The trained policy with more and more of its actions replaced by random ones; first with none.
    :param past: The policies of the run.
    """
    encoded = [expert.obs, *(each.obs for each in (*noisy, *past))]
    _fit_coordinates(network, expert, th.cat(encoded))
    states = [network.states(part) for part in encoded]
    _fit_progress(network, states[0], expert.progress)
    ranking = Ranking(states, len(noisy))
    follows_goal = network.slopes.any(dim=0)
    if follows_goal.any():
        network.peak = _peak_at_goal(states[0], expert.progress, follows_goal)
    else:
        network.peak = _fitted_peak(ranking, states[0], gradient_steps)
    lead = ranking.lead(network.peak)
    network.peak_scale.fill_(1 / max(lead, _LEAST_LEAD))
    # In a gait, the progress term would reward a beginner for standing still at the start.
    network.progress_scale.fill_(_PROGRESS_WEIGHT * (1 if expert.means_to_end else max(1 - lead / _LEAST_LEAD, 0)))
    network.value_offset.zero_()
    values = [network.value(part) for part in states]
    means = th.stack([each.mean() for each in values])
    scale = 1 / (means[0] - means[1:].min()).clamp(min=0.25)
    network.peak_scale.mul_(scale)
    network.progress_scale.mul_(scale)
    network.value_offset.copy_(1 - scale * means[0])
    values = [scale * each + network.value_offset for each in values]
    network.failure_reward.copy_(th.cat(values[1:]).quantile(0.02).clamp(max=0) - _MARGIN)
    network.success_reward.copy_(network.failure_reward)
    if expert.means_to_end and expert.terminated.any():
        network.success_reward.copy_(th.cat(values).max() + _MARGIN)
        good = states[0][expert.terminated]
        network.good_endings.copy_(_kept(good, N_ENDINGS))
        bad = _unlike(good, network.states((noisy[-1] if noisy else past[0]).endings))
        network.bad_endings.copy_(_kept(bad, N_ENDINGS) if len(bad) else th.tensor(_FAR_AWAY))


@th.no_grad()
def mean_value(network: TaskReward, policy: Steps) -> float:
    """Of a step. A termination counts as the γ / (1 − γ) steps that its reward stands for."""
    value = network.value(network.states(policy.obs)).mean().item()
    if not len(policy.endings):
        return value
    steps_after = policy.termination_rate * network.gamma / (1 - network.gamma)
    return (value + steps_after * network.absorbing_rewards(policy.endings).mean().item()) / (1 + steps_after)


def _unlike(good: th.Tensor, endings: th.Tensor) -> th.Tensor:
    """The endings that are no lucky successes: twice as far from the good ones as those are from their mean."""
    radius = distances(good, good.mean(dim=0, keepdim=True)).median()
    return endings[distances(endings, good).amin(dim=1) > 2 * radius]


def _fit_coordinates(network: TaskReward, expert: ExpertSteps, pooled: th.Tensor) -> None:
    is_first, is_last = (expert.progress == end for end in (0, 1))
    is_whole = th.isin(expert.episode_ids, expert.episode_ids[is_first])
    is_whole &= th.isin(expert.episode_ids, expert.episode_ids[is_last])
    starts, endings = (expert.obs[rows & is_whole].cpu().numpy() for rows in (is_first, is_last))
    columns, slopes = goal_slopes(starts, endings, pooled.std(dim=0).cpu().numpy())
    network.goal_columns[: len(columns)] = th.as_tensor(columns)
    network.slopes.zero_()[: len(columns)] = th.as_tensor(slopes)
    pooled = network.relative(pooled)
    network.state_mean.copy_(pooled.mean(dim=0))
    network.state_spread.copy_(pooled.std(dim=0, correction=0).clamp(min=1e-3 * pooled.std().item() + 1e-9))


def _fit_progress(network: TaskReward, states: th.Tensor, progress: th.Tensor) -> None:
    states = _kept(states, N_STATES)
    neighbors = distances(states, states).topk(_NEIGHBORS, largest=False).indices
    averaged = _kept(progress, N_STATES)[neighbors].mean(dim=1)
    network.expert_states.copy_(states)
    network.progress.copy_(averaged / averaged.max().clamp(min=1e-6))


def _peak_at_goal(expert: th.Tensor, progress: th.Tensor, follows_goal: th.Tensor) -> Peak:
    """It is not fitted, because speeds, or only some of the goal's axes, may rank noisy play better."""
    peak = Peak(expert.shape[1]).to(expert.device)
    peak.target.copy_(expert[progress == 1].median(dim=0).values)
    peak.weights.copy_(follows_goal / expert.std(dim=0).clamp(min=1e-3))
    return peak


@th.enable_grad()
def _fitted_peak(ranking: Ranking, expert: th.Tensor, steps: int) -> Peak:
    """Its target stays among the expert's states, so that nothing far from the data can look good."""
    peak = Peak(expert.shape[1]).to(expert.device)
    low, middle, high = expert.quantile(expert.new_tensor([0.05, 0.5, 0.95]), dim=0)
    peak.target.data.copy_(middle)
    optimizer = th.optim.Adam(peak.parameters())
    for rate in np.linspace(0.05, 0, steps, endpoint=False):
        optimizer.zero_grad()
        (ranking.loss(peak) + _RIDGE * peak.weights.square().sum()).backward()
        optimizer.param_groups[0]["lr"] = float(rate)
        optimizer.step()
        peak.target.data.clamp_(low, high)
    return peak


def _kept(rows: th.Tensor, count: int) -> th.Tensor:
    return rows[spread_rows(len(rows), count)]
