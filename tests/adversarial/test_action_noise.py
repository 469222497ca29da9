"""The schedule for an off-policy model's action noise."""

import numpy as np
import pytest
import torch as th
from stable_baselines3.common.noise import NormalActionNoise

from sb3_adversarial import prepare
from sb3_adversarial.core import options
from tests.tasks import Line, Match, tiny_callback, tiny_model, vec


@pytest.mark.parametrize("n_envs", [1, 4])
def test_the_actions_have_the_scheduled_noise_from_the_first_rollout_on(n_envs):
    model = tiny_model("TD3", vec(Line, n_envs), learning_rate=0, learning_starts=0, train_freq=400, buffer_size=9999)
    model.gradient_steps = 1
    th.nn.init.zeros_(model.actor.mu[-2].weight)
    th.nn.init.zeros_(model.actor.mu[-2].bias)
    model.learn(1200 * n_envs, tiny_callback("GAIL", Line.demonstrations(), action_noise=[0.3, 0.03]))
    rollouts = model.replay_buffer.actions[:1200].reshape(3, -1)
    assert rollouts.std(axis=1) == pytest.approx([0.3, 0.21, 0.12], rel=0.1)
    assert model.target_policy_noise == pytest.approx(0.02)


def test_a_schedule_may_hold_before_it_moves():
    schedule = options.schedule("noise", [5, 1, 0.75, 0.25])
    values = [options.schedule_value(schedule, remaining) for remaining in (1, 0.75, 0.5, 0.25, 0)]
    assert values == pytest.approx([5, 5, 3, 1, 1])
    with pytest.raises(ValueError, match="start_fraction"):
        options.schedule("noise", [5, 1, 0.25, 0.75])


def small_preset(**model_kwargs):
    model_kwargs |= {"policy_kwargs": {"net_arch": [8]}}
    return prepare(Line, Line.demonstrations(), preset="off-policy", discriminator="AIRL", model_kwargs=model_kwargs)


def test_log_pi_follows_the_presets_falling_noise():
    model, callback = small_preset()
    distribution = model.learn(64, callback).policy.get_distribution(th.zeros(1, *model.observation_space.shape))
    assert distribution.distribution.stddev.item() == pytest.approx(0.045)


def test_the_preset_keeps_the_users_own_noise():
    noise = NormalActionNoise(np.zeros(1), np.ones(1))
    model, callback = small_preset(action_noise=noise)
    assert model.learn(64, callback).action_noise.base_noise is noise
    model, callback = small_preset(target_policy_noise=0.5)
    assert model.learn(64, callback).target_policy_noise == 0.5


@pytest.mark.parametrize(("name", "continuous"), [("PPO", True), ("DQN", False)])
def test_a_model_without_such_noise_is_refused(name, continuous):
    callback = tiny_callback("GAIL", Match.demonstrations(continuous=continuous), action_noise=0.1)
    with pytest.raises(ValueError, match=f"{name} adds no such noise"):
        tiny_model(name, vec(Match, continuous=continuous)).learn(16, callback)


@pytest.mark.parametrize("schedule", [0, [0.1, -0.1], lambda _: float("nan")])
def test_the_noise_must_be_positive(schedule):
    with pytest.raises(ValueError, match="action_noise"):
        tiny_model("TD3", vec(Line)).learn(16, tiny_callback("GAIL", Line.demonstrations(), action_noise=schedule))
