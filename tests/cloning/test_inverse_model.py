"""The inverse model's labels, where the change does not settle the action."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces

from sb3_adversarial.cloning.inverse_model import InverseModel
from sb3_adversarial.core.state_features import StateFeatures
from sb3_adversarial.core.transitions import Transitions


def labels(space, obs, actions):
    """Action 0 stays, and action 1 moves 7 times in 10. Returns the labels, and whether each step moved."""
    th.manual_seed(0)
    moves = actions & (np.random.default_rng(1).random(len(obs)) < 0.7)
    steps = Transitions(obs, None, obs + moves[:, None], np.zeros(len(obs), bool))
    model = InverseModel(StateFeatures(obs, spaces.Box(-np.inf, np.inf, (1,))), steps, space)
    model.fit(model.inputs(steps), actions)
    return model.predict(model.inputs(steps)).ravel(), moves


@pytest.mark.parametrize("space", [spaces.Discrete(3), spaces.MultiDiscrete([3])])
def test_a_label_is_the_action_that_best_explains_the_change_and_not_the_policys_habit(space):
    """The policy takes action 1 nine times in ten, so 27 of 37 steps that stay come from it."""
    rng = np.random.default_rng(0)
    found, moves = labels(space, rng.normal(size=(4000, 1)), rng.random(4000) < 0.9)
    assert np.mean(found == moves) > 0.98


def test_an_action_that_is_masked_in_a_state_is_not_its_label():
    rng = np.random.default_rng(0)
    obs = rng.choice([-1.0, 1.0], size=(4000, 1))
    is_masked = obs[:, 0] > 0
    found, _ = labels(spaces.Discrete(2), obs, is_masked | (rng.random(4000) < 0.5))
    assert found[is_masked].all()
