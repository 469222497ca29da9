"""The bootstrap behind the paper's claims."""

import numpy as np
import pytest

from benchmarks.intervals import Bootstrap, shown, verdict


def test_the_interval_of_a_mean_is_binomial():
    # Of 100 fair coins, the 2.5% and 97.5% quantiles are 40 and 60 heads.
    assert Bootstrap({"a": [0, 1] * 50}).estimate(lambda means: means["a"]) == pytest.approx((0.5, 0.4, 0.6))


def test_cells_are_resampled_apart():
    values = np.random.default_rng(0).normal(size=400)
    gap, low, high = Bootstrap({"a": values + 100, "b": values}).estimate(lambda means: means["a"] - means["b"])
    assert (gap, high - low) == pytest.approx((100, 2 * 1.96 * values.std() * (2 / 400) ** 0.5), rel=0.02)


@pytest.mark.parametrize(
    ("bounds", "expected"),
    [((0, 4), "yes"), ((1.5, 4), "undecided"), ((0, 2.5), "undecided"), ((4, 5), "**no**"), ((-1, 0), "**no**")],
)
def test_a_verdict_needs_the_whole_interval(bounds, expected):
    assert verdict((2, 1, 3), *bounds) == expected


def test_no_negative_zero_is_shown():
    assert shown((-0.001, -0.126, 0.5)) == "0.00 [-0.13, 0.50]"
