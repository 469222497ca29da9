"""Behaviour cloning, and the warm-up that protects it."""

from unittest.mock import patch

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecNormalize

from sb3_adversarial import Demonstrations, TrainDiscriminatorCallback, behavior_clone
from sb3_adversarial.core.quick_fit import QuickFit
from tests.tasks import (
    DISCRETE_ONLY,
    OFF_POLICY,
    ON_POLICY,
    Hook,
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

QUICK = {"epochs": 15, "batch_size": 32, "learning_rate": 2e-2}


@pytest.mark.parametrize(
    ("name", "continuous", "model_kwargs"),
    [
        *((name, name not in DISCRETE_ONLY, {}) for name in (*ON_POLICY, *OFF_POLICY)),
        ("PPO", False, {}),
        ("PPO", True, {"use_sde": True, "policy_kwargs": {"squash_output": True}}),
        ("SAC", True, {"use_sde": True}),
    ],
)
def test_every_kind_of_actor_is_fitted_in_the_environments_units(name, continuous, model_kwargs):
    model = tiny_model(name, vec(Match, continuous=continuous), **dict(model_kwargs))
    behavior_clone(model, Match.demonstrations(continuous=continuous), **QUICK)
    steps = Demonstrations.record(model, Match(continuous), 3, seed=1).transitions()
    np.testing.assert_allclose(steps.actions, steps.obs if continuous else steps.obs[:, 0] > 0, atol=0.25)


def test_dict_observations():
    model = tiny_model("PPO", VecNormalize(vec(Match, form="dict"), norm_obs_keys=["noise"]))
    behavior_clone(model, Match.demonstrations(form="dict"), **QUICK)
    assert mean_return(model, Match(form="dict")) == pytest.approx(1)


def test_vecnormalize_takes_its_statistics_from_the_data():
    expert, model = Line.demonstrations(), tiny_model("PPO", VecNormalize(vec(Line)))
    behavior_clone(model, expert, **QUICK)
    statistics, obs = model.get_vec_normalize_env().obs_rms, expert.transitions().obs
    np.testing.assert_allclose([statistics.mean, statistics.var], [obs.mean(0), obs.var(0)], atol=1e-3)
    assert mean_return(model, Line()) == pytest.approx(3, abs=0.5)
    model.learn(400, tiny_callback("GAIL", expert, reward_weight=-1))
    np.testing.assert_allclose([statistics.mean, statistics.var], [obs.mean(0), obs.var(0)], atol=1e-2)


def test_it_stops_early_and_keeps_the_best_epoch():
    def clone(**kwargs):
        task = {"action_space": spaces.Discrete(3)}  # Continuous actions get two fits, and either may win.
        model = tiny_model("PPO", vec(Noise, **task), policy_kwargs={"net_arch": [64, 64]})
        history = behavior_clone(
            model, random_demonstrations(Noise(**task), 12), learning_rate=1e-2, epochs=500, **kwargs
        )
        return history["validation_loss"], weights(model.policy)

    (losses, kept), (more_losses, kept_later) = clone(patience=40), clone(patience=45)
    assert len(more_losses) - 5 == len(losses) == np.argmin(losses) + 41
    assert th.equal(kept, kept_later)


def test_it_shows_progress_and_leaves_the_random_stream_alone(capsys):
    model, expert = tiny_model("PPO", vec(Match)), Match.demonstrations()
    before = th.get_rng_state()
    history = behavior_clone(model, expert, epochs=3, validation_fraction=0, progress_bar=True)
    assert (len(history["train_loss"]), history["validation_loss"]) == (3, [])
    assert th.equal(before, th.get_rng_state()) and "Cloning" in capsys.readouterr().err


def test_it_needs_actions():
    with pytest.raises(ValueError, match="needs actions"):
        behavior_clone(tiny_model("PPO", vec(Line)), Demonstrations.load(Line.demonstrations(), actions=False))


@pytest.mark.parametrize("name", [name for name in (*ON_POLICY, *OFF_POLICY) if "DQN" not in name])
def test_in_the_warm_up_only_the_critic_learns(name):
    env = Match(name not in DISCRETE_ONLY)
    model, seen = tiny_model(name, vec(Match, continuous=env.continuous)), {}

    def look(_):
        if name == "MaskablePPO":
            behaviour = model.policy.get_distribution(th.ones(1, 1)).distribution.probs.detach().numpy()
        else:
            behaviour = model.predict(np.ones(1, np.float32), deterministic=True)[0]
        seen[model.num_timesteps] = behaviour.tolist(), weights(model.policy)

    model.learn(96, [tiny_callback("GAIL", random_demonstrations(env), warmup_steps=32), Hook(rollout_start=look)])
    assert seen[0][0] == seen[32][0] != seen[80][0]
    assert not th.equal(seen[0][1], seen[32][1])


def test_dqn_has_no_warm_up():
    with pytest.raises(ValueError, match="learning_starts"):
        tiny_model("DQN", vec(Match)).learn(8, tiny_callback("GAIL", Match.demonstrations(), warmup_steps=4))


def test_a_warm_start_learns_in_steps_that_are_too_few_without_it():
    def error(clone):
        model, expert = quick_ppo(vec(Line, 8), learning_rate=3e-4), Line.demonstrations()
        if clone:
            behavior_clone(model, expert, **QUICK)
        model.learn(1024, TrainDiscriminatorCallback("GAIL", expert, warmup_steps=512))
        steps = Demonstrations.record(model, Line(), 20, seed=0, deterministic=False).transitions()
        return np.abs(steps.next_obs[9::10, 0] - 3).mean()

    assert error(clone=True) < 0.5 < 1.5 < error(clone=False)


def _cloned_wave(monkeypatch, name, **kwargs):
    """The gradient steps that cloning took on 400 steps of a wave, and the clone's mean error."""
    monkeypatch.setattr("sb3_adversarial.cloning.behavior_cloning._default_steps", lambda _: 100)
    obs = np.random.default_rng(0).uniform(-1, 1, (400, 1)).astype(np.float32)
    wave = 1.5 * np.sin(8 * obs)
    policy_kwargs = {"net_arch": [32, 32], "activation_fn": th.nn.ReLU}
    model = tiny_model(name, vec(Match, continuous=True), policy_kwargs=policy_kwargs)
    with patch.object(QuickFit, "step", autospec=True, side_effect=QuickFit.step) as step:
        behavior_clone(model, {"observations": obs, "actions": wave}, batch_size=72, **kwargs)
    return step.call_count, np.abs(model.predict(obs, deterministic=True)[0] - wave).mean()


def test_an_exact_expert_is_fitted_for_longer_unless_epochs_are_given(monkeypatch):
    short_steps, short_error = _cloned_wave(monkeypatch, "PPO", epochs=20)
    long_steps, long_error = _cloned_wave(monkeypatch, "PPO")
    assert (short_steps, long_steps) == (2 * 100, 2 * 100 + 2 * 400)
    assert long_error < short_error / 3


def test_an_off_policy_clone_is_not_fitted_for_longer(monkeypatch):
    assert _cloned_wave(monkeypatch, "TD3")[0] == 2 * 100
