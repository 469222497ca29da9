"""Recording from environments and models of other people's making."""

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.vec_env import VecNormalize

from sb3_adversarial import Demonstrations
from sb3_adversarial.recording import policy as recording
from tests.tasks import Noise, algorithm, tiny_model, vec
from tests.third_party import FinalAfterReset, InPlace, Unlabelled, Walk


def assert_true_walks(recorded, n_transitions):
    steps = recorded.transitions()
    np.testing.assert_allclose(steps.next_obs, steps.obs + 1)
    assert len(steps) == n_transitions and not steps.terminated.any()


MODES = [mode.value for mode in getattr(gym.vector, "AutoresetMode", ())]
needs_modes = pytest.mark.skipif(not MODES, reason="needs Gymnasium 1.1")


def cart_poles(mode=None):
    options = {} if mode is None else {"autoreset_mode": mode}
    return gym.vector.SyncVectorEnv([lambda: gym.make("CartPole-v1")] * 3, **options)


def assert_true_falls(env, seed=0):
    recorded = Demonstrations.record(lambda obs: int(obs[2] > 0), env, 9, seed)
    steps = recorded.transitions()
    np.testing.assert_allclose(steps.next_obs[:, 0], steps.obs[:, 0] + 0.02 * steps.obs[:, 1], atol=1e-6)
    assert (abs(steps.next_obs[steps.terminated, 2]) > 0.2).sum() == 9 == recorded.n_episodes
    assert (recorded.returns == recorded.episode_lengths).all()


@pytest.mark.parametrize("mode", [None, *MODES])
def test_every_kind_of_autoreset_gives_possible_transitions(mode):
    assert_true_falls(cart_poles(mode))


@needs_modes
def test_an_environment_that_is_vectorised_by_hand():
    assert_true_falls(gym.make_vec("CartPole-v1", 3))


class Pool(gym.Env):
    """As EnvPool: a gymnasium.Env with one environment's spaces, which resets a step later and takes no seed."""

    all_env_ids, is_async = np.arange(3), False

    def __init__(self):
        self.inner = cart_poles("NextStep")
        self.observation_space, self.action_space = self.inner.single_observation_space, self.inner.single_action_space
        self.step = self.inner.step

    def reset(self):
        return self.inner.reset(seed=0)


@needs_modes
def test_envpool():
    with pytest.warns(UserWarning, match="cannot be seeded"):
        assert_true_falls(Pool())


@needs_modes
def test_a_same_step_reset_under_wrappers_that_rearrange_info():
    assert_true_falls(gym.wrappers.vector.DictInfoToList(cart_poles("SameStep")))

    class Nesting(gym.vector.VectorWrapper):
        def step(self, actions):
            *step, info = self.env.step(actions)
            return *step, {"extras": info}

    with pytest.warns(UserWarning, match="without their last observation"):
        recorded = Demonstrations.record(lambda obs: int(obs[2] > 0), Nesting(cart_poles("SameStep")), 9, seed=0)
    steps = recorded.transitions()
    np.testing.assert_allclose(steps.next_obs[:, 0], steps.obs[:, 0] + 0.02 * steps.obs[:, 1], atol=1e-6)
    assert len(steps) == recorded.returns.sum() - 9


class WithMission(gym.ObservationWrapper):
    def __init__(self):
        super().__init__(Walk())
        self.observation_space = gym.spaces.Dict(place=Walk.observation_space, mission=gym.spaces.Text(9))

    def observation(self, observation):
        return {"place": observation, "mission": "up" if observation[0] % 2 < 1 else "down"}


@pytest.mark.parametrize("make", [WithMission, lambda: gym.vector.SyncVectorEnv([WithMission] * 2)])
def test_text_is_shown_to_the_policy_and_not_recorded(make):
    recorded = Demonstrations.record(lambda obs: [float(obs["mission"] == "up")], make(), 4, seed=0)
    steps = recorded.transitions()
    assert list(steps.obs) == ["place"] and "Not used: ['mission']" in recorded.summary()
    np.testing.assert_array_equal(steps.actions, steps.obs["place"] % 2 < 1)
    np.testing.assert_allclose(steps.next_obs["place"], steps.obs["place"] + 1)


def test_arrays_that_are_updated_in_place_are_copied():
    assert_true_walks(Demonstrations.record(lambda _: [0.0], InPlace(Walk()), 3), 12)
    action = np.zeros(1)

    def policy(obs):
        action[:] = obs / 200
        return action

    steps = Demonstrations.record(policy, vec(Walk), 2, seed=0).transitions()
    np.testing.assert_allclose(steps.actions, steps.obs / 200, rtol=1e-6)


@pytest.mark.parametrize(
    "make", [lambda: FinalAfterReset(vec(Walk, length=20)), lambda: vec(lambda: InPlace(Walk(20)))]
)
def test_overwritten_last_observations_are_left_out(make):
    with pytest.warns(UserWarning, match="without their last observation"):
        assert_true_walks(Demonstrations.record(lambda _: [0.0], make(), 4, seed=0), 4 * 19)


def test_unreported_time_outs_are_inferred_and_can_be_overridden():
    env = Unlabelled(vec(Walk))
    env.seed = lambda seed: env.no_such_method
    with pytest.warns(UserWarning, match="cannot be seeded"):
        recorded = Demonstrations.record(lambda _: [0.0], env, 4, seed=0)
    assert_true_walks(recorded, 16)
    assert Demonstrations.load(recorded, ends="terminated").transitions().terminated.sum() == 4


@pytest.mark.parametrize("name", ["PPO", "SAC"])
def test_a_loaded_model_asks_for_its_statistics_and_takes_them(name, tmp_path):
    model = tiny_model(name, VecNormalize(vec(Noise))).learn(16)
    model.save(tmp_path / "model.zip")
    model.get_env().save(tmp_path / "statistics.pkl")
    loaded = algorithm(name).load(tmp_path / "model.zip", device="cpu")
    with pytest.warns(UserWarning, match="vecnormalize="):
        Demonstrations.record(loaded, Noise(), 1)
    found = Demonstrations.record(loaded, Noise(), 2, seed=0, vecnormalize=tmp_path / "statistics.pkl").transitions()
    expected = Demonstrations.record(model, Noise(), 2, seed=0).transitions()
    np.testing.assert_array_equal(np.hstack([found.obs, found.actions]), np.hstack([expected.obs, expected.actions]))
    with pytest.raises(ValueError, match="Leave out vecnormalize"):
        Demonstrations.record(model, Noise(), 1, vecnormalize=model.get_env())


def test_an_episode_that_never_ends_is_stopped_unless_there_is_a_time_limit(monkeypatch):
    monkeypatch.setattr(recording, "ENDLESS", 50)
    with pytest.raises(ValueError, match="max_episode_steps"):
        Demonstrations.record(lambda _: [0.0], Walk(None), 1)
    assert len(Demonstrations.record(lambda _: [0.0], gym.wrappers.TimeLimit(Walk(None), 60), 1)) == 60


def test_a_model_plays_an_integer_box_with_the_fractions_that_it_trained_with():
    env = Noise(action_space=gym.spaces.Box(-5, 5, (2,), np.int64))
    model = tiny_model("PPO", env)
    steps = Demonstrations.record(model, env, 2, seed=0).transitions()
    np.testing.assert_allclose(steps.actions, model.predict(steps.obs, deterministic=True)[0], atol=1e-6)
    assert (steps.actions % 1).all()
