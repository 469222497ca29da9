"""GAN-GCL, and the segments that it is trained on."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch as th
from hypothesis import given
from hypothesis import strategies as st

from sb3_adversarial import Demonstrations, LearnedReward, TrainDiscriminatorCallback, prepare
from sb3_adversarial.adversarial.segments import segment_rows
from sb3_adversarial.discriminators.gan_gcl import GANGCL
from tests.adversarial.test_learning import unpaid
from tests.discriminators.test_discriminators import STEPS, linear, train
from tests.tasks import Counter, Match, mean_return, quick_ppo, random_demonstrations, tiny_callback, tiny_model, vec


def softplus(x):
    return math.log1p(math.exp(x))


@pytest.mark.parametrize(
    ("length", "loss"),
    [
        (2, (softplus(-1) + softplus(-0.5)) / 2),
        (1, (softplus(0) + softplus(-1) + softplus(-1) + softplus(0.5)) / 4),
    ],
)
def test_the_logit_is_summed_over_a_segment(length, loss):
    # With f = −s and log π = −1, −2, the expert's terms are 0, 1 and the policy's −1, 0.5.
    expert, policy = (replace(STEPS, obs=np.array(obs)[:, None]) for obs in ([1.0, 1.0], [2.0, 1.5]))
    gcl = linear(GANGCL, [-1.0], inputs=["obs"], segment_length=length)
    assert train(gcl, expert, policy)["loss"] == pytest.approx(loss)


@pytest.mark.parametrize(
    ("kwargs", "weight", "paid", "exported"),
    [
        ({}, [1.0, 10.0], [32, 44], [31, 42]),
        ({"reward": "f"}, [1.0, 10.0], [31, 42], [31, 42]),
        ({"inputs": ["obs"]}, [1.0], [1, 2], [1, 2]),
    ],
)
def test_rewards(kwargs, weight, paid, exported):
    gcl = linear(GANGCL, weight, **kwargs)
    assert gcl.policy_reward(gcl.encode(STEPS)).tolist() == paid
    assert gcl.exported_reward(gcl.encode(STEPS)).tolist() == exported


def test_a_segment_is_a_whole_episode_or_leads_up_to_its_row():
    ids = np.array([0, 1, 0, 1, 0, 1, 2, 1])  # Two environments. Episode 0 has 3 steps, and episode 1 has 4.
    assert segment_rows(ids, np.array([2, 7, 1, 6]), 3).reshape(4, 3).tolist() == [
        [0, 2, 4],
        [3, 5, 7],
        [2, 4, 1],
        [5, 7, 6],
    ]


@given(st.lists(st.integers(0, 3), min_size=1, max_size=12), st.integers(1, 15))
def test_segments_weigh_every_step_alike(ids, length):
    counts = np.bincount(ids)
    if length not in counts or set(counts) <= {0, length}:
        assert (np.bincount(segment_rows(np.array(ids), np.arange(len(ids)), length)) == length).all()


class Clock(Counter):
    """Observes its own number in the hundreds, and the steps that it has taken in all of its episodes."""

    def __init__(self, number):
        super().__init__()
        self.now = 100 * number

    def reset(self, **kwargs):
        return np.float32([self.now]), super().reset(**kwargs)[1]

    def step(self, action):
        self.now += 1
        return np.float32([self.now]), 0.0, False, self.now % 20 == 0, {}


class Watched(GANGCL):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, normalize_inputs=False, **kwargs)
        self.seen = []

    def objective(self, inputs):
        self.seen.append(inputs.obs.detach().numpy().reshape(2, -1, self.segment_length))
        return super().objective(inputs)


def segments_seen(model, demonstrations, steps, **kwargs):
    model.learn(steps, callback := tiny_callback(Watched, demonstrations, **kwargs))
    return callback.discriminator.seen[-1]


def clocks():
    numbers = iter(range(3))
    return vec(lambda: Clock(next(numbers)), 3)


def test_short_rollouts_are_joined_into_whole_episodes():
    model, expert = tiny_model("PPO", clocks(), n_steps=4, batch_size=12), random_demonstrations(Clock(9))
    seen = segments_seen(model, expert, 120, batch_size=130)
    assert seen.shape == (2, 6, 20) and (np.diff(seen) == 1).all() and (seen[..., 0] % 20 == 0).all()
    assert seen[0].min() >= 900 and seen[1].max() < 300


def test_off_policy_segments_follow_one_environment_round_a_full_buffer():
    model = tiny_model("SAC", clocks(), buffer_size=60, learning_starts=90)
    kwargs = {"batch_size": 200, "train_freq": 12, "discriminator_kwargs": {"segment_length": 5}}
    gaps = np.diff(segments_seen(model, random_demonstrations(Clock(9)), 108, **kwargs)[1])
    assert set(gaps.ravel()) == {1, -19}  # The buffer's newest step comes before its oldest.


@pytest.mark.parametrize(("marked", "length"), [(True, 2), (False, 16)])
def test_the_default_length_with_unequal_or_unmarked_episodes(marked, length):
    expert = random_demonstrations(Counter(), 9)
    if not marked:
        expert = Demonstrations.from_arrays(expert.transitions().obs, expert.transitions().actions)
    model = tiny_model("PPO", vec(Counter), n_steps=4)
    if marked:
        seen = segments_seen(model, expert, 8)
    else:
        with pytest.warns(UserWarning, match="do not say where theirs end"):
            seen = segments_seen(model, expert, 8)
    assert seen.shape == (2, 16 // length, length)


def test_a_segment_must_fit_in_a_batch():
    callback = tiny_callback("gan-gcl", Match.demonstrations(), discriminator_kwargs={"segment_length": 17})
    with pytest.raises(ValueError, match="17 steps does not fit in batch_size=16"):
        tiny_model("PPO", Match()).learn(8, callback)


def test_it_learns():
    model = quick_ppo(unpaid(Match)).learn(1500, TrainDiscriminatorCallback("GAN-GCL", Match.demonstrations()))
    assert mean_return(model, Match(), deterministic=False) > 0.9


def test_prepare_saving_and_resuming(tmp_path):
    expert = Match.demonstrations()
    options = {"model_kwargs": {"n_steps": 8, "batch_size": 8}, "callback_kwargs": {"gradient_steps": 2}}
    model, callback = prepare(Match(), expert, discriminator="GAN-GCL", seed=0, **options)
    model.learn(16, callback)
    callback.save(tmp_path / "callback.zip")
    callback.reward.save(tmp_path / "reward.zip")
    assert LearnedReward.load(tmp_path / "reward.zip")([1.0], 1) == callback.reward([1.0], 1)
    loaded = TrainDiscriminatorCallback.load(tmp_path / "callback.zip", expert)
    for each in (callback, loaded):
        tiny_model("PPO", Match(), gamma=model.gamma).learn(16, each)
    assert loaded.discriminator.segment_length == 10 and loaded.metrics["rounds"] == 4
    th.testing.assert_close(loaded.discriminator.state_dict(), callback.discriminator.state_dict())
