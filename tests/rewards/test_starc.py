"""The STARC distance."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sb3_adversarial import Transitions, epic_distance
from sb3_adversarial.rewards.distances import starc_distance

RNG = np.random.default_rng(0)
OBS, ACTIONS = RNG.normal(size=(300, 2)), RNG.normal(size=(300, 1))
DRIFT = Transitions(OBS, ACTIONS, OBS + 0.3 * ACTIONS, np.zeros(300, bool))


def table(*rows):
    """Each row is a state, an action and the next state."""
    return Transitions(*np.array(rows, float).T, np.zeros(len(rows), bool))


def base(obs, action, next_obs):
    return np.sin(obs[:, 0]) + action[:, 0] * next_obs[:, 1]


def test_in_one_state_it_is_half_the_chord_between_the_centred_rewards():
    # Centred, (1, 2, 3) and (1, 3, 2) are 60° apart, and the chord of that angle is 1.
    steps = table((0, 0, 0), (0, 1, 0), (0, 2, 0))
    first, second = (lambda _, action, __, pay=pay: np.take(pay, action.astype(int)) for pay in ([1, 2, 3], [1, 3, 2]))
    assert starc_distance(first, second, steps, 0.9) == pytest.approx(0.5)
    assert starc_distance(first, lambda *step: 0 * first(*step) + 7, steps, 0.9) == pytest.approx(0.5)


def test_in_two_states_it_is_as_computed_by_hand():
    # The action is the next state. With γ = ½, the shapings are spanned by (1, 2, −1, 0) and (0, −1, 2, 1), and what
    # is left by u = (1, −1, −1, 1) and v = (3, −1, 1, −3), of squared lengths 4 and 20. Paying for the first transition
    # leaves u/4 + 3v/20, and for the last u/4 − 3v/20. The cosine is (1/4 − 9/20) / (1/4 + 9/20) = −2/7.
    steps = table(*[(0, 0, 0), (0, 1, 1), (1, 0, 0), (1, 1, 1)])
    first, second = (lambda obs, action, _, state=state: (obs == state) & (action == state) for state in (0, 1))
    assert starc_distance(first, second, steps, 0.5) == pytest.approx(np.sqrt((1 + 2 / 7) / 2))


def test_it_ignores_how_a_reward_is_spread_over_chance_outcomes():
    steps = table((0, 0, 0), (0, 0, 1), (0, 1, 1), (1, 0, 0), (1, 1, 1))

    def plain(obs, action, next_obs):
        return action

    def gamble(obs, action, next_obs):
        return action + (obs + action == 0) * (10 * next_obs - 5)

    assert starc_distance(plain, gamble, steps, 0.9) < 1e-9


@settings(max_examples=15)
@given(st.floats(0.01, 100), st.floats(-100, 100), st.floats(-10, 10), st.floats(0, 0.999))
def test_it_ignores_any_shaping_and_positive_affine_changes(scale, shift, potential, gamma):
    def changed(obs, action, next_obs):
        here, there = (potential * np.sign(np.sin(40 * x[:, 0])) for x in (obs, next_obs))
        return scale * base(obs, action, next_obs) + shift + gamma * there - here

    assert starc_distance(base, changed, DRIFT, gamma) < 1e-4
    assert starc_distance(base, lambda *step: -changed(*step), DRIFT, gamma) > 1 - 1e-4


def test_unlike_epic_it_ignores_transitions_that_never_happen():
    def pays_for_jumps(obs, action, next_obs):
        return base(obs, action, next_obs) + 5 * np.abs(next_obs - obs - 0.3 * action).sum(axis=1)

    assert starc_distance(base, pays_for_jumps, DRIFT, 0.9) < 1e-6
    assert epic_distance(base, pays_for_jumps, DRIFT, 0.9, n_samples=16) > 0.1


def test_unrelated_rewards_are_at_a_right_angle():
    odd, even = (lambda _, action, __, power=power: action[:, 0] ** power for power in (1, 2))
    assert starc_distance(odd, even, DRIFT, 0.9) == pytest.approx(0.5**0.5, abs=0.06)


def test_it_refuses_transitions_that_cannot_tell():
    with pytest.raises(ValueError, match="so few"):
        starc_distance(base, base, DRIFT.take(slice(20)), 0.9)
    with pytest.raises(ValueError, match="next observations"):
        starc_distance(base, base, Transitions(OBS, ACTIONS, None, DRIFT.terminated), 0.9)
