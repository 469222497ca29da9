"""The dynamics model that the off-policy preset's critics read."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import TD3

from sb3_adversarial import Demonstrations, prepare
from sb3_adversarial.sb3.td3_policy import ImitationTD3Policy
from tests.tasks import Line, Noise, random_demonstrations, weights

SMALL = {"net_arch": [16], "dynamics_arch": [32]}


def prepared(env, expert, **model_kwargs):
    kwargs = {"policy_kwargs": SMALL, "gradient_steps": 1} | model_kwargs
    return prepare(env, expert, preset="off-policy", seed=0, model_kwargs=kwargs, callback_kwargs={"gradient_steps": 1})


class Plane(gym.Env):
    """Two points in far different units, each moved by one action."""

    observation_space = spaces.Dict({"a": spaces.Box(-1e5, 1e5, (1,)), "b": spaces.Box(-1, 1, (1,))})
    action_space = spaces.Box(-1, 1, (2,))

    def observe(self):
        return {"a": np.float32([1e3 * self.points[0]]), "b": np.float32([1e-2 * self.points[1]])}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.points = self.np_random.normal(size=2)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        self.points = self.points + action * [0.1, -0.001]
        self.time += 1
        return self.observe(), 0.0, False, self.time == 10, {}


def test_it_learns_each_columns_change_in_deviations_of_that_change():
    rng = np.random.default_rng(0)
    expert = Demonstrations.record(lambda obs: rng.uniform(-1, 1, 2), Plane(), 5, seed=0)
    model, callback = prepared(Plane, expert, learning_starts=1900)
    policy = model.learn(1920, callback).policy
    batch = model.replay_buffer.sample(128 * 300)
    policy.fit_dynamics(batch.observations, batch.actions, batch.next_observations, 300)
    # Uniform actions have a deviation of 1 / √3. The second column's change is as small as the floor of 0.001.
    predicted = policy.dynamics(th.zeros(2, 2), th.tensor([[0.5, 0], [0, 0.5]]))
    assert predicted[0].tolist() == pytest.approx([0.5 * 3**0.5, 0], abs=0.1)
    assert predicted[1, 0].item() == pytest.approx(0, abs=0.1) and predicted[1, 1] < -0.2


def test_the_callback_fits_it_on_single_steps_though_the_critic_learns_from_three(monkeypatch):
    fits = []
    monkeypatch.setattr(ImitationTD3Policy, "fit_dynamics", lambda _, *arguments: fits.append(arguments))
    model, callback = prepared(Line, Line.demonstrations())
    model.learn(128, callback)
    assert model.replay_buffer.n_steps == 3 and [steps for *_, steps in fits] == [13, 13]
    obs, actions, next_obs, _ = fits[-1]
    np.testing.assert_allclose(next_obs[:, 0] - obs[:, 0], actions[:, 0], atol=1e-5)


def test_only_its_own_loss_trains_it_and_that_trains_nothing_else():
    model, _ = prepared(Line, Line.demonstrations())
    policy = model.policy
    dynamics, critic = weights(policy.dynamics), weights(policy.critic)
    model.learn(128)
    assert th.equal(weights(policy.dynamics), dynamics) and not th.equal(weights(policy.critic), critic)
    critic = weights(policy.critic)
    batch = model.replay_buffer.sample(16)
    policy.fit_dynamics(batch.observations, batch.actions, batch.next_observations, 2)
    assert not th.equal(weights(policy.dynamics), dynamics) and th.equal(weights(policy.critic), critic)


def test_the_actors_gradient_passes_through_it():
    policy = prepared(Line, Line.demonstrations())[0].policy
    policy.critic.actor_penalty = None
    with th.no_grad():  # The critic's inputs are two columns, the action, and the predicted change.
        policy.critic.q_networks[0][0].weight[:, 2] = 0
    actions = th.zeros(1, 1, requires_grad=True)
    policy.critic.q1_forward(th.ones(1, 2), actions).backward()
    assert actions.grad.abs() > 1e-4 and all(parameter.grad is None for parameter in policy.dynamics.parameters())


def test_a_loaded_model_gives_the_same_values(tmp_path):
    model, callback = prepared(Line, Line.demonstrations())
    model.learn(128, callback).save(tmp_path / "model.zip")
    loaded = TD3.load(tmp_path / "model.zip", device="cpu")
    for name in ("critic", "critic_target"):
        values = [th.cat(getattr(each, name)(th.ones(1, 2), th.ones(1, 1))) for each in (model, loaded)]
        assert th.equal(*values)


@pytest.mark.parametrize(("columns", "n_critics"), [(64, 2), (65, 1)])
def test_wide_observations_do_without_it_and_without_a_second_critic(columns, n_critics):
    env = Noise(spaces.Box(0, 1, (columns,)))
    policy = prepare(env, random_demonstrations(env), preset="off-policy", seed=0)[0].policy
    assert len(policy.critic.q_networks) == n_critics and (policy.dynamics is None) == (n_critics == 1)
