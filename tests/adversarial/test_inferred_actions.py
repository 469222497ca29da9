"""Demonstrations without actions."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces

from sb3_adversarial import Demonstrations, TrainDiscriminatorCallback, prepare
from tests.tasks import Line, mean_return, quick_ppo, tiny_callback, tiny_model, vec, weights


class Keys(Line):
    """Left, stay or right; or, for other spaces, the difference of two values."""

    def __init__(self, space=None):
        super().__init__()
        self.action_space = spaces.Discrete(3) if space is None else space

    def step(self, action):
        return super().step([action - 1 if self.action_space.shape == () else int(action[0]) - int(action[1])])


@pytest.fixture(autouse=True)
def brief_fits(monkeypatch):
    monkeypatch.setattr("sb3_adversarial.adversarial.action_inference._LEAST_NEW_STEPS", 256)
    monkeypatch.setattr("sb3_adversarial.cloning.inverse_model._GRADIENT_STEPS", 150)
    monkeypatch.setattr("sb3_adversarial.cloning.behavior_cloning._BRIEF_STEPS", 150)


def states_of(expert):
    return Demonstrations.load(expert, actions=False)


@pytest.mark.parametrize("space", [spaces.Discrete(3), spaces.MultiDiscrete([2, 2]), spaces.MultiBinary(2)])
def test_a_bare_callback_clones_the_discrete_actions_that_it_infers(space):
    def act(obs):
        return 1 + int(obs[0] < 2.5) if space.shape == () else [int(obs[0] < 2.5), 0]

    model = quick_ppo(vec(Keys, 8, space=space), learning_rate=0)
    model.learn(1024, tiny_callback("GAIL", states_of(Demonstrations.record(act, Keys(space), 10, seed=0))))
    assert mean_return(model, Keys(space)) == pytest.approx(3, abs=0.3) and model.num_timesteps == 1024


def test_the_off_policy_preset_infers_continuous_actions_and_keeps_them_in_its_file(tmp_path):
    expert = Line.demonstrations()
    kwargs = {"learning_starts": 256, "gradient_steps": 1, "policy_kwargs": {"net_arch": [32, 32]}}
    model, callback = prepare(Line, states_of(expert), preset="off-policy", seed=0, model_kwargs=kwargs)
    assert abs(mean_return(model, Line()) - 3) > 1
    assert mean_return(model.learn(640, callback), Line()) == pytest.approx(3, abs=0.4)
    callback.save(tmp_path / "callback.zip")
    saved = TrainDiscriminatorCallback.load(tmp_path / "callback.zip", states_of(expert))._state.adversary
    assert np.abs(saved.inferred_actions - expert.transitions().actions).mean() < 0.05 and saved.inverse_fits == 2


@pytest.mark.parametrize(
    ("kwargs", "is_trained", "clones"),
    [
        ({}, False, True),
        ({"infer_actions": False}, False, False),
        ({"env_reward_weight": 1}, False, False),
        ({}, True, False),
        ({"infer_actions": True}, True, True),
    ],
)
def test_by_default_only_a_new_model_that_only_imitates_is_overwritten(kwargs, is_trained, clones):
    model = quick_ppo(vec(Line, 8), learning_rate=0, n_epochs=1)
    if is_trained:
        model.learn(1)
    before = weights(model.policy)
    model.learn(512, tiny_callback("GAIL", states_of(Line.demonstrations()), **kwargs))
    assert th.equal(before, weights(model.policy)) != clones


def test_it_needs_to_know_which_state_follows_which():
    unmarked = Demonstrations.from_arrays(np.random.default_rng(0).normal(size=(30, 2)))
    callback = tiny_callback("GAIL", unmarked, infer_actions=True, discriminator_kwargs={"inputs": ["obs"]})
    with pytest.raises(ValueError, match="infer_actions needs"):
        tiny_model("PPO", vec(Line)).learn(8, callback)
