"""Goals that are found in the observations, and states that are measured from them."""

import numpy as np
import pytest
from gymnasium import spaces

from sb3_adversarial.core.goals import find_goal_frame, goal_slopes
from sb3_adversarial.core.state_features import StateFeatures
from sb3_adversarial.rewards.neighbors import NearestNeighbors


def test_a_goal_is_found_in_any_coordinates():
    """The columns are a position, a rotated goal, a speed that ends near 0, and noise."""
    rng = np.random.default_rng(0)
    goals = rng.normal(size=(12, 2))
    rotation = np.array([[1.0, 2.0], [-3.0, 1.0]])
    starts = np.c_[np.zeros((12, 2)), goals, np.zeros(12), rng.normal(size=12)]
    endings = np.c_[goals @ rotation, goals, 1e-4 * goals[:, 0], rng.normal(size=12)]
    columns, slopes = goal_slopes(starts, endings, np.ones(6))
    assert columns.tolist() == [2, 3]
    assert slopes[:, :2] == pytest.approx(rotation) and not slopes[:, 2:].any()


def test_four_episodes_show_which_column_follows_which_and_three_do_not():
    goals = np.random.default_rng(0).normal(size=(4, 3))
    starts, endings = np.c_[np.zeros((4, 3)), goals], np.c_[goals[:, ::-1] * [2, 3, -4] + 7, goals]
    _, slopes = goal_slopes(starts, endings, np.ones(6))
    assert slopes[:, :3] == pytest.approx(np.array([[0, 0, -4], [0, 3, 0], [2, 0, 0]]))
    assert not goal_slopes(starts[:3], endings[:3], np.ones(6))[1].any()


@pytest.mark.parametrize(("n_episodes", "most"), [(4, 0.02), (5, 0.01), (20, 0)])
def test_an_unrelated_column_seldom_seems_to_follow(n_episodes, most):
    endings = np.random.default_rng(0).uniform(-1, 1, (n_episodes, 4001))
    starts = np.c_[endings[:, :1], np.zeros((n_episodes, 4000))]
    assert goal_slopes(starts, endings, np.ones(4001))[1].any(axis=0).mean() <= most


def test_columns_that_change_within_an_episode_are_no_goal():
    endings = np.repeat(np.arange(8.0)[:, None], 2, axis=1)
    assert find_goal_frame(endings + 1, endings, endings) is None


def test_the_nearest_state_to_the_experts_is_at_ones_own_goal():
    """The columns are a position and a goal. Measured plainly, it would be at the nearest of the expert's goals."""
    goals = np.repeat([-4.0, -2, 2, 4], 10)
    states = np.c_[goals * np.tile([0, *[1] * 9], 4), goals]
    space = spaces.Box(-np.inf, np.inf, (2,))
    positions = np.arange(0.5, 3, 0.25)
    for ends, best in (((), 2), ((states[::10], states[9::10]), 1)):
        distances = NearestNeighbors(states, StateFeatures(states, space, ends))(np.c_[positions, np.ones(10)])
        assert positions[distances.argmin()] == best
