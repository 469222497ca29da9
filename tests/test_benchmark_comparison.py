"""The rules behind the published comparison: when a run holds 0.9, and how timed runs take turns."""

import multiprocessing
import os
import sys
from functools import partial

import pytest

from benchmarks.comparison import steps_to_hold, steps_to_reach, typical
from benchmarks.timing import alternate

# Acrobot's random policy returns -500 and its expert -75.6, so a score of 0.9 is a return of -118.04.
BELOW, ABOVE = -119, -118
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="forks, and picks a core")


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


@needs_linux
def test_timed_runs_overlap_on_one_core_and_drop_the_first_turn(tmp_path):
    all_running = multiprocessing.get_context("fork").Barrier(3, timeout=60)

    def note_cores(variant):
        all_running.wait()
        with (tmp_path / str(variant)).open("a") as file:
            print(*os.sched_getaffinity(0), file=file)

    seconds = alternate(lambda variant: partial(note_cores, variant), {"first": "a", "second": "b"}, repeats=2)
    cores = {path.name: path.read_text().split() for path in tmp_path.iterdir()}
    assert cores == dict.fromkeys(("None", "a", "b"), cores["a"][:1] * 3)
    assert {name: len(values) for name, values in seconds.items()} == {"plain": 2, "first": 2, "second": 2}


@needs_linux
def test_a_timed_run_that_dies_stops_the_others():
    with pytest.raises(RuntimeError, match="'broken' ended with exit code 3"):
        alternate(lambda code: lambda: code and os._exit(code), {"broken": 3}, repeats=2)
