"""Every published table equals its results files."""

import importlib
import json
import re

import pytest

from benchmarks import figures, maze_picture
from benchmarks.__main__ import SUITES, published
from benchmarks.runner import ROOT, with_needs
from benchmarks.suites.presets import Row, misses, rank_correlation
from benchmarks.tables import fill_in

RESULTS = ROOT / "benchmarks/results"
PAGES = [path.read_text(encoding="utf-8") for path in (ROOT / "README.md", *ROOT.glob("docs/*.md"))]


def suite(name):
    return importlib.import_module(f"benchmarks.suites.{name}")


def test_each_table_equals_its_results(tmp_path, monkeypatch):
    monkeypatch.setattr(figures, "save", lambda *_: None)
    monkeypatch.setattr(maze_picture, "draw", lambda *_: None)
    tables = {}
    for name in SUITES:
        found, missing = published(RESULTS, suite(name).jobs())
        assert not missing
        tables |= suite(name).report(found, tmp_path)
    assert {name for page in PAGES for name in re.findall(r"<!-- table: (.*?) -->", page)} == tables.keys()
    for page in PAGES:
        assert fill_in(page, tables) == page


def test_each_result_belongs_to_a_job_and_names_the_commit_that_made_it():
    results = [json.loads(path.read_bytes()) for path in RESULTS.rglob("*.json")]
    assert {result["name"] for result in results} == {
        job.name for name in SUITES for job in with_needs(suite(name).jobs())
    }
    assert all(re.fullmatch(r"[0-9a-f]{12}", result["commit"]) for result in results)


@pytest.mark.parametrize(
    ("final", "cloned", "expected"),
    [
        ([0.9, 0.95], [0.9], []),
        ([0.85, 0.9], [0.2], ["mean"]),
        ([0.75, 1.1], [0.9], ["a seed"]),
        ([0.92], [1], ["below cloning"]),
    ],
)
def test_what_counts_as_a_miss(final, cloned, expected):
    assert misses(Row("fast", "any", 1, 1), final, cloned) == expected


def test_rank_correlation_with_a_tie():
    # The ranks are 1, 2.5, 2.5, 4 and 1, 3, 2, 4.
    assert rank_correlation([1, 5, 5, 90], [0, 2, 1, 3]) == pytest.approx(4.5 / (4.5 * 5) ** 0.5)
