"""Runs benchmark suites, and regenerates the tables and figures in the docs from their results."""

import importlib
from pathlib import Path

from benchmarks.expert_data import locate
from benchmarks.runner import ROOT, read_result, run_jobs, shrunk, with_needs
from benchmarks.suites.common import files_read
from benchmarks.tables import fill_in
from sb3_adversarial.cli.parser import Parser
from sb3_adversarial.runs.executor import EXECUTORS

SUITES = (
    "presets",
    "ingredients",
    "value_gradient",
    "goals",
    "manipulation",
    "rewards",
    "contexts",
    "cost",
    "ablation",
    "loading",
    "simulator",
    "paper",
)


def published(folder, jobs):
    """The results of the jobs as they are defined now, and the names of those that have none."""
    found = {job.name: read_result(folder / f"{job.name}.json", job) for job in with_needs(jobs)}
    return {name: result for name, result in found.items() if result}, [name for name in found if not found[name]]


def first_seeds(jobs):
    """Of each experiment, the job with the lowest seed."""
    found = {}
    for job in sorted(jobs, key=lambda job: job.seed):
        found.setdefault(job.name.removesuffix(f"-{job.seed}"), job)
    return list(found.values())


def with_data(jobs, demos):
    """The jobs whose expert data is there. It names the others."""
    runnable = []
    for job in jobs:
        files = [file for each in with_needs([job]) for file in files_read(each)]
        if missing := [file for file in files if locate(file, demos) is None]:
            print(f"Skipping {job.name}: it reads {missing[0]}, which --demos must supply.")
        else:
            runnable.append(job)
    return runnable


def main(argv=None):
    parser = Parser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("--only", nargs="+", default=[""], metavar="TEXT", help="the runs whose names hold this text")
    parser.add_argument("--demos", type=Path, help="the folder that holds public/, the expert data that is not ours")
    parser.add_argument("--workers", type=int, help="default: one a core, and on Slurm all")
    parser.add_argument("--executor", choices=EXECUTORS, default="local", help="where they run; default: local")
    parser.add_pairs("--executor-arg", "a parameter for submitit, such as slurm_partition=cpu")
    parser.add_argument("--report-only", action="store_true", help="run nothing; use the results that are there")
    parser.add_argument("--no-report", action="store_true", help="leave the docs as they are")
    parser.add_argument(
        "--smoke", action="store_true", help="tiny runs that prove only that it works, kept in the cache"
    )
    parser.add_argument("--cache", type=Path, default=ROOT / ".cache/benchmarks", help="models and finished runs")
    parser.add_argument("--results", type=Path, default=ROOT / "benchmarks/results")
    arguments = parser.parse_args(argv)
    suite = importlib.import_module(f"benchmarks.suites.{arguments.suite}")
    jobs, cache, results, figures = list(suite.jobs()), arguments.cache, arguments.results, ROOT / "docs/images"
    if arguments.smoke:
        jobs = [shrunk(job) for job in first_seeds(jobs)]
        cache, results, figures = (cache / "smoke" / name for name in ("runs", "results", "images"))
    if not arguments.report_only:
        if not (chosen := [job for job in jobs if any(text in job.name for text in arguments.only)]):
            parser.error(f"no run's name holds {arguments.only}; one is {jobs[0].name}")
        chosen = with_data(chosen, arguments.demos)
        parameters = dict(arguments.executor_arg or {})
        run_jobs(chosen, cache, results, arguments.demos, arguments.workers, arguments.executor, parameters)
    if arguments.no_report:
        return
    found, missing = published(results, jobs)
    tables = {}
    if missing:
        print(f"The tables are left as they are, because {len(missing)} runs have no result, such as {missing[0]}.")
    else:
        figures.mkdir(parents=True, exist_ok=True)
        tables = suite.report(found, figures)
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")) if tables and not arguments.smoke else ():
        page.write_text(fill_in(page.read_text(encoding="utf-8"), tables), encoding="utf-8")
    summary = suite.summary(found, arguments.only) if hasattr(suite, "summary") and any(arguments.only) else ""
    print(summary or "\n\n".join(tables.values()))


if __name__ == "__main__":
    main()
