"""Files keep the options that they were made with, and ``custom_objects`` replaces them."""

import pytest

from sb3_adversarial import AIRL, GAIL, Discriminator, LearnedReward, TrainDiscriminatorCallback
from tests.tasks import Match, Noise, random_demonstrations, tiny_callback, tiny_model, vec
from tests.test_fixtures import FOLDER, assert_rewards_as_saved, every_version

EXPERT = random_demonstrations(Noise())


@pytest.fixture
def saved(tmp_path):
    tiny_model("PPO", vec(Noise)).learn(16, callback := tiny_callback("GAIL", EXPERT))
    callback.save(tmp_path / "callback.zip")
    callback.reward.save(tmp_path / "reward.zip")
    return tmp_path


@every_version("reward")
def test_a_later_default_does_not_change_a_saved_reward(path, facts, monkeypatch):
    monkeypatch.setitem(Discriminator.__init__.__kwdefaults__, "activation_fn", "Tanh")
    monkeypatch.setitem(Discriminator.__init__.__kwdefaults__, "inputs", ("obs",))
    monkeypatch.setitem(AIRL.__init__.__kwdefaults__, "shaping_gamma", 0.5)
    assert_rewards_as_saved(LearnedReward.load(path), facts)


def test_a_later_default_does_not_change_a_saved_callback(saved, monkeypatch):
    monkeypatch.setitem(GAIL.__init__.__kwdefaults__, "gradient_penalty", 5.0)
    assert TrainDiscriminatorCallback.load(saved / "callback.zip", EXPERT).discriminator.gradient_penalty == 0.1


@pytest.mark.parametrize("given", [{"gradient_penalty": 2}, {"discriminator_kwargs": {"gradient_penalty": 2}}])
def test_an_option_that_was_left_at_its_default_can_be_replaced(saved, given):
    callback = TrainDiscriminatorCallback.load(saved / "callback.zip", EXPERT, given | {"learning_rate": 0.5})
    tiny_model("PPO", vec(Noise)).learn(16, callback)
    assert (callback.discriminator.gradient_penalty, callback.metrics["learning_rate"]) == (2, 0.5)
    steps = EXPERT.transitions()
    assert (
        LearnedReward.load(saved / "reward.zip", custom_objects={"reward": "log(D)"})(steps.obs, steps.actions) < -0.3
    ).all()


def test_a_misspelt_key_is_refused(saved):
    with pytest.raises(ValueError, match="Did you mean 'learning_rate'"):
        TrainDiscriminatorCallback.load(saved / "callback.zip", EXPERT, {"learning_rat": 1})
    with pytest.raises(ValueError, match="Did you mean 'features'"):
        LearnedReward.load(saved / "reward.zip", custom_objects={"feature": abs})


def test_a_format_1_cnn_keeps_its_weights_although_spectral_norm_now_reaches_it(tmp_path):
    expert = Match.demonstrations(form="image")
    callback = TrainDiscriminatorCallback.load(FOLDER / "callback-v1-spectral-cnn.zip", expert)
    callback.reward.save(tmp_path / "reward.zip")
    steps = expert.transitions().take(slice(2))
    for reward in (callback.reward, LearnedReward.load(tmp_path / "reward.zip")):
        assert reward(steps.obs, steps.actions).tolist() == pytest.approx([0.218414, 0.218414], abs=1e-5)
    tiny_model("PPO", Match(form="image")).learn(8, callback)
    assert callback.metrics["rounds"] == 2
