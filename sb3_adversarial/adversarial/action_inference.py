"""Supplies the actions that demonstrations lack, from an inverse model of the policy's own steps."""

from collections.abc import Iterator

import numpy as np
import torch as th

from sb3_adversarial.adversarial.sampler import TransitionSampler
from sb3_adversarial.cloning.inverse_model import InverseModel
from sb3_adversarial.core.observations import at_most, passes, spread_rows
from sb3_adversarial.core.state_features import StateFeatures
from sb3_adversarial.core.transitions import Transitions, TransitionSource

#: A fit is due once the policy's steps have grown by this many, and by half.
_LEAST_NEW_STEPS = 2000
#: The policy clones the actions of every fit within the warm-up, and always those of the first few.
_LEAST_CLONED_FITS = 3
_MOST_POLICY_ROWS = 20_000
_MOST_EXPERT_ROWS = 1024


def next_fit_at(steps_at_last_fit: int) -> int:
    return steps_at_last_fit + max(_LEAST_NEW_STEPS, steps_at_last_fit // 2)


def is_cloned(n_earlier_fits: int, steps_seen: int, warmup_steps: int) -> bool:
    return n_earlier_fits < _LEAST_CLONED_FITS or steps_seen <= warmup_steps


def infer_actions(sampler: TransitionSampler, policy_steps: TransitionSource, n_policy_steps: int) -> np.ndarray:
    """An action for each step of the demonstrations, by a new inverse model."""

    def read(source: TransitionSource, rows: np.ndarray) -> Iterator[Transitions]:
        for part in passes(len(rows), sampler.observation_space):
            yield sampler.read(source, rows[part], with_log_probs=False)

    expert = sampler.expert
    typical = sampler.expert_rows[spread_rows(len(sampler.expert_rows), _MOST_EXPERT_ROWS)]
    features = StateFeatures(sampler.expert_sample(), sampler.observation_space)
    model = InverseModel(features, sampler.read(expert, typical, False), sampler.action_space)
    rows = at_most(np.arange(n_policy_steps), _MOST_POLICY_ROWS)
    inputs, actions = zip(*((model.inputs(steps), steps.actions) for steps in read(policy_steps, rows)), strict=True)
    model.fit(th.cat(inputs), np.concatenate(actions))
    every_row = np.arange(expert.episodes.n_steps)
    return np.concatenate([model.predict(model.inputs(steps)) for steps in read(expert, every_row)])
