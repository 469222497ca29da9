"""The mathematics of each discriminator, against closed forms."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from sb3_adversarial import AIRL, AMP, GAIL, Transitions
from sb3_adversarial.adversarial.negatives import Negatives, RolloutHistory
from sb3_adversarial.discriminators.networks import RunningStandardizer
from sb3_adversarial.discriminators.trainer import DiscriminatorTrainer

SPACES = spaces.Box(-9, 9, (1,)), spaces.Box(-9, 9, (1,))
STEPS = Transitions(
    np.array([[1.0], [2.0]]),
    np.array([[3.0], [4.0]]),
    np.array([[5.0], [6.0]]),
    np.array([False, True]),
    log_probs=np.array([-1.0, -2.0]),
)


def linear(discriminator_class, weight, **kwargs):
    discriminator = discriminator_class(*SPACES, 0.5, net_arch=[], normalize_inputs=False, **kwargs)
    discriminator.network[0].weight.data = th.tensor([weight])
    discriminator.network[0].bias.data.zero_()
    return discriminator


@pytest.mark.parametrize(
    ("kwargs", "weight", "logit", "paid"),
    [
        # With h(s) = 2 s, the shaping is 0.5 × 10 − 2 = 3, and 0 − 4 at the termination.
        ({}, [1.0, 10.0], [35, 40], [35, 40]),
        ({"reward": "f"}, [1.0, 10.0], [35, 40], [34, 38]),
        ({"reward": "g"}, [1.0, 10.0], [35, 40], [31, 42]),
        ({"inputs": ["obs"]}, [1.0], [5, 0], [1, 2]),
        ({"inputs": ["obs"], "reward": "logit", "shaping_gamma": 1}, [1.0], [10, 0], [10, 0]),
    ],
)
def test_airl(kwargs, weight, logit, paid):
    airl = linear(AIRL, weight, potential_net_arch=[], **kwargs)
    airl.potential[0].weight.data.fill_(2)
    airl.potential[0].bias.data.zero_()
    assert airl(airl.encode(STEPS)).tolist() == logit
    assert airl.policy_reward(airl.encode(STEPS)).tolist() == paid


def test_off_policy_airl_leaves_the_entropy_bonus_to_the_learner():
    assert AIRL.default_kwargs({}, True, off_policy=True) == {"reward": "f"}
    assert AIRL.default_kwargs({"inputs": ["obs"]}, True, off_policy=True) == {}


@pytest.mark.parametrize(("form", "expected"), [("logit", 3), ("-log(1-D)", 4), ("log(D)", 0.75)])
def test_gail_rewards_where_d_is_three_quarters(form, expected):
    assert GAIL(*SPACES, 0.5, reward=form).reward(th.tensor(math.log(3))).exp() == pytest.approx(expected)


def test_losses():
    log_3 = th.tensor([math.log(3)])
    assert GAIL(*SPACES, 0.5).loss(log_3, log_3) == pytest.approx(-(math.log(0.75) + math.log(0.25)) / 2)
    assert AMP(*SPACES, 0.5).loss(th.tensor([0.0, 1.0]), th.tensor([1.0])) == pytest.approx((0.5 + 4) / 2)


def test_amp_reward():
    assert AMP(*SPACES, 0.5).reward(th.tensor([-2.0, -1, 0, 1, 2])).tolist() == [0, 0, 0.75, 1, 0.75]


def train(discriminator, expert=STEPS, policy=STEPS, steps=1, learning_rate=0.0):
    return DiscriminatorTrainer(discriminator, th.device("cpu")).train(expert, policy, steps, learning_rate)


def test_penalties_of_a_linear_discriminator():
    gail = linear(GAIL, [3.0, -4.0], gradient_penalty=2, input_sparsity=0.5)
    assert train(gail)["penalty"] == pytest.approx(2 * 25 + 0.5 * 7)


@pytest.mark.parametrize(("discriminator_class", "expected"), [(AMP, 4), (GAIL, (4 + 36) / 2)])
def test_amp_penalises_expert_samples_only(discriminator_class, expected):
    class Square(discriminator_class):
        def forward(self, batch):
            return batch.obs[:, 0] ** 2 + 0 * super().forward(batch)

    square = Square(*SPACES, 0.5, gradient_penalty=1, normalize_inputs=False)
    assert train(square, *(replace(STEPS, obs=np.full((2, 1), x)) for x in (1.0, 3.0)))["penalty"] == expected


def test_weight_decay_and_spectral_norm():
    decayed = linear(GAIL, [0.0, 4.0], weight_decay=0.5, gradient_penalty=0)
    still = replace(STEPS, actions=np.zeros((2, 1)))
    train(decayed, still, still, learning_rate=0.1)
    assert decayed.network[0].weight[0, 1].item() == pytest.approx(4 * 0.95)
    th.manual_seed(0)  # A few rounds of power iteration are only this close for most weights.
    layer = GAIL(*SPACES, 0.5, spectral_norm=True).network[2]
    assert th.linalg.matrix_norm(layer.weight, 2).item() == pytest.approx(1, abs=0.05)


def test_the_logit_converges_to_the_log_density_ratio():
    rng = np.random.default_rng(0)
    sides = [Transitions(rng.normal(mean, 1, (60_000, 1)), None, None, np.zeros(60_000, bool)) for mean in (1, -1)]
    gail = linear(GAIL, [0.0], inputs=["obs"], gradient_penalty=0)
    train(gail, *sides, steps=200, learning_rate=0.05)
    assert gail.network[0].weight.item() == pytest.approx(2, abs=0.15)


@pytest.mark.parametrize(
    ("kind", "kwargs", "weight", "rates", "expected"),
    [
        # The policy's two steps have the logits −1 and −2.
        (GAIL, {}, -1.0, (0.1, 0.4), -1.5 + math.log(0.25)),
        (GAIL, {"reward": "-log(1-D)"}, -1.0, (0.2, 0.2), math.log(1 + math.exp(-1.5))),
        # It pays g, whatever h and log π add to its logit.
        (AIRL, {}, -1.0, (0.4, 0.1), -1.5 + math.log(4)),
        (AMP, {}, -0.2, (0.2, 0.2), 1 - 1.3**2 / 4),
    ],
)
def test_the_absorbing_reward_is_that_of_a_typical_step_shifted_by_the_termination_rates(
    kind, kwargs, weight, rates, expected
):
    trainer = DiscriminatorTrainer(linear(kind, [weight], inputs=["obs"], **kwargs), th.device("cpu"))
    trainer.train(STEPS, STEPS, 1, 0.0, rates)
    assert trainer.discriminator.absorbing_reward() == pytest.approx(expected, abs=1e-4)
    trainer.train(STEPS, STEPS, 1, 0.0, (0, 0))
    assert trainer.discriminator.absorbing_reward() == pytest.approx(expected, abs=1e-4)


@given(st.lists(st.lists(st.integers(-1000, 1000), min_size=1, max_size=9), min_size=1, max_size=5))
def test_running_statistics_do_not_depend_on_the_batching(batches):
    standardizer = RunningStandardizer(())
    for batch in batches:
        standardizer.update(th.tensor(batch).float())
    values = np.concatenate(batches)
    assert [standardizer.mean, standardizer.variance] == pytest.approx(
        [values.mean(), values.var()], rel=1e-4, abs=1e-2
    )


@given(st.integers(0, 3), st.integers(1, 7))
def test_history_holds_the_last_rollouts_and_half_the_negatives_are_new(n_past, n_rollouts):
    negatives = Negatives(history := RolloutHistory(n_past), False, 4, None)
    for number in range(n_rollouts):
        history.add(Transitions(np.full(4, number), None, None, np.arange(4) < number % 3), np.zeros((2, 2)))
    kept = np.arange(max(n_rollouts - n_past - 1, 0), n_rollouts)
    np.testing.assert_array_equal(history.take(np.arange(len(history))).obs, kept.repeat(4))
    drawn = history.take(negatives.draw_rows(np.random.default_rng(0), 10, 400))
    assert (drawn.obs == kept[-1]).mean() == pytest.approx(0.5 + 0.5 / len(kept), abs=0.03)
    assert negatives.termination_rate == pytest.approx((kept[-1] % 3 + (kept % 3).mean()) / 8)
