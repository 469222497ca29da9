"""Making, handling, checking and saving demonstrations."""

import copy

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_adversarial import Demonstrations
from sb3_adversarial.core.observations import stack
from tests.episodes import FLAT, LAST, OBS, assert_is_the_sample
from tests.tasks import Counter, Noise, random_demonstrations, tiny_callback, tiny_model, vec

SAMPLE = Demonstrations.from_arrays(**FLAT)
PLAIN_SPACES = [
    spaces.Box(-1, 1, (3,)),
    spaces.Box(-1, 1, (2, 2), np.float64),
    spaces.Discrete(4),
    spaces.MultiDiscrete([2, 3]),
    spaces.MultiBinary(3),
]
IMAGE = spaces.Box(0, 255, (4, 5, 3), np.uint8)


@given(
    st.sampled_from([*PLAIN_SPACES, IMAGE, spaces.Dict({"camera": IMAGE, "a/$ü": spaces.Discrete(3)})]),
    st.sampled_from(PLAIN_SPACES),
    st.lists(st.tuples(st.integers(1, 6), st.booleans()), min_size=1, max_size=5),
    st.booleans(),
)
def test_any_episodes_survive_a_round_trip_and_no_transition_crosses_a_boundary(
    tmp_path_factory, obs_space, action_space, episodes, with_finals
):
    obs_space, action_space, rows = copy.deepcopy(obs_space), copy.deepcopy(action_space), []
    obs_space.seed(0), action_space.seed(0)
    for length, terminated in episodes:
        obs = [obs_space.sample() for _ in range(length + 1)]
        for t, is_last in enumerate(np.arange(length) == length - 1):
            rows.append((obs[t], action_space.sample(), obs[t + 1], is_last and terminated, is_last))
    obs, actions, next_obs, terminals, ends = map(stack, zip(*rows, strict=True))
    path = tmp_path_factory.mktemp("round_trip") / "expert"
    Demonstrations.from_arrays(
        obs,
        actions,
        next_observations=next_obs if with_finals else None,
        terminals=terminals,
        timeouts=ends & ~terminals,
    ).save(path)
    loaded = Demonstrations.load(path)
    whole = [row[:4] for row in rows if with_finals or not row[4]]
    assert loaded.episode_lengths.tolist() == [length for length, _ in episodes] and len(loaded) == len(whole)
    if whole:
        steps = loaded.transitions()
        expected = list(map(stack, zip(*whole, strict=True)))
        np.testing.assert_equal([steps.obs, steps.actions, steps.next_obs, steps.terminated], expected)


def test_from_arrays_keeps_its_own_copy():
    arrays = copy.deepcopy(FLAT)
    demonstrations = Demonstrations.from_arrays(**arrays)
    for array in arrays.values():
        array[...] = 0
    assert_is_the_sample(demonstrations)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"actions": FLAT["actions"][1:]}, "10 rows but actions has 9"),
        ({"observations": np.where(LAST[:, None], np.nan, FLAT["observations"])}, "NaN.*row 3"),
        ({"terminals": np.arange(10)}, "true/false"),
        ({"next_observations": np.zeros((10, 2))}, "must match"),
        ({"observations": []}, "empty"),
        ({"contexts": np.arange(10)}, "whole episode"),
    ],
)
def test_bad_arrays(change, message):
    with pytest.raises(ValueError, match=message):
        Demonstrations.from_arrays(**FLAT | change)


def test_unmarked_ends_serve_whatever_needs_no_next_observation():
    steps = random_demonstrations(Noise()).transitions()
    expert = Demonstrations.from_arrays(steps.obs, steps.actions)
    with pytest.warns(UserWarning, match="mark the ends"):
        tiny_model("PPO", vec(Noise)).learn(32, tiny_callback("GAIL", expert))
    with pytest.raises(ValueError, match="episode_length="):
        tiny_model("PPO", vec(Noise)).learn(32, tiny_callback("AIRL", expert))


def test_selecting_splitting_joining_and_filtering():
    np.testing.assert_array_equal(SAMPLE.select(-1).transitions().next_obs, OBS[2][1:])
    assert_is_the_sample(Demonstrations.join([SAMPLE.select(slice(2)), SAMPLE.select([False, False, True])]))
    first, rest = SAMPLE.split(0.34)
    assert first.n_episodes == 1
    assert sorted(Demonstrations.join([first, rest]).transitions().obs[:, 0]) == sorted(FLAT["observations"][:, 0])
    assert SAMPLE.filter_by_return(maximum=5).episode_lengths.tolist() == [2]
    with pytest.raises(ValueError, match=r"they span \[2, 8\]"):
        SAMPLE.filter_by_return(100)


def test_a_subsample_holds_true_transitions_also_after_saving(tmp_path):
    SAMPLE.subsample(4).save(tmp_path / "few.npz")
    steps = Demonstrations.load(tmp_path / "few.npz").transitions()
    rows = [FLAT["observations"].tolist().index(obs) for obs in steps.obs.tolist()]
    assert len(set(rows)) == 4
    np.testing.assert_array_equal(steps.next_obs, FLAT["next_observations"][rows])


def test_summary():
    for fact in ("3 (1 terminated), of 2 to 4 steps", "transitions: 10", "(3,) float64", "returns: 6.0"):
        assert fact in SAMPLE.summary()


def test_a_failed_save_leaves_the_good_file(tmp_path, monkeypatch):
    def fill_the_disk(file, **_):
        file.write(b"PK half")
        raise OSError("No space left on device")

    SAMPLE.save(path := tmp_path / "expert.npz")
    monkeypatch.setattr(np, "savez", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        SAMPLE.select(0).save(path)
    assert list(tmp_path.iterdir()) == [path]
    assert_is_the_sample(Demonstrations.load(path))


@pytest.mark.parametrize("make", [Counter, lambda: vec(Counter, 1), lambda: gym.vector.SyncVectorEnv([Counter])])
def test_recording_keeps_true_final_observations_and_clipped_actions(make):
    steps = Demonstrations.record(lambda _: [9.0], make(), 2).transitions()
    assert steps.obs[:, 0].tolist() == [0, 1, 10, 11, 12] and steps.next_obs[:, 0].tolist() == [1, 2, 11, 12, 13]
    assert steps.terminated.tolist() == [False, True, False, False, False] and (steps.actions == 0.5).all()


def test_recording_does_not_favour_short_episodes():
    env = DummyVecEnv([lambda limit=limit: gym.make("Pendulum-v1", max_episode_steps=limit) for limit in (2, 30)])
    assert sorted(Demonstrations.record(lambda _: [0.0], env, 4).episode_lengths) == [2, 2, 30, 30]


@pytest.mark.parametrize("on_its_own_env", [False, True])
def test_a_model_acts_through_its_vecnormalize_and_the_recording_is_raw(on_its_own_env):
    model = tiny_model("PPO", normalizer := VecNormalize(vec(Noise))).learn(32)
    count = normalizer.obs_rms.count
    steps = Demonstrations.record(model, normalizer if on_its_own_env else Noise(), 4, seed=0).transitions()
    assert steps.obs.min() >= 1 and steps.next_obs.min() >= 1 and (steps.rewards % 1 == 0).all()
    np.testing.assert_allclose(
        steps.actions, model.predict(normalizer.normalize_obs(steps.obs), deterministic=True)[0], atol=1e-6
    )
    assert normalizer.obs_rms.count == count and normalizer.training


def test_a_recurrent_model_keeps_its_memory_within_an_episode_only():
    model = tiny_model("RecurrentPPO", vec(Noise))
    recorded = Demonstrations.record(model, Noise(), 3, seed=0)
    for index in range(3):
        state, steps = None, recorded.select(index).transitions()
        for obs, action in zip(steps.obs, steps.actions, strict=True):
            expected, state = model.predict(obs, state, deterministic=True)
            np.testing.assert_allclose(action, expected, atol=1e-7)


UNIFORM = np.random.default_rng(0).uniform(1, 5, (100, 3))
CHOICES = np.arange(100) % 3


@pytest.mark.parametrize(
    ("obs", "actions", "env", "message"),
    [
        (UNIFORM[:, :2], None, Noise(), r"shape \(2,\).*shape \(3,\)"),
        (UNIFORM, CHOICES, Noise(), "actions have shape"),
        (UNIFORM, CHOICES + 1, Noise(None, spaces.Discrete(3)), "hold 3 in row 2"),
        (UNIFORM, CHOICES / 2, Noise(None, spaces.Discrete(3)), "hold 0.5 in row 1"),
        ({"arm": UNIFORM}, None, Noise(spaces.Dict({"hand": spaces.Box(1, 5, (3,))})), "arm.*hand"),
        (np.full((9, 4, 5, 3), 0.5), None, Noise(IMAGE), "raw uint8"),
    ],
)
def test_what_is_certainly_wrong_is_an_error(obs, actions, env, message):
    with pytest.raises(ValueError, match=message):
        Demonstrations.from_arrays(obs, actions).check(env)


@pytest.mark.parametrize(
    ("obs", "actions", "env", "message"),
    [
        (UNIFORM * [1, 10, 1], None, Noise(), r"leave the observation space in columns \[1\]"),
        ((UNIFORM - 3) / UNIFORM.std(), None, Noise(), "look normalised already"),
        (UNIFORM * [1, 1, 0] + [0, 0, 2], None, Noise(), r"constant in columns \[2\]"),
        (UNIFORM, np.eye(3)[CHOICES], Noise(None, spaces.Discrete(3)), "one-hot"),
        (UNIFORM, CHOICES - 1.0, Noise(None, spaces.Box(-2, 2, (1,))), r"scaled to \[-1, 1\]"),
    ],
)
def test_what_is_suspicious_gets_one_warning(obs, actions, env, message):
    with pytest.warns(UserWarning, match=message) as caught:
        Demonstrations.from_arrays(obs, actions).check(env)
    assert len(caught) == 1


def test_good_demonstrations_draw_no_warning():
    assert random_demonstrations(Noise(), 30).check(VecNormalize(vec(Noise))) == []
