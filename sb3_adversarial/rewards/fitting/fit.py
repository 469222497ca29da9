"""Fits a ``TaskReward`` to samples of the expert and of worse policies."""

from collections.abc import Sequence

import numpy as np
import torch as th
from torch import nn
from torch.nn import functional as F

from sb3_adversarial.core.observations import Obs, concatenate, n_rows, passes, take
from sb3_adversarial.core.quick_fit import QuickFit
from sb3_adversarial.core.samples import ExpertSample, Sample
from sb3_adversarial.rewards.fitting.states import ExpertSteps, Steps, fit_states, mean_value
from sb3_adversarial.rewards.task_reward import TaskReward

_MOST_STEPS = 600
#: The cost of a random action, where the expert's value leads the worst policy's by 1.
_ACTION_WEIGHT = 3.0
#: One episode in this many is held out, to check the fit.
_HELD_OUT = 5
#: A policy that keeps this value under a little noise recovers from slips. A runner keeps about none.
_RECOVERED = 0.25


def fit(
    network: TaskReward, expert: ExpertSample, noisy: Sequence[Sample], past: Sequence[Sample], random: np.ndarray
) -> None:
    """Draws from torch's random stream. The samples have passed the network's selector.

    :param noisy: The trained policy with more and more of its actions replaced by random ones; first with none.
    :param past: The policies of the run.
    :param random: Some random actions.
    """
    steps = min(4 * n_rows(expert.obs), _MOST_STEPS)
    encoder = network.preprocessor.obs_encoder
    if not encoder.is_trainable:
        encoder.update_statistics(expert.obs, *(sample.obs for sample in (*noisy, *past)))
    elif network.action_model is not None:  # Predicting actions teaches a CNN what to look at.
        _fit_actions(network, expert, random, steps, trains_extractor=True)
    device = network.preprocessor.device
    encoded = ExpertSteps(
        _encode(network, expert.obs),
        th.as_tensor(expert.progress, device=device),
        th.as_tensor(expert.terminated, device=device),
        th.as_tensor(expert.episode_ids, device=device),
        expert.means_to_end,
        expert.termination_rate,
    )
    noisy_steps = [_encoded(network, sample) for sample in noisy]
    past_steps = [_encoded(network, sample) for sample in past]
    _check_on_held_out(network, encoded, noisy_steps, past_steps, steps // 2)
    fit_states(network, encoded, noisy_steps, past_steps, steps)
    if network.action_model is not None and not _states_suffice(network, noisy_steps):
        _fit_actions(network, expert, random, 2 * steps, trains_extractor=False)
        network.action_weight.fill_(_ACTION_WEIGHT)


def _states_suffice(network: TaskReward, noisy: list[Steps]) -> bool:
    """Where one peak describes the task and a policy recovers from slips, a penalty on actions can only mislead."""
    return len(noisy) > 1 and network.progress_scale.item() == 0 and mean_value(network, noisy[1]) > _RECOVERED


def _check_on_held_out(
    network: TaskReward, expert: ExpertSteps, noisy: list[Steps], past: list[Steps], steps: int
) -> None:
    """Against the noisier half of the play, or else the first policy. The others may be as good as the expert."""
    episodes = expert.episode_ids.unique()
    if len(episodes) > 1:
        is_held_out = th.isin(expert.episode_ids, episodes[1::_HELD_OUT])
        fit_states(network, expert.select(~is_held_out), noisy, past, steps)
        network.held_out_values[0] = mean_value(network, expert.select(is_held_out).as_policy())
        network.held_out_values[1] = max(mean_value(network, each) for each in noisy[len(noisy) // 2 :] or past[:1])


def _fit_actions(
    network: TaskReward, expert: ExpertSample, random: np.ndarray, steps: int, trains_extractor: bool
) -> None:
    action_model = network.action_model
    assert action_model is not None and expert.actions is not None
    obs_encoder = network.preprocessor.obs_encoder
    action_encoder = network.preprocessor.action_encoder
    actions = action_encoder.clip(expert.actions)
    action_encoder.update_statistics(actions, random)
    targets, random_targets = (action_encoder(each).flatten(1) for each in (actions, action_encoder.clip(random)))
    network.action_bounds.copy_(th.stack(th.cat([targets, random_targets]).aminmax(dim=0)))
    states = None if trains_extractor else network.states(_encode(network, expert.obs))

    def loss() -> th.Tensor:
        rows = th.randint(len(targets), (64 if trains_extractor else 256,))
        inputs = obs_encoder.encode(take(expert.obs, rows.numpy())) if states is None else states[rows]
        return F.smooth_l1_loss(action_model(inputs), targets[rows], beta=0.5)

    module = nn.ModuleList([obs_encoder, action_model])
    loss().backward()
    optimizer = QuickFit(module, with_muon=True)
    for step in range(steps):
        optimizer.step(5e-3 * (1 - step / steps))
        loss().backward()
    module.zero_grad()
    if states is not None:
        errors = network.action_error(states[th.randint(len(states), (len(random),))], random_targets)
        network.random_error.copy_(errors.mean().detach().clamp(min=1e-3))


def _encoded(network: TaskReward, sample: Sample) -> Steps:
    obs = _encode(network, concatenate([sample.obs, sample.endings]))
    return Steps(obs[: n_rows(sample.obs)], obs[n_rows(sample.obs) :], sample.termination_rate)


@th.no_grad()
def _encode(network: TaskReward, obs: Obs) -> th.Tensor:
    slices = passes(n_rows(obs), network.preprocessor.selector.space)
    return th.cat([network.preprocessor.obs_encoder.encode(take(obs, rows)) for rows in slices])
