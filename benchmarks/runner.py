"""Runs jobs on every core or on a cluster, resumes after a kill, and leaves one result file a job."""

import hashlib
import json
import os
import platform
import re
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import torch as th
from tqdm import tqdm

from sb3_adversarial.core.archive import atomic_write
from sb3_adversarial.runs.executor import Executor, Task, describe

ROOT = Path(__file__).parent.parent
_SMOKE = {"steps": 64, "evaluate_every": 32, "episodes": 1, "rounds": 20, "repeats": 1, "cloning_batches": 2}


@dataclass
class Job:
    """One run: ``task(run, **settings)`` returns its measurements.

    :param name: Its path under the results and cache folders.
    :param needs: The jobs whose files it reads, by the role that they play.
    :param smoke: Settings that shrink it for ``--smoke``, beyond those that shrink every job.
    """

    name: str
    task: Callable[..., dict]
    settings: dict
    seed: int = 0
    needs: dict[str, "Job"] = field(default_factory=dict)
    smoke: dict = field(default_factory=dict)

    @property
    def fingerprint(self) -> str:
        """Changes with its settings or those of anything upstream, so that a stale result is never reused."""
        upstream = {role: job.fingerprint for role, job in self.needs.items()}
        return hashlib.sha256(json.dumps([self.settings, self.seed, upstream], sort_keys=True).encode()).hexdigest()[
            :16
        ]


@dataclass
class Run:
    """What a task may know besides its settings."""

    seed: int
    folder: Path
    inputs: dict[str, Path]
    demos: Path | None
    cache: Path


def with_needs(jobs: Iterable[Job]) -> Iterator[Job]:
    for job in jobs:
        yield from with_needs(job.needs.values())
        yield job


def shrunk(job: Job) -> Job:
    """The same code path, in a few seconds."""
    limited = {key: min(job.settings[key], most) for key, most in _SMOKE.items() if job.settings.get(key)}
    settings = job.settings | limited | job.smoke
    if "learner" in settings:
        on_policy = settings["learner"]["algorithm"] == "PPO"
        early_update = {"n_steps": 32, "batch_size": 32, "n_epochs": 1} if on_policy else {"learning_starts": 32}
        settings["learner"] = settings["learner"] | {"n_envs": 1} | early_update
    return replace(job, settings=settings, needs={role: shrunk(need) for role, need in job.needs.items()})


def read_result(path: Path, job: Job) -> dict | None:
    """The result in ``path``, if it is that of ``job`` as it is now defined."""
    result = json.loads(path.read_text()) if path.exists() else {}
    return result if result.get("fingerprint") == job.fingerprint else None


def _write_result(path: Path, result: dict) -> None:
    lines = ",\n".join(f" {json.dumps(key)}: {json.dumps(value)}" for key, value in result.items())
    with atomic_write(path) as file:
        file.write(f"{{\n{lines}\n}}\n".encode())


def _commit() -> str:
    def git(*arguments):
        return subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True, text=True).stdout.strip()

    edited = git("status", "--porcelain", "--", "*.py")
    return git("rev-parse", "--short=12", "HEAD") + ("-dirty" if edited else "") or "unknown"


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    return named[1] if named else platform.processor()


def _execute(job: Job, cache: Path, demos: Path | None, commit: str) -> None:
    th.set_num_threads(1)
    folder = cache / job.name
    folder.mkdir(parents=True, exist_ok=True)
    run = Run(job.seed, folder, {role: cache / need.name for role, need in job.needs.items()}, demos, cache)
    start = time.process_time()
    measurements = job.task(run, **job.settings)
    packages = ("stable_baselines3", "gymnasium", "torch", "numpy", "mujoco")
    result = {
        "name": job.name,
        "fingerprint": job.fingerprint,
        "seed": job.seed,
        "settings": job.settings,
        "needs": {role: need.name for role, need in job.needs.items()},
        "commit": commit,
        "versions": {
            "python": platform.python_version(),
            **{name: version(name) for name in packages if find_spec(name)},
        },
        "processor": _processor(),
        "cpu_seconds": round(time.process_time() - start, 1),
        **measurements,
    }
    _write_result(folder / "result.json", result)


def run_jobs(
    jobs: Iterable[Job],
    cache: Path,
    results: Path,
    demos: Path | None,
    workers: int | None,
    executor: str = "local",
    executor_parameters: dict | None = None,
) -> None:
    """Run whatever of ``jobs`` and their needs is not in ``cache``, and copy every result to ``results``.

    In a copy of the tree without its history, the variable ``BENCHMARK_COMMIT`` names the commit.
    """
    waiting: dict[str, Job] = {}
    reported: set[str] = set()

    def publish(job):
        result = read_result(cache / job.name / "result.json", job)
        if result:
            _write_result(results / f"{job.name}.json", result)
        return result

    def plan(job):
        if not publish(job):
            for need in job.needs.values():
                plan(need)
            waiting[job.name] = job

    for job in jobs:
        plan(job)
    commit = os.environ.get("BENCHMARK_COMMIT") or _commit()
    tasks = {
        name: Task(
            partial(_execute, job, cache, demos, commit),
            cache / name / "job",
            [need.name for need in job.needs.values() if need.name in waiting],
        )
        for name, job in waiting.items()
    }

    def report(ended):
        for name in ended.keys() - reported:
            reported.add(name)
            result = publish(waiting[name]) or {}
            headline = {key: result[key] for key in ("return", "sampled_return", "cpu_seconds") if key in result}
            progress.write(f"{name}: {ended[name].error or headline}")
            progress.update()

    with tqdm(total=len(tasks), unit="run") as progress:
        failures = Executor(executor, workers, executor_parameters).run(tasks, report)
    if failures:
        raise ChildProcessError(f"{len(failures)} of {len(tasks)} runs failed. {describe(failures, tasks)}")
