"""The report's checks of a learned reward."""

import numpy as np
import pytest

from sb3_adversarial import plots
from sb3_adversarial.report.reward_checks import check_reward
from tests.tasks import Line, Noise, Target, random_demonstrations, tiny_callback, tiny_model, vec

FITS_REWARDS = True


class Given:
    observation_space, action_space, inputs, model = Target.observation_space, Target.action_space, ("obs",), None

    def __init__(self, function):
        self.function = function

    def __call__(self, obs, action, next_obs):
        return self.function(*obs.T)


def findings(reward, expert):
    return check_reward(reward, plots.reward_dependence(reward, expert), expert, expert)


@pytest.mark.parametrize(
    ("function", "text", "is_warning"),
    [(lambda x, goal: -np.abs(x - goal), "at 20 of 20", False), (lambda x, goal: -np.abs(x), "at 0 of 20", True)],
)
def test_it_tells_whether_a_reward_follows_the_goal(function, text, is_warning):
    inputs, goal = findings(Given(function), Target.demonstrations())
    assert "obs[0]" in inputs.text and ("obs[1]" in inputs.text) != is_warning
    assert text in goal.text and goal.is_warning == is_warning


def test_a_constant_reward_is_not_trusted_and_a_task_without_a_goal_gets_no_such_check():
    (finding,) = findings(Given(lambda x, _: 0 * x), Line.demonstrations())
    assert finding.is_warning and "the same for every step" in finding.text


@pytest.mark.parametrize(("task", "is_warning"), [(Line, False), (Noise, True)])
def test_demonstrations_that_are_like_random_play_fail_the_held_out_check(task, is_warning):
    expert = Line.demonstrations() if task is Line else random_demonstrations(Noise(), 40)
    tiny_model("PPO", vec(task)).learn(32, callback := tiny_callback("GAIL", expert))
    held_out = findings(callback.fit_reward(), expert)[-1]
    assert "held-out" in held_out.text and held_out.is_warning == is_warning
