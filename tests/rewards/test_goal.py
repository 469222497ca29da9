"""The reward that the demonstrations' endings define."""

import numpy as np
import pytest
from gymnasium import spaces

from sb3_adversarial.rewards.goal import GoalReward

LINE = spaces.Box(-np.inf, np.inf, (2,))


def test_it_reads_only_the_columns_on_which_the_endings_agree():
    rng = np.random.default_rng(0)
    starts, endings = rng.uniform(-100, 100, (2, 30, 2))
    endings[:, 1] = rng.normal(40, 1, 30)
    reward = GoalReward(starts, endings, LINE)
    values = reward(np.array([[0, 40], [90, 40], [0, 50], [0, 80], [0, 1e6]]))
    assert values[0] == values[1] > 0.9 and values[1] > values[2] > values[3] > values[4] == 0


def test_it_finds_a_goal_that_changes_with_each_episode():
    rng = np.random.default_rng(0)
    goals, blocks, *others = rng.uniform(-1, 1, (4, 25, 2))
    space = spaces.Dict({"block": LINE, "goal": LINE, "other": LINE})
    starts = {"block": blocks, "goal": goals, "other": others[0]}
    reward = GoalReward(
        starts, {"block": goals + rng.normal(0, 0.01, (25, 2)), "goal": goals, "other": others[1]}, space
    )
    assert reward.n_conditions == 2
    there, swapped = (reward({"block": block, "goal": blocks, "other": goals}) for block in (blocks, goals))
    assert there.min() > 0.9 and swapped.mean() < 0.4


@pytest.mark.parametrize("count", [1, 4, 200])
def test_endings_that_tell_nothing_earn_nothing(count):
    starts, endings = np.random.default_rng(0).normal(size=(2, count, 2))
    assert not GoalReward(starts, endings, LINE)(endings).any()
