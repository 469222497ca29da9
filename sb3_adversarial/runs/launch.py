"""``train``: one run or several seeds, in this process, side by side or on a cluster."""

import itertools
import os
import re
import time
from collections.abc import Mapping
from dataclasses import fields
from functools import partial
from pathlib import Path

from tqdm import tqdm

from sb3_adversarial.core.archive import PathLike
from sb3_adversarial.runs import guards, sets, training
from sb3_adversarial.runs.cloning import inherited_options
from sb3_adversarial.runs.configuration import Launch, chosen_options
from sb3_adversarial.runs.engines import Outcome
from sb3_adversarial.runs.executor import Executor, Task, describe
from sb3_adversarial.runs.folder import RunFolder
from sb3_adversarial.runs.settings import RunSettings
from sb3_adversarial.runs.stopping import resume_command


def train(config: PathLike | None = None, **options: object) -> list[Path]:
    """Do what ``sb3-adversarial train`` does, and return the run folders. Ctrl-C saves, and ``resume=`` goes on.

    With ``seeds``, call it under ``if __name__ == "__main__":``, because it starts processes.

    :param config: A YAML file of options.
    :param options: The command's flags, such as ``seeds=5`` or ``model_arg={"gamma": 0.97}``. They override the file.
    """
    given = chosen_options(Path(config).expanduser() if config else None, options)
    launch = Launch(**{each.name: given.pop(each.name) for each in fields(Launch) if each.name in given})
    executor = Executor(launch.executor, launch.jobs, launch.executor_arg)
    out = Path(launch.out).expanduser() if launch.out else None
    uses_jobs = launch.seeds or launch.executor != "local"
    if launch.resume:
        out = _resumed_folder(launch.resume, out)
        if not (uses_jobs or sets.members(out)):
            training.resume(out, given)
            return [out]
        runs = sets.reopen(out, given, launch.seeds)
        _run_jobs([run for run in runs if not sets.has_stopped_near(run, given)], executor, out, launch)
        return [run.path for run in runs]
    if not uses_jobs and (launch.jobs or 1) > 1:
        raise ValueError("--jobs says how many seeds train at a time. Add --seeds N, or leave it out.")
    settings = RunSettings.from_options(inherited_options(given) if "from_run" in given else given)
    out = out or _free_path(settings)
    if not uses_jobs:
        training.train(out, settings)
        return [out]
    is_new = not out.exists()
    runs = sets.create(out, settings, launch.seeds)
    try:
        _run_jobs(runs, executor, out, launch)
    except (ValueError, ImportError):
        guards.clear_if_untrained(out, [run.path for run in runs])
        if is_new:
            guards.remove_if_empty(out)
        raise
    return [run.path for run in runs]


def _free_path(settings: RunSettings) -> Path:
    stem = re.sub(r"[^\w.-]", "_", f"{settings.env}_{settings.discriminator}")
    return next(path for number in itertools.count(1) if not (path := Path("runs") / f"{stem}_{number}").exists())


def _resumed_folder(resume: str | bool, out: Path | None) -> Path:
    folder = Path(resume).expanduser() if isinstance(resume, str) else out
    if folder is None:
        raise ValueError("Say which run to go on with: --resume RUN.")
    if out and out.resolve() != folder.resolve():
        raise ValueError("A run goes on in its own folder. Leave out --out, or copy the run there and resume the copy.")
    return folder


def _run_jobs(runs: list[RunFolder], executor: Executor, out: Path, launch: Launch) -> None:
    """A job is always a resumption, so that an engine may start it any number of times."""
    tasks = {os.fspath(run.path): Task(partial(training.resume, run.path, {}), run.files.job) for run in runs}
    go_on = f"Go on with: {resume_command(out, launch)}"
    try:
        with _Progress(runs) as progress:
            failures = executor.run(tasks, progress.show)
    except KeyboardInterrupt:
        raise KeyboardInterrupt(f"Each run has its last checkpoint. {go_on}") from None
    if len(failures) == len(runs) > 0 and all(outcome.refused for outcome in failures.values()):
        raise ValueError(" ".join(dict.fromkeys(str(outcome.error) for outcome in failures.values())))
    for run in runs:
        if os.fspath(run.path) not in failures:
            print(f"Trained for {run.finished_steps()} steps. The model and the reward are in {run.path}")
    if failures:
        raise ChildProcessError(f"{len(failures)} of {len(runs)} runs failed. {describe(failures, tasks)} {go_on}")


class _Progress(tqdm):
    """The steps of all runs, read from their logs, because a cluster's jobs share only the disk with us."""

    def __init__(self, runs: list[RunFolder]):
        self._runs = runs
        self._next_look = 0.0
        self._n_ended = 0
        total = sum(run.settings.steps for run in runs)
        super().__init__(desc="Training", total=total, initial=self._steps(), unit="step", smoothing=0, miniters=1)

    def _steps(self) -> int:
        return sum(min(run.logs.last_step(), run.settings.steps) for run in self._runs)

    def show(self, ended: Mapping[str, Outcome]) -> None:
        if time.monotonic() > self._next_look or len(ended) > self._n_ended:
            self._next_look = time.monotonic() + 2
            self._n_ended = len(ended)
            n_failed = sum(outcome.error is not None for outcome in ended.values())
            done = f"{len(ended) - n_failed} of {len(self._runs)} runs done"
            self.update(self._steps() - self.n)
            failed = f", {n_failed} failed" if n_failed else ""
            is_finishing = self.n == self.total and len(ended) < len(self._runs)
            self.set_postfix_str(done + failed + ("; fitting rewards and evaluating" if is_finishing else ""))
