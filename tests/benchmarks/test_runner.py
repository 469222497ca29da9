"""The runner reuses finished work, and never a result whose settings have changed."""

import json

import pytest

from benchmarks.runner import Job, read_result, run_jobs


def add(run, value):
    if value < 0:
        raise ValueError("negative")
    with (run.folder / "calls").open("a") as calls:
        calls.write("x")
    upstream = sum(json.loads((folder / "result.json").read_text())["sum"] for folder in run.inputs.values())
    return {"sum": upstream + value}


def chain(first, second):
    return Job("second", add, {"value": second}, needs={"first": Job("first", add, {"value": first})})


def test_a_run_resumes_after_a_failure_and_redoes_what_a_changed_setting_reaches(tmp_path):
    cache, results = tmp_path / "cache", tmp_path / "results"

    def run(job):
        run_jobs([job], cache, results, None, workers=1)
        calls = [len((cache / name / "calls").read_text()) for name in ("first", "second")]
        return read_result(results / "second.json", job)["sum"], calls

    with pytest.raises(ChildProcessError, match="second: negative"):
        run(chain(1, -1))
    assert run(chain(1, 10)) == (11, [1, 1])
    assert run(chain(1, 10)) == (11, [1, 1])
    assert read_result(results / "second.json", chain(2, 10)) is None
    assert run(chain(2, 10)) == (12, [2, 2])
