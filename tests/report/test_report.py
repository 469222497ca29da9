"""The report's figures."""

import numpy as np
import pytest
from gymnasium import spaces

from sb3_adversarial import Demonstrations, plots
from sb3_adversarial.report.dimensions import fixed_by_reset
from sb3_adversarial.report.figures import plain
from tests.tasks import Counter, KnownReward, Match, Noise, random_demonstrations, tiny_callback, tiny_model, vec


def test_dimension_gaps_are_in_standard_deviations_and_largest_first():
    obs = np.tile([[-1.0, -1.0], [1.0, 1.0]], (50, 1))
    expert, policy = Demonstrations.from_arrays(obs), Demonstrations.from_arrays(obs + np.array([0, 2]))
    # Together, the second column is −1, 1, 1, 3, whose deviation is √2.
    assert list(plots.dimension_gaps(expert, policy).items()) == [("obs[1]", pytest.approx(2**0.5)), ("obs[0]", 0)]


def test_the_histogram_names_each_sides_mean_reward():
    expert, policy = (Demonstrations.record(lambda _, a=a: [a], Counter(), 1) for a in (0.5, 0.0))
    tiny_model("PPO", vec(Counter)).learn(16, callback := tiny_callback(KnownReward, expert))
    legend = plots.plot_rewards(callback.reward, expert, policy).axes[0].get_legend()
    assert [text.get_text() for text in legend.texts] == ["expert, mean 4.00", "policy, mean 3.50"]


def test_the_map_shows_the_reward_with_the_first_dimension_across():
    expert = random_demonstrations(Noise())
    callback = tiny_callback("GAIL", expert, discriminator_kwargs={"inputs": ["obs"], "features": [2]})
    tiny_model("PPO", vec(Noise)).learn(16, callback)
    mesh = plots.plot_reward_map(callback.reward, expert, dims=(2, 0)).axes[0].collections[0]
    edges = np.asarray(mesh.get_coordinates())[0, :, 0]
    expected = callback.reward(np.outer((edges[1:] + edges[:-1]) / 2, np.ones(3)))
    np.testing.assert_allclose(mesh.get_array(), np.tile(expected, (len(expected), 1)), atol=1e-5)


def test_the_map_of_a_dict_needs_continuous_dimensions():
    expert = Match.demonstrations(form="dict")
    tiny_model("PPO", vec(Match, form="dict")).learn(16, callback := tiny_callback("GAIL", expert))
    assert plots.plot_reward_map(callback.reward, expert).axes[0].get_ylabel() == "obs['noise'][1]"
    with pytest.raises(ValueError, match="continuous"):
        plots.plot_reward_map(callback.reward, expert, dims=(0, 2))


def test_curves_skip_rows_that_have_no_value():
    log = {"time/total_timesteps": [10, 20, 30], "rollout/ep_rew_mean": [np.nan, 1, 2], "style/loss": [3, np.nan, 4]}
    policy, expert = plots.plot_returns(log, expert_return=5).axes[0].lines
    assert (policy.get_xydata().tolist(), expert.get_ydata()) == ([[20, 1], [30, 2]], [5, 5])
    assert plots.plot_discriminator(log, "style").axes[0].lines[0].get_xydata().tolist() == [[10, 3], [30, 4]]


def test_a_label_is_never_broken_inside_a_name():
    assert plain("obs['observation'][13]", 20) == "obs['observation'][13]"
    assert plain("obs['robot0_gripper_joint_position'][13]", 20) == "obs['robot0_…osition'][13]"
    assert plain("left-knee angle in $ per second squared and more", 16) == "left-knee angle\nin \\$ per second…"


def test_a_goal_is_fixed_by_reset_but_an_object_that_only_the_expert_moves_is_not():
    def episodes(goals, speed):
        obs = np.array([[goal, speed * step, step] for goal in goals for step in range(4)], float)
        steps = Demonstrations.from_arrays(obs, np.ones((8, 1)), episode_starts=np.arange(8) % 4 == 0)
        return steps.with_names(["goal", "block", "arm"])

    assert fixed_by_reset(episodes([1, 2], 1), episodes([7, 8], 0)) == {"goal"}


class Linear:
    """Pays 3 x + 4 y, whatever z and the action are."""

    observation_space, action_space, inputs = spaces.Box(-9, 9, (3,)), spaces.Discrete(2), ("obs", "action")

    def __call__(self, obs, action, next_obs):
        return obs @ [3, 4, 0]


def corners():
    obs = np.tile([[x, y, z] for x in (-1.0, 1.0) for y in (-1.0, 1.0) for z in (-1.0, 1.0)], (128, 1))
    return Demonstrations.from_arrays(obs, np.arange(len(obs)) % 2).with_names(["x", "y", "z"], ["push"])


def test_the_dependence_of_a_linear_reward_is_its_weights_over_its_deviation():
    found = plots.reward_dependence(Linear(), corners())
    assert list(found) == ["y", "x", "z", "push"] and found["z"] == found["push"] == 0
    assert (found["y"], found["x"]) == pytest.approx((4 / 5, 3 / 5), abs=0.03)


def test_slices_run_along_the_inputs_that_matter():
    panels = plots.plot_reward_slices(Linear(), corners()).axes
    assert [axes.get_xlabel() for axes in panels] == ["y", "x"]
    assert [np.polyfit(*axes.lines[0].get_data(), 1)[0] for axes in panels] == pytest.approx([4, 3])
    assert plots.plot_reward_slices(Linear(), corners(), names=["push"]).axes[0].lines[0].get_xdata().tolist() == [0, 1]
    with pytest.raises(ValueError, match="Did you mean 'push'"):
        plots.plot_reward_slices(Linear(), corners(), names=["puss"])


def test_episodes_and_their_rewards_are_drawn_step_by_step():
    expert, policy = (Demonstrations.record(lambda _, a=a: [a], Counter(), 2) for a in (0.5, 0.0))
    tiny_model("PPO", vec(Counter)).learn(16, callback := tiny_callback(KnownReward, expert))
    axes = plots.plot_reward_along_episodes(callback.reward, expert.subsample(1), policy).axes[0]
    assert [line.get_ydata().tolist() for line in axes.lines] == [[2.5, 5.5], [2, 5]]
    assert axes.collections[0].get_offsets().tolist() == [[1, 5.5]]
    axes = plots.plot_episodes(expert.with_names(["clock"]), policy, ["clock"]).axes[0]
    assert [line.get_ydata().tolist() for line in axes.lines] == [[0, 1], [10, 11, 12]] * 2
    # A slice moves the next observation along: s + 2 s′ rises by 3.
    line = plots.plot_reward_slices(callback.reward, expert, names=["obs[0]"]).axes[0].lines[0]
    assert np.polyfit(*line.get_data(), 1)[0] == pytest.approx(3)


def test_histograms_give_each_side_its_share_of_steps():
    expert, policy = (Demonstrations.from_arrays(np.array(values)[:, None]) for values in ([0, 0, 0, 2], [1, 2]))
    shares = [patch.get_data().values.tolist() for patch in plots.plot_histograms(expert, policy).axes[0].patches]
    assert shares == [[0.75, 0, 0.25], [0, 0.5, 0.5]]


def test_a_name_that_the_state_and_the_action_share_stays_two_dimensions():
    named = Demonstrations.from_arrays(np.eye(4)[:, :1], np.eye(4)[:, 1:2]).with_names(["elbow"], ["elbow"])
    assert set(plots.dimension_gaps(named, named)) == {"elbow (obs 0)", "elbow (action 0)"}
