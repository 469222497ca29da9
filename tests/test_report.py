"""The report's figures and its verdict."""

import numpy as np
import pytest

from sb3_adversarial import Demonstrations, plots
from sb3_adversarial.reporting.diagnosis import diagnose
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


@pytest.mark.parametrize(
    ("returns", "accuracy", "score", "gap", "expected"),
    [
        ([0, 1, 2, 3], 0.6, 0.95, 0.1, "It is working"),
        ([0, 1, 2, 3], 0.6, np.nan, 0.1, "looks like it is working"),
        ([0, 1, 2, 3], 0.8, 0.5, 0.1, "still rising"),
        ([0, 9, 5, 3], 0.8, 0.5, 0.1, "fallen"),
        ([0, 3, 3, 3], 0.99, 0.5, 0.1, "raise gradient_penalty"),
        ([0, 3, 3, 3], 0.5, 0.5, 0.1, "Raise gradient_steps"),
        ([0, 3, 3, 3], 0.8, np.nan, 2.0, "differs most in obs[3]"),
        ([], 0.8, 0.0, 0.1, "Too few episodes"),
    ],
)
def test_the_verdict_follows_the_symptoms(returns, accuracy, score, gap, expected):
    log = {f"discriminator/{side}_accuracy": np.array([accuracy]) for side in ("expert", "policy")}
    verdict, reasons = diagnose(log | {"rollout/ep_rew_mean": np.array(returns, float)}, score, {"obs[3]": gap})
    assert expected in " ".join([verdict, *reasons])
