"""FAIRL, PUGAIL, VAIL and the Wasserstein critic against hand-computed values, and what termination is worth."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch as th
from gymnasium import spaces

from sb3_adversarial import AIRL, FAIRL, GAIL, PUGAIL, VAIL, Discriminator, Transitions, Wasserstein
from sb3_adversarial.discriminators.catalog import BUILT_IN
from sb3_adversarial.discriminators.trainer import DiscriminatorTrainer
from tests.discriminators.test_discriminators import SPACES, STEPS, linear, train

CPU = th.device("cpu")


def at(*values):
    return replace(STEPS, obs=np.array(values, float)[:, None])


def test_fairl_reward():
    logits = th.tensor([-20.0, -2, -1, 0, 1])
    rising = [10 / math.e**10, 2 / math.e**2, 1 / math.e]
    assert FAIRL(*SPACES, 0.5, logit_shift=0, max_logit=10).reward(logits).tolist() == pytest.approx(
        [*rising, 0, -math.e]
    )
    assert FAIRL(*SPACES, 0.5).reward(logits + 2).tolist() == pytest.approx([*rising, 1 / math.e, 1 / math.e])


def test_pugail_loss_and_its_floor():
    pugail, log_3 = PUGAIL(*SPACES, 0.5, expert_prior=0.25), th.tensor([math.log(3)])
    assert pugail.loss(log_3, log_3) == pytest.approx(0.25 * math.log(4 / 3) + 0.75 * math.log(4))
    # The negative term would be log(4/3) − 0.25 log 4, which is below 0.
    assert pugail.loss(log_3, -log_3) == pytest.approx(0.25 * math.log(4 / 3))


@pytest.mark.parametrize(("target", "beta"), [(0.5, 0.1 * (10 + 1.5 - math.log(2) - 0.5)), (20, 0)])
def test_vail_holds_its_divergence_by_dual_ascent_and_rewards_from_the_mean(target, beta):
    kwargs = {"bottleneck_size": 1, "target_kl": target, "beta_learning_rate": 0.1, "gradient_penalty": 0}
    vail = VAIL(*SPACES, 0.5, inputs=["obs"], net_arch=[], normalize_inputs=False, **kwargs)
    # The mean is 2 s and the deviation 2, so KL = (4 s² + 4 − 1) / 2 − log 2.
    vail.network[0].weight.data, vail.network[0].bias.data = th.tensor([[2.0], [0]]), th.tensor([0, math.log(2)])
    vail.head[0].weight.data, vail.head[0].bias.data = th.tensor([[3.0]]), th.zeros(1)
    kl = train(vail, at(1, 1), at(3, 3))["kl"]
    assert (kl, vail.beta) == pytest.approx((10 + 1.5 - math.log(2), beta))
    assert vail.policy_reward(vail.encode(at(1, 3))).tolist() == [6, 18]
    total, metrics = vail.objective(vail.preprocessor.prepare(at(1, 3)))
    assert (total - metrics["loss"]).item() == pytest.approx(beta * (kl - target), abs=1e-4)


@pytest.mark.parametrize(("slope", "penalty"), [(3.0, 10 * 2**2), (0.5, 0)])
def test_wasserstein_loss_and_penalty(slope, penalty):
    metrics = train(linear(Wasserstein, [slope], inputs=["obs"]), at(5, 7), at(1, 3))
    assert (metrics["loss"], metrics["penalty"]) == pytest.approx((-4 * slope, penalty))
    assert metrics["expert_accuracy"] == metrics["policy_accuracy"] == 1


def test_the_wasserstein_critic_finds_the_distance_between_the_sides():
    rng = np.random.default_rng(0)
    sides = [Transitions(rng.normal(mean, 1, (30_000, 1)), None, None, np.zeros(30_000, bool)) for mean in (2, 0)]
    critic = Wasserstein(*SPACES, 0.5, inputs=["obs"], normalize_inputs=False, gradient_penalty=50)
    train(critic, *sides, steps=150, learning_rate=1e-3)
    assert -train(critic, *sides)["loss"] == pytest.approx(2, abs=0.2)


class Peaked(Discriminator):
    """A reward that does not rise with the logit."""

    def reward(self, output):
        return -output * output.exp()


@pytest.mark.parametrize(("rates", "expected"), [((0.1, 0), 1 / math.e), ((0, 0.1), 0)])
def test_termination_is_worth_more_where_the_expert_ends_more_often_whatever_the_reward(rates, expected):
    trainer = DiscriminatorTrainer(linear(Peaked, [-2.0], inputs=["obs"]), CPU)
    assert trainer.train(STEPS, STEPS, 1, 0.0, rates)["absorbing_reward"] == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("form", ["logit", "f", "g"])
def test_airls_exported_absorbing_reward_follows_g_and_not_the_potential(form):
    airl = linear(AIRL, [0.0, 0.0], potential_net_arch=[], reward=form)
    airl.potential[0].weight.data.zero_()
    airl.potential[0].bias.data.fill_(10)
    for g in (0, 7):
        airl.network[0].bias.data.fill_(g)
        DiscriminatorTrainer(airl, CPU).train(STEPS, STEPS, 1, 0.0, (0.4, 0.1))
        assert airl.exported_absorbing_reward() == pytest.approx(g + math.log(4), abs=1e-4)


@pytest.mark.parametrize("kind", BUILT_IN.values())
def test_at_equal_rates_the_absorbing_state_is_as_good_as_a_typical_step_even_if_nothing_terminates(kind):
    discriminator, steps = kind(*SPACES, 0.5), STEPS.take(np.zeros(4, int))
    trainer = DiscriminatorTrainer(discriminator, CPU)
    for rates in ((0.1, 0.1), (0, 0)):
        trainer.train(at(8, 9, 8, 9).take(np.zeros(4, int)), steps, 2, 1e-3, rates)
        batch = discriminator.encode(steps)
        th.testing.assert_close(discriminator.absorbing_reward(), discriminator.policy_reward(batch)[0])
        th.testing.assert_close(discriminator.exported_absorbing_reward(), discriminator.exported_reward(batch)[0])


def test_the_reward_scale_ignores_a_drifting_level():
    trainer = DiscriminatorTrainer(linear(GAIL, [4.0], inputs=["obs"]), CPU)
    for level in (0, 100, -50):
        trainer.discriminator.network[0].bias.data.fill_(level)
        trainer.train(STEPS, STEPS, 1, 0.0)
    assert trainer.reward_scale == pytest.approx(2)


IMAGES = spaces.Box(0, 255, (1, 36, 36), np.uint8), SPACES[1]


def test_the_gradient_penalty_is_in_the_pixels():
    gail = GAIL(*IMAGES, 0.5, inputs=["obs"], gradient_penalty=1)
    steps = replace(STEPS, obs=np.random.default_rng(0).integers(256, size=(2, 1, 36, 36), dtype=np.uint8))
    pixels = th.tensor(steps.obs / 255, dtype=th.float32, requires_grad=True)
    gail.network(gail.obs_encoder.extractor(pixels)).sum().backward()
    assert train(gail, steps, steps)["penalty"] == pytest.approx(pixels.grad.square().sum().item() / 2, rel=1e-3)


def test_spectral_norm_reaches_the_cnn():
    extractor = GAIL(*IMAGES, 0.5, spectral_norm=True).obs_encoder.extractor
    for layer in (*extractor.cnn[:6:2], extractor.linear[0]):
        assert th.linalg.matrix_norm(layer.weight.flatten(1), 2).item() == pytest.approx(1, abs=0.06)
