"""One policy for several behaviours."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from stable_baselines3.common.vec_env import SubprocVecEnv

from sb3_adversarial import ContextWrapper, Demonstrations, LearnedReward, TrainDiscriminatorCallback, behavior_clone
from tests.tasks import Line, Match, quick_ppo, tiny_callback, tiny_model, vec

GOALS = {"left": -3, "right": 3}
EXPERT = Demonstrations.join(Line.demonstrations(goal).with_contexts(label) for label, goal in GOALS.items())


def labelled_line():
    return ContextWrapper(Line(), EXPERT.contexts)


def ends(model, env):
    return Demonstrations.record(model, env, 20, seed=0).transitions().next_obs[9::10, 0]


def assert_obeys(model):
    env = labelled_line()
    for label, goal in GOALS.items():
        env.set_context(label)
        np.testing.assert_allclose(ends(model, env), goal, atol=1)


def test_one_policy_performs_each_behaviour_on_request(tmp_path):
    assert_obeys(quick_ppo(vec(labelled_line, 8)).learn(10_000, callback := TrainDiscriminatorCallback("GAIL", EXPERT)))
    callback.reward.save(tmp_path / "reward.zip")
    reward, told_left, told_right = LearnedReward.load(tmp_path / "reward.zip"), [0, 0, 1, 0], [0, 0, 0, 1]
    assert reward(told_left, [-1]) > reward(told_left, [1]) and reward(told_right, [1]) > reward(told_right, [-1])


def test_without_contexts_a_request_cannot_be_met():
    unlabelled = Demonstrations.join(Line.demonstrations(goal) for goal in GOALS.values())
    found = ends(quick_ppo(vec(Line, 8)).learn(10_000, TrainDiscriminatorCallback("GAIL", unlabelled)), Line())
    assert min(np.mean(np.abs(found - goal) < 1) for goal in GOALS.values()) <= 0.5


def test_cloning_uses_the_contexts():
    behavior_clone(
        model := tiny_model("SAC", vec(labelled_line), policy_kwargs={"net_arch": [32]}), EXPERT, batch_size=32
    )
    assert_obeys(model)


def test_a_context_is_drawn_at_each_reset_and_held():
    episodes = (
        Demonstrations.record(lambda _: [0.0], labelled_line(), 40, seed=0).transitions().next_obs.reshape(40, 10, 4)
    )
    assert (episodes[:, :, 2:] == episodes[:, :1, 2:]).all()
    assert 10 < episodes[:, 0, 2].sum() < 30 and (episodes[:, :, 2:].sum(2) == 1).all()


def test_a_vector_is_appended_and_other_observations_become_a_dict():
    env = ContextWrapper(Line(), [[0.5, 2.0], [1.0, 1.0]])
    assert env.reset(options={"context": [7, 8]})[0][2:].tolist() == [7, 8]
    obs, _ = ContextWrapper(Match(form="image"), ["b", "a"]).reset(options={"context": "b"})
    assert obs["context"].tolist() == [0, 1] and obs["observation"].dtype == np.uint8


@pytest.mark.filterwarnings("ignore:.*(unwrapped|spec)")
@pytest.mark.parametrize("form", ["vector", "dict", "image"])
def test_gymnasiums_checker_passes_and_training_runs(form):
    def make():
        return ContextWrapper(Match(form=form), [0, 1])

    check_env(make(), skip_render_check=True)
    callback = tiny_callback("AIRL", Match.demonstrations(form=form).with_contexts([0, 1] * 10))
    tiny_model("PPO", vec(make)).learn(16, callback)
    assert callback.reward.observation_space == make().observation_space


def test_the_wrapper_is_found_under_other_wrappers_in_a_subprocess():
    env = SubprocVecEnv([lambda: gym.wrappers.TimeLimit(labelled_line(), 5)], "fork")
    tiny_model("SAC", env).learn(16, callback := tiny_callback("GAIL", EXPERT))
    env.close()
    assert callback.reward.observation_space.shape == (4,)


def test_mistakes():
    with pytest.raises(ValueError, match=r"Unknown context 'up'.*left"):
        labelled_line().set_context("up")
    with pytest.raises(ValueError, match="Unknown context 'right'"):
        tiny_model("PPO", ContextWrapper(Line(), ["left"])).learn(8, tiny_callback("GAIL", EXPERT))
    with pytest.raises(ValueError, match="with_contexts"):
        tiny_model("PPO", labelled_line()).learn(8, tiny_callback("GAIL", Line.demonstrations()))
    with pytest.warns(UserWarning, match="ContextWrapper"):
        tiny_model("PPO", Line()).learn(8, tiny_callback("GAIL", EXPERT))


def test_a_single_context_is_not_reported_as_a_constant_column():
    only = Line.demonstrations().with_contexts("right")
    assert only.episode_lengths.sum() >= 50 and not only.check(ContextWrapper(Line(), only.contexts))
