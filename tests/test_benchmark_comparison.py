"""The rules behind the published comparison: when a run holds 0.9, and how timed runs take turns."""

import pytest

from benchmarks.comparison import steps_to_hold, steps_to_reach, typical
from benchmarks.timing import alternate

# Acrobot's random policy returns -500 and its expert -75.6, so a score of 0.9 is a return of -118.04.
BELOW, ABOVE = -119, -118


def run(*returns):
    steps = [100 * number for number in range(1, len(returns) + 1)]
    return {"settings": {"env": "Acrobot-v1", "steps": steps[-1]}, "evaluations": {"steps": steps, "return": returns}}


@pytest.mark.parametrize(
    ("returns", "expected"),
    [
        ((ABOVE, ABOVE, ABOVE), 100),
        ((BELOW, ABOVE, ABOVE), 200),
        ((ABOVE, BELOW, ABOVE), 300),
        ((ABOVE, ABOVE, BELOW), None),
    ],
)
def test_a_score_is_held_from_after_its_last_dip(returns, expected):
    assert steps_to_hold(run(*returns)) == expected


def test_a_score_is_reached_whatever_follows():
    assert steps_to_reach(run(BELOW, ABOVE, BELOW, ABOVE)) == 200
    assert steps_to_reach(run(BELOW, BELOW)) is None


def test_a_run_that_never_holds_counts_at_twice_its_budget():
    assert typical(steps_to_hold, [run(ABOVE, ABOVE), run(ABOVE, BELOW)]) == pytest.approx((100 * 400) ** 0.5)


def test_timed_runs_reverse_their_order_each_turn_and_drop_the_first():
    calls = []
    seconds = alternate(lambda variant: lambda: calls.append(variant), {"first": "a", "second": "b"}, repeats=2)
    assert calls == [None, "a", "b", "b", "a", None, None, "a", "b"]
    assert {name: len(values) for name, values in seconds.items()} == {"plain": 2, "first": 2, "second": 2}
