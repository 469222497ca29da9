"""Cloning and training do not depend on the units of observations and actions."""

import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import PPO

from sb3_adversarial import Demonstrations, behavior_clone, prepare, prepare_retraining, save_policy
from sb3_adversarial.core.action_range import action_range
from tests.tasks import Line, Noise, mean_return, random_demonstrations, tiny_callback, tiny_model, vec


class Rescaled(Line):
    """Observations are multiplied by ``scales``, and actions run from ``low`` to ``high`` within ``bound``."""

    def __init__(self, scales=(1, 1), low=-1.0, high=1.0, bound=None):
        super().__init__()
        self.scales, self.low, self.high = np.float32(scales), low, high
        self.observation_space = spaces.Box(-np.inf, np.inf, (2,))
        self.action_space = spaces.Box(low, high, (1,)) if bound is None else spaces.Box(-bound, bound, (1,))

    def observe(self):
        return super().observe() * self.scales

    def step(self, action):
        return super().step(np.clip(2 * (action - self.low) / (self.high - self.low) - 1, -1, 1))

    def expert(self):
        rng = np.random.default_rng(0)

        def act(obs):
            move = np.clip(3 - obs[0] / self.scales[0] + 0.3 * rng.normal(), -1, 1)
            return [self.low + (move + 1) / 2 * (self.high - self.low)]

        return Demonstrations.record(act, self, 8, seed=0)


def random_units(seed):
    rng = np.random.default_rng(seed)
    width = 10 ** rng.uniform(-2, 3)
    low = rng.choice([0, -width / 2, 3 * width])
    return {
        "scales": rng.permutation([10 ** rng.uniform(2, 5), 10 ** rng.uniform(-4, -2)]),
        "low": low,
        "high": low + width,
    }


def positions(preset, units):
    """Where the policy takes the point, as cloned and after some updates."""
    off_policy = preset == "off-policy"
    small = {"policy_kwargs": {"net_arch": [16, 16], "averaged_steps": 5}} if off_policy else {"n_epochs": 2}
    model, callback = prepare(
        lambda: Rescaled(**units),
        Rescaled(**units).expert(),
        preset=preset,
        seed=0,
        model_kwargs=small,
        callback_kwargs={"warmup_steps": 0},
    )

    def play():
        return Demonstrations.record(model, Rescaled(**units), 3, seed=1).transitions().rewards.reshape(3, -1).cumsum(1)

    cloned = play()
    model.learn(256 if off_policy else 1024, callback)
    return np.array([cloned, play()])


@pytest.mark.parametrize("preset", ["frugal", "off-policy"])
def test_a_preset_does_the_same_in_any_units(preset):
    expected = positions(preset, {})
    assert not np.allclose(*expected, atol=1e-3)
    for seed in range(3):
        np.testing.assert_allclose(positions(preset, random_units(seed)), expected, atol=0.15)


@pytest.mark.parametrize("name", ["PPO", "TD3"])
@pytest.mark.parametrize("units", [{"scales": (1e5, 1e-2), "low": 0, "high": 1000}, {"low": -1e-3, "high": 1e-3}])
def test_a_model_of_ones_own_is_cloned_in_any_units(name, units):
    model = tiny_model(name, vec(Rescaled, **units), policy_kwargs={"net_arch": [32, 32]})
    behavior_clone(model, Rescaled(**units).expert())
    assert mean_return(model, Rescaled(**units)) == pytest.approx(3, abs=0.4)


def test_placeholder_bounds_do_not_set_the_noise():
    expert = Demonstrations.record(
        lambda obs: [np.clip(3 - obs[0] + 2 * obs[1], -1, 1)], Rescaled(bound=100), 8, seed=0
    )
    with pytest.warns(UserWarning, match="look scaled"):
        model, _ = prepare(Rescaled(bound=100), expert, seed=0)
    assert model.policy.log_std.exp().item() == pytest.approx(0.06, rel=0.1)


def test_the_range_of_actions():
    space = spaces.Box(np.float32([-100, -1, -100]), np.float32([100, 1, 100]))
    low, high = action_range(space, np.array([[-1, 0.2, 7], [1, 0.6, 7]]))
    np.testing.assert_allclose([low, high], [[-1.2, -1, 5.8], [1.2, 1, 8.2]])


def test_retraining_measures_the_spread_of_values_far_from_zero():
    space = spaces.Box(5e6, 5e6 + 2, (1,), np.float64)
    callback = tiny_callback("GAIL", random_demonstrations(Noise(space)))
    tiny_model("PPO", Noise(space)).learn(8, callback)
    model = prepare_retraining(lambda: Noise(space), callback.reward, seed=0, model_kwargs={"n_epochs": 1}).learn(1)
    assert model.get_vec_normalize_env().obs_rms.var[0] ** 0.5 == pytest.approx(2 / 12**0.5, rel=0.1)


def test_save_policy_writes_one_file_or_says_that_it_could_not(tmp_path):
    units = {"scales": (1e-2, 1)}
    model, _ = prepare(Rescaled(**units), Rescaled(**units).expert(), seed=0)
    save_policy(model, tmp_path / "policy")
    assert mean_return(PPO.load(tmp_path / "policy"), Rescaled(**units)) == pytest.approx(3, abs=0.4)
    model.get_vec_normalize_env().clip_obs = 1.0
    with pytest.warns(UserWarning, match="vecnormalize.pkl"):
        save_policy(model, tmp_path / "clipped.zip")
    assert sorted(path.name for path in tmp_path.rglob("*.*")) == ["clipped.zip", "policy.zip", "vecnormalize.pkl"]


def test_a_vec_env_that_cannot_be_seeded(monkeypatch):
    def refuse(_=None):
        raise NotImplementedError

    monkeypatch.setattr(env := vec(Line), "seed", refuse)
    with pytest.warns(UserWarning, match="cannot be seeded"):
        model, callback = prepare(env, Line.demonstrations().select(0), seed=0, model_kwargs={"n_steps": 256})
    assert model.learn(1, callback).seed == 0
