import argparse
from pathlib import Path

from benchmarks.runner import ROOT, run_jobs
from benchmarks.suites import paper

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--cache", type=Path, default=ROOT / ".cache/benchmarks")
    parser.add_argument("--results", type=Path, default=ROOT / "benchmarks/results")
    parser.add_argument("--workers", type=int)
    arguments = parser.parse_args()
    run_jobs(paper.jobs(), arguments.cache, arguments.results, None, arguments.workers)
