"""How timed runs take turns."""

import multiprocessing
import os
import sys
from functools import partial

import pytest

from benchmarks.timing import alternate

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="forks, and picks a core")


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
