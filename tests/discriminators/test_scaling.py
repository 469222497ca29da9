"""The discriminator sees a feature whatever its offset and unit."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from sb3_adversarial import GAIL, Transitions
from sb3_adversarial.discriminators.encoders import ValueEncoder
from sb3_adversarial.discriminators.networks import RunningStandardizer
from sb3_adversarial.discriminators.trainer import DiscriminatorTrainer

SPACE = spaces.Box(-np.inf, np.inf, (1,), np.float64)


def accuracy(change, spike=None, **kwargs):
    """On two unit Gaussians 4 apart, of which the best is 0.977."""
    th.manual_seed(0)
    discriminator = GAIL(SPACE, SPACE, 0.9, inputs=["obs"], net_arch=[8], **kwargs)
    trainer, rng = DiscriminatorTrainer(discriminator, th.device("cpu")), np.random.default_rng(0)
    for number in range(3):
        sides = [change(rng.normal(mean, 1, (1000, 1))) for mean in (2, -2)]
        if number == 0 and spike:
            sides[1][7] = spike
        steps = [discriminator.preprocessor.select(Transitions(x, None, None, np.zeros(1000, bool))) for x in sides]
        metrics = trainer.train(*steps, 5, 0.05)
    return (metrics["expert_accuracy"] + metrics["policy_accuracy"]) / 2


@pytest.mark.parametrize("kwargs", [{}, {"features": [0]}])
@pytest.mark.parametrize(
    "change",
    [lambda x: np.float32(1e6 + x), lambda x: 48.137 + 1e-5 * x, lambda x: np.float32(1e-9 * x), lambda x: 1.7e9 + x],
)
def test_an_offset_or_a_tiny_unit_hides_nothing(change, kwargs):
    assert accuracy(change, **kwargs) > 0.96


@pytest.mark.parametrize("spike", [1e4, -1e30])
def test_nor_does_a_spike(spike):
    assert accuracy(np.float32, spike) > 0.96


def test_a_column_that_starts_to_vary_later_is_seen_then():
    encoder, noise = ValueEncoder(SPACE, True), np.random.default_rng(0).normal(size=(500, 1))
    encoder.update_statistics(np.full((500, 1), 1e6))
    encoder.update_statistics(1e6 + noise)
    assert encoder(1e6 + noise).std() == pytest.approx(1, abs=0.1)


def test_the_rounding_of_a_constant_is_not_blown_up():
    encoder, jitter = ValueEncoder(SPACE, True), np.random.default_rng(0).normal(0, 1e-16, (500, 1))
    sides = np.full((500, 1), 0.333333, np.float32), 1 / 3 + jitter
    encoder.update_statistics(*sides)
    assert abs(encoder(sides[0]) - encoder(sides[1])).max() < 0.02


@given(st.integers(0, 99), st.floats(-10, 10), st.floats(0.1, 1e3), st.sampled_from([np.float32, np.float64]))
def test_well_scaled_columns_are_standardised_plainly_to_the_bit(seed, mean, spread, dtype):
    rng = np.random.default_rng(seed)
    encoder, plain = ValueEncoder(spaces.Box(-np.inf, np.inf, (3,)), True), RunningStandardizer((3,))
    for _ in range(2):
        contacts = (rng.random((2, 300)) < 0.02) * 10 ** rng.uniform(0, 3, (2, 300))
        columns = mean + spread * rng.laplace(size=(2, 300)), contacts, np.full((2, 300), mean)
        sides = np.stack(columns, axis=-1).astype(dtype)
        encoder.update_statistics(*sides)
        for side in sides:
            plain.update(th.tensor(side).float())
    assert th.equal(encoder(sides[0]), plain(th.tensor(sides[0]).float()))
