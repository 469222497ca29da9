"""The ``chunked`` preset, and stacks of colour frames under every preset."""

import copy

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecNormalize

from sb3_adversarial import ChunkedIQL, Demonstrations, LearnedReward, behavior_clone, export_onnx, prepare
from sb3_adversarial.cloning.chunks import random_shifts
from tests.fork import SMALL, Fork, fork_demonstrations
from tests.tasks import random_demonstrations, vec

BRIEF = {"cloning_steps": 2, "train_freq": 8, "gradient_steps": 1, "batch_size": 4, "buffer_size": 64, **SMALL}
BRIEF_ROUNDS = {"batch_size": 4, "gradient_steps": 1, "warmup_steps": 0}
pytestmark = pytest.mark.filterwarnings("ignore:The demonstrations' observations")


@pytest.fixture(scope="module")
def demonstrations():
    return fork_demonstrations()


@pytest.fixture(scope="module")
def cloned(demonstrations):
    return prepare(Fork, demonstrations, preset="chunked", seed=0, model_kwargs={"cloning_steps": 600, **SMALL})[0]


def final_sides(model, deterministic=False):
    steps = Demonstrations.record(model, vec(Fork, 20), 40, seed=0, deterministic=deterministic).transitions()
    return steps.next_obs[11::12, 0]


def test_it_follows_an_expert_of_two_ways_which_an_averaging_clone_cannot(cloned, demonstrations):
    sides = final_sides(cloned)
    assert min((sides > 0.5).mean(), (sides < -0.5).mean()) > 0.25 and (np.abs(sides) > 0.5).mean() > 0.7
    assert evaluate_policy(cloned, Monitor(Fork()), 5)[0] == 1
    # The least-squares action, given all that the observation tells, never leaves the middle.
    steps = demonstrations.transitions()

    def average(obs):
        nearest = np.linalg.norm(steps.obs - obs, axis=1).argsort()[:20]
        return obs + np.array([0, 0.2]) + [(steps.actions - steps.obs)[nearest, 0].mean(), 0]

    assert Demonstrations.record(average, Fork(), 5, seed=0).returns.mean() < 0.5


def test_the_reward_steers_it_in_a_loop_of_short_calls(cloned, demonstrations, monkeypatch):
    """The callback is shown only the episodes that go right."""
    monkeypatch.setattr("sb3_adversarial.sb3.chunked._UPDATES_PER_DOUBLING", 30)
    right = demonstrations.select(slice(0, None, 2))
    kwargs = {"cloning_steps": 1, "batch_size": 64, "gradient_steps": 24, "policy_kwargs": cloned.policy_kwargs}
    model, callback = prepare(Fork, right, preset="chunked", seed=0, model_kwargs=kwargs)
    model.policy.load_state_dict(cloned.policy.state_dict())
    for _ in range(12):
        model.learn(256, callback)
    assert (final_sides(model, deterministic=True) > 0.5).mean() > 0.8 > (final_sides(cloned) > 0.5).mean()


def test_state_holds_the_chunk_until_it_ends_or_the_episode_does(cloned):
    start, elsewhere = np.zeros((2, 2), np.float32), np.full((2, 2), 1, np.float32)
    plan = cloned.policy.plan(th.zeros(2, 2), th.zeros(2, dtype=th.int64)).detach().numpy()
    state = None
    for step in range(8):
        action, state = cloned.predict(elsewhere if step else start, state, deterministic=True)
        np.testing.assert_array_equal(action, plan[:, step])
        if step == 2:
            restarted, _ = cloned.predict(start, state, np.array([True, False]), deterministic=True)
            np.testing.assert_allclose(restarted, [plan[0, 0], plan[1, 3]], atol=1e-5)
    assert abs(cloned.predict(elsewhere, state, deterministic=True)[0][0, 1] - 1.2) < 0.15
    assert cloned.predict(start[0])[0].shape == (2,)


def test_a_saved_model_acts_alike_with_no_environment(cloned, tmp_path):
    cloned.save(tmp_path / "model")
    played = [Demonstrations.record(each, Fork(), 1, seed=0) for each in (cloned, ChunkedIQL.load(tmp_path / "model"))]
    np.testing.assert_array_equal(*(each.transitions().actions for each in played))


@pytest.mark.parametrize(
    ("make", "arguments", "message"),
    [
        (lambda: VecNormalize(vec(Fork)), {}, "Remove VecNormalize"),
        (Fork, {"callback_kwargs": {"expert_share": 0.1}}, "Use cloning_weight"),
        (Fork, {"discriminator": "AIRL"}, "Use GAIL"),
    ],
)
def test_what_cannot_work_is_refused(demonstrations, make, arguments, message):
    with pytest.raises(ValueError, match=message):
        model, callback = prepare(make(), demonstrations, preset="chunked", model_kwargs=BRIEF, **arguments)
        model.learn(8, callback)


def test_it_needs_continuous_actions_and_its_own_cloning(cloned, demonstrations):
    with pytest.raises(ValueError, match="needs continuous actions"):
        prepare("CartPole-v1", random_demonstrations(gym.make("CartPole-v1")), preset="chunked")
    with pytest.raises(ValueError, match="not cloned step by step"):
        behavior_clone(cloned, demonstrations)


class Noise(gym.Env):
    action_space = spaces.Box(-1, 1, (2,))

    def __init__(self, space):
        self.observation_space = copy.deepcopy(space)
        self.observation_space.seed(0)

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.steps += 1
        return self.observation_space.sample(), 0.0, False, self.steps == 5, {}


COLOR = spaces.Box(0, 255, (20, 24, 3), np.uint8)


def test_it_learns_and_exports_from_a_dict_with_a_camera(tmp_path):
    pytest.importorskip("onnxruntime")
    env = Noise(spaces.Dict({"camera": COLOR, "joints": spaces.Box(-1, 1, (3,)), "mode": spaces.Discrete(3)}))
    kwargs = {"model_kwargs": BRIEF, "callback_kwargs": BRIEF_ROUNDS}
    model, callback = prepare(env, random_demonstrations(env, 5), preset="chunked", seed=0, **kwargs)
    before = copy.deepcopy(model.policy.state_dict())
    model.learn(16, callback)
    changed = {name.split(".")[0] for name, x in model.policy.state_dict().items() if not th.equal(x, before[name])}
    assert changed == {"actor", "critic", "value_net"}
    assert export_onnx(model, tmp_path / "policy.onnx").endswith("-> action float[batch, 8, 2]")


@pytest.mark.parametrize("preset", ["fast", "off-policy", "chunked"])
def test_a_stack_of_colour_frames_gets_a_cnn(preset, monkeypatch, tmp_path):
    monkeypatch.setattr("sb3_adversarial.cloning.behavior_cloning._default_steps", lambda _: 20)
    env = gym.wrappers.FrameStackObservation(Noise(COLOR), 4)
    given = {"fast": {"n_steps": 8, "batch_size": 8, "n_epochs": 1}, "chunked": BRIEF}
    given["off-policy"] = {"train_freq": 8, "gradient_steps": 1, "batch_size": 4, "buffer_size": 64}
    kwargs = {"model_kwargs": given[preset], "callback_kwargs": BRIEF_ROUNDS}
    model, callback = prepare(env, expert := random_demonstrations(env, 2), preset=preset, seed=0, **kwargs)
    seen = []
    model.learn(8, callback)
    for owner in (model.policy, callback.discriminator):
        first = next(layer for layer in owner.modules() if isinstance(layer, th.nn.Conv2d))
        first.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][0, :, :20, :24]))
    steps = expert.transitions()
    callback.reward.save(tmp_path / "reward.zip")
    assert np.isfinite(LearnedReward.load(tmp_path / "reward.zip")(steps.obs, steps.actions, steps.next_obs)).all()
    seen.clear()
    model.policy.predict(steps.obs[4])
    callback.discriminator.preprocessor.extract(callback.discriminator.preprocessor.prepare(steps.take([4])))
    expected = steps.obs[4].transpose(0, 3, 1, 2).reshape(12, 20, 24) / 255
    assert sum(np.allclose(each.detach(), expected) for each in seen) >= 1 + (preset != "off-policy")


def test_it_finds_a_dot_in_an_image_between_the_places_that_it_has_seen():
    def pictures(columns):
        images = np.zeros((len(columns), 24, 48, 1), np.uint8)
        for image, column in zip(images, columns, strict=True):
            image[10:14, column - 2 : column + 2] = 255
        return images

    shown = np.tile(np.arange(4, 45, 4), 4)
    actions = np.repeat((shown[:, None] - 24) / 24, 2, axis=1)
    expert = Demonstrations.from_arrays(pictures(shown), actions, terminals=np.ones(len(shown), bool))
    env = Noise(spaces.Box(0, 255, (24, 48, 1), np.uint8))
    kwargs = {"cloning_steps": 300, "buffer_size": 64, "policy_kwargs": {"chunk_length": 1, "net_arch": [64, 64]}}
    model, _ = prepare(env, expert, preset="chunked", seed=0, model_kwargs=kwargs)
    unseen = np.array([10, 22, 38])
    found = model.predict(pictures(np.repeat(unseen, 20)))[0].reshape(3, -1).mean(axis=1)
    np.testing.assert_allclose(24 * found + 24, unseen, atol=2)


def test_a_shift_moves_all_frames_of_a_stack_alike():
    stacks = th.zeros(50, 2, 50, 50, 3, dtype=th.uint8)
    stacks[:, :, 25, 25] = 255
    shifted = random_shifts(stacks)
    places = shifted[:, 0, :, :, 0].nonzero()[:, 1:] - 25
    assert th.equal(shifted[:, 0], shifted[:, 1]) and len(places) == 50
    assert places.unique().tolist() == [-2, -1, 0, 1, 2]
