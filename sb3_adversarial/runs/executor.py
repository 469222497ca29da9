"""Runs jobs side by side on an engine, and starts again those that are killed."""

import time
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from tqdm import tqdm

from sb3_adversarial.core import options
from sb3_adversarial.core.processes import usable_cores
from sb3_adversarial.runs.engines import Call, LocalProcess, Outcome, Started, SubmititJob
from sb3_adversarial.runs.stopping import StopOnSignal

EXECUTORS = ("local", "slurm", "submitit-local")
_RESTARTS = 3


@dataclass
class Task:
    """:param call: Must be picklable, and go on from whatever an earlier call left.
    :param folder: For its output, and the engine's files.
    :param needs: The names of the tasks that must succeed first.
    """

    call: Call
    folder: Path
    needs: Collection[str] = ()


class Executor:
    """:param jobs: How many at a time. By default one a core, and on Slurm all.
    :param parameters: For submitit's ``update_parameters``.
    """

    def __init__(self, name: str = "local", jobs: int | None = None, parameters: Mapping[str, object] | None = None):
        options.require_known("executor", [name], EXECUTORS)
        if name == "local" and parameters:
            raise ValueError("--executor-arg is for a cluster. Add --executor slurm, or leave it out.")
        self._jobs = jobs or (None if name == "slurm" else usable_cores())
        self._pause = 1.0 if name == "slurm" else 0.05
        submit = partial(SubmititJob, cluster=name.removeprefix("submitit-"), parameters=parameters or {})
        self._start: Callable[[Call, Path], Started] = LocalProcess if name == "local" else submit

    def run(self, tasks: Mapping[str, Task], watch: Callable[[Mapping[str, Outcome]], object]) -> dict[str, Outcome]:
        """The outcomes of the tasks that failed. Ctrl-C lets all save, and then raises KeyboardInterrupt.

        :param watch: Is called often, with the outcomes so far.
        """
        waiting = list(tasks)
        starts = Counter[str]()
        warned = set[str]()
        running: dict[str, Started] = {}
        ended: dict[str, Outcome] = {}

        def start(name: str) -> None:
            starts[name] += 1
            tasks[name].folder.mkdir(parents=True, exist_ok=True)
            running[name] = self._start(tasks[name].call, tasks[name].folder)

        def collect() -> dict[str, Outcome]:
            time.sleep(self._pause)
            found = {name: outcome for name, job in running.items() if (outcome := job.outcome())}
            for name, outcome in found.items():
                del running[name]
                for message in outcome.warnings:
                    if message not in warned:
                        warned.add(message)
                        warnings.warn(f"{name}: {message}", stacklevel=1)
            return found

        with (stop := StopOnSignal()).listening():
            try:
                while (waiting or running) and not stop.requested:
                    for name in [name for name in waiting if ended.keys() >= set(tasks[name].needs)]:
                        if failed := [need for need in tasks[name].needs if ended[need].error is not None]:
                            ended[name] = Outcome(f"It needs {failed[0]}.", refused=True)
                        elif len(running) != self._jobs and not stop.requested:
                            start(name)
                        else:
                            continue
                        waiting.remove(name)
                    for name, outcome in collect().items():
                        if not outcome.cut_short or stop.requested:
                            ended[name] = outcome
                        elif starts[name] <= _RESTARTS:
                            tqdm.write(f"{name}: {outcome.error} Starting it again.")
                            waiting.insert(0, name)
                        else:
                            ended[name] = replace(
                                outcome, error=f"{outcome.error} It was started {starts[name]} times."
                            )
                    watch(ended)
            except (EOFError, ConnectionError):  # Ctrl-C also ends a fork server that is still starting.
                if not stop.requested:
                    raise
            finally:
                for job in running.values():
                    job.stop()
                while running:
                    collect()
        if stop.requested:
            raise KeyboardInterrupt
        return {name: ended[name] for name in tasks if ended[name].error is not None}


def describe(failures: Mapping[str, Outcome], tasks: Mapping[str, Task]) -> str:
    """Each cause once, with the tasks that it ended."""
    names: dict[str | None, list[str]] = {}
    for name, outcome in failures.items():
        names.setdefault(outcome.error, []).append(name)
    return " ".join(
        f"{', '.join(group)}: {error}" + ("" if failures[group[0]].refused else f" (See {tasks[group[0]].folder}.)")
        for error, group in names.items()
    )
