"""The term that leads an on-policy actor up the value's slope."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces

from sb3_adversarial import Demonstrations, TrainDiscriminatorCallback
from sb3_adversarial.adversarial.value_model import ValueModel, lambda_returns
from tests.tasks import (
    Line,
    Match,
    Noise,
    mean_return,
    quick_ppo,
    random_demonstrations,
    tiny_callback,
    tiny_model,
    vec,
    weights,
)
from tests.third_party import FinalAfterReset, Walk, Without


def test_returns_follow_each_episode_among_interleaved_rows():
    # Episode 1 terminates after three steps. Episode 2 is cut short after two.
    returns = lambda_returns(
        rewards=np.array([1.0, 2, 3, 4, 5]),
        values=np.array([10.0, 20, 30, 40, 50]),
        terminated=np.array([False, False, False, False, True]),
        episode_ids=np.array([1, 2, 1, 2, 1]),
        gamma=0.5,
    )
    third = 3 + 0.5 * (0.3 * 50 + 0.7 * 5)
    fourth = 4 + 0.5 * 40
    expected = [1 + 0.5 * (0.3 * 30 + 0.7 * third), 2 + 0.5 * (0.3 * 40 + 0.7 * fourth), third, fourth, 5]
    assert returns == pytest.approx(expected)


@pytest.mark.parametrize("unit", [1e-3, 1, 1e3])
def test_the_slope_in_the_action_is_that_of_the_value_of_the_next_state(unit):
    th.manual_seed(0)
    states, actions = th.randn(2, 300 * 64, 2)
    next_states = states + actions * th.tensor([0.5, -0.25])
    model = ValueModel(2, 2)
    model.fit(states, unit * actions, next_states, next_states @ th.tensor([2.0, 2.0]), steps=300)
    given = (unit * actions[:500]).requires_grad_()
    (slopes,) = th.autograd.grad(model(states[:500], given).sum(), given)
    assert (unit * slopes.mean(dim=0)).tolist() == pytest.approx([1, -0.5], abs=0.1)


@pytest.mark.parametrize(("weight", "speed", "position"), [(3, 1, 10), (3, -1, -10), (0, 1, 0)])
def test_the_term_alone_teaches_the_policy(weight, speed, position):
    model = quick_ppo(vec(Line, 8), learning_rate=1e-3)
    model.rollout_buffer.compute_returns_and_advantage = lambda **_: None  # PPO's own advantages stay at 0.
    expert = Demonstrations.record(lambda _: [speed], Line(), 5, seed=0)
    model.learn(2560, TrainDiscriminatorCallback("GAIL", expert, value_gradient_weight=weight))
    assert mean_return(model, Line()) == pytest.approx(position, abs=1)


def test_a_loaded_callback_trains_exactly_as_the_live_one(tmp_path):
    expert = Line.demonstrations()
    live = tiny_callback("AIRL", expert, value_gradient_weight=1)
    tiny_model("PPO", vec(Line)).learn(32, live)
    live.save(tmp_path / "callback.zip")
    loaded = TrainDiscriminatorCallback.load(tmp_path / "callback.zip", expert)
    trained = [tiny_model("PPO", vec(Line, 3)).learn(48, callback) for callback in (live, loaded)]
    assert th.equal(*(weights(model.policy) for model in trained))


def test_it_goes_on_with_demonstrations_in_which_other_columns_vary(tmp_path):
    tiny_model("PPO", vec(Line)).learn(
        16, first := tiny_callback("GAIL", Line.demonstrations(), value_gradient_weight=1)
    )
    first.save(tmp_path / "callback.zip")
    standing = {"obs": np.zeros((20, 2), "f"), "actions": np.zeros((20, 1), "f"), "truncated": np.arange(20) % 10 == 9}
    standing["obs"][:, 1] = np.linspace(-1, 1, 20)
    with pytest.warns(UserWarning):
        callback = TrainDiscriminatorCallback.load(tmp_path / "callback.zip", standing)
    assert weights(tiny_model("PPO", vec(Line)).learn(16, callback).policy).isfinite().all()


@pytest.mark.parametrize(
    ("observations", "actions"),
    [
        (spaces.Dict(a=spaces.Discrete(3), b=spaces.Box(5, 6, (2, 2))), spaces.Box(-1, 1, (2, 3))),
        (spaces.Box(-1, 1, (2,)), spaces.Box(np.float32([0, 2]), np.float32([1, 2]))),
        (spaces.Discrete(1), spaces.Box(np.float32([0, 2]), np.float32([1, 2]))),
    ],
    ids=["a Dict and a matrix", "a fixed action", "nothing to observe"],
)
def test_other_spaces(observations, actions):
    def trained(weight):
        callback = tiny_callback(
            "GAIL", random_demonstrations(Noise(observations, actions)), value_gradient_weight=weight
        )
        return weights(tiny_model("A2C", Noise(observations, actions)).learn(16, callback).policy)

    assert trained(1).isfinite().all()
    assert th.equal(trained(1), trained(0)) == (observations == spaces.Discrete(1))


@pytest.mark.parametrize(
    ("make", "last_step"),
    [
        (lambda: vec(Walk), 1),
        (lambda: Without(vec(Walk), "terminal_observation"), 0),
        (lambda: FinalAfterReset(vec(Walk)), 0),
        (lambda: vec(Walk, terminates=True, last=np.nan), 0),
    ],
    ids=["true", "missing", "after the reset", "not finite"],
)
def test_the_observation_before_stands_in_for_a_last_one_that_cannot_be_believed(make, last_step):
    callback = tiny_callback("GAIL", random_demonstrations(Walk(terminates=True)), value_gradient_weight=1)
    assert weights(tiny_model("PPO", make()).learn(16, callback).policy).isfinite().all()
    steps = callback._state.adversary.history.take(np.arange(16))
    assert (steps.next_obs - steps.obs)[::2, 0] == pytest.approx([1, 1, 1, last_step] * 2)


@pytest.mark.parametrize(
    ("name", "task", "model_kwargs", "message"),
    [
        ("SAC", {"continuous": True}, {}, "needs an on-policy model"),
        ("PPO", {}, {}, "with continuous actions"),
        ("PPO", {"continuous": True}, {"use_sde": True}, "neither gSDE"),
        ("RecurrentPPO", {"continuous": True}, {}, "nor an LSTM"),
        ("PPO", {"continuous": True, "form": "image"}, {}, "cannot predict images"),
        ("PPO", {"continuous": True}, {"gamma": 1}, "no finite value to follow"),
    ],
)
def test_refusals(name, task, model_kwargs, message):
    callback = tiny_callback("GAIL", Match.demonstrations(**task), value_gradient_weight=1, absorbing=False)
    with pytest.raises(ValueError, match=message):
        tiny_model(name, vec(Match, **task), **model_kwargs).learn(16, callback)


def test_it_would_override_a_task_reward():
    with pytest.raises(ValueError, match="follows the learned reward alone"):
        tiny_callback("GAIL", Line.demonstrations(), value_gradient_weight=1, env_reward_weight=1)
