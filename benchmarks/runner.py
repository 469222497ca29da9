"""Runs jobs on every core, resumes after a kill, and leaves one result file a job."""

import hashlib
import json
import multiprocessing
import os
import platform
import re
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, ProcessPoolExecutor, wait
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import torch as th
from tqdm import tqdm

ROOT = Path(__file__).parent.parent
_SMOKE = {"steps": 64, "evaluate_every": 32, "episodes": 1, "rounds": 20, "repeats": 1}


@dataclass
class Job:
    """One run: ``task(run, **settings)`` returns its measurements.

    :param name: Its path under the results and cache folders.
    :param needs: The jobs whose files it reads, by the role that they play.
    """

    name: str
    task: Callable[..., dict]
    settings: dict
    seed: int = 0
    needs: dict[str, "Job"] = field(default_factory=dict)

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
    settings = job.settings | {key: min(job.settings[key], most) for key, most in _SMOKE.items() if key in job.settings}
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
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = ",\n".join(f" {json.dumps(key)}: {json.dumps(value)}" for key, value in result.items())
    partial = path.with_name(path.name + ".partial")
    partial.write_text(f"{{\n{lines}\n}}\n")
    partial.replace(path)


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


def run_jobs(jobs: Iterable[Job], cache: Path, results: Path, demos: Path | None, workers: int | None) -> None:
    """Run whatever of ``jobs`` and their needs is not in ``cache``, and copy every result to ``results``.

    In a copy of the tree without its history, the variable ``BENCHMARK_COMMIT`` names the commit.
    """
    waiting: dict[str, Job] = {}
    finished: set[str] = set()

    def publish(job):
        result = read_result(cache / job.name / "result.json", job)
        if result:
            _write_result(results / f"{job.name}.json", result)
            finished.add(job.name)
        return result

    def plan(job):
        if not publish(job):
            for need in job.needs.values():
                plan(need)
            waiting[job.name] = job

    for job in jobs:
        plan(job)
    workers, commit, running = workers or os.cpu_count(), os.environ.get("BENCHMARK_COMMIT") or _commit(), {}
    with (
        ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool,
        tqdm(total=len(waiting), unit="run") as progress,
    ):
        while waiting or running:
            ready = [job for job in waiting.values() if all(need.name in finished for need in job.needs.values())]
            for job in ready[: workers - len(running)]:
                running[pool.submit(_execute, job, cache, demos, commit)] = waiting.pop(job.name)
            progress.set_postfix_str(", ".join(job.name for job in running.values()))
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                future.result()
                result = publish(running.pop(future))
                headline = {key: result[key] for key in ("return", "sampled_return", "cpu_seconds") if key in result}
                progress.write(f"{result['name']}: {headline}")
                progress.update()
