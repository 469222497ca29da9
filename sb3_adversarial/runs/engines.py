"""The engines that start a job: processes of this machine, and submitit, which sends jobs to Slurm."""

import multiprocessing
import os
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Protocol

import gymnasium as gym

from sb3_adversarial.core.extras import import_extra
from sb3_adversarial.core.processes import MAIN_GUARD, process_context

Call = Callable[[], object]
_REFUSALS = (ValueError, ImportError, gym.error.Error)
# submitit's own limits are 2 minutes here and 5 on Slurm.
_MINUTES = {"local": 10**7, "slurm": 24 * 60}


@dataclass
class Outcome:
    """How a job ended.

    :param cut_short: It was stopped or killed, so starting it again may finish it.
    :param refused: The error is about its input, so the message is enough and the traceback is not needed.
    """

    error: str | None = None
    cut_short: bool = False
    refused: bool = False
    warnings: list[str] = field(default_factory=list)


class Started(Protocol):
    def outcome(self) -> Outcome | None:
        """None while it waits or runs."""

    def stop(self) -> None:
        """Ask it to save and end."""


def _attempt(call: Call) -> Outcome:
    """Runs in the worker."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    outcome = Outcome()

    def note(message: object, *_: object, **__: object) -> None:
        print(f"warning: {message}", file=sys.stderr)
        outcome.warnings.append(str(message))

    warnings.showwarning = note
    try:
        call()
    except KeyboardInterrupt:
        outcome.error = "It was stopped."
        outcome.cut_short = True
    except Exception as error:
        traceback.print_exc()
        outcome.refused = isinstance(error, _REFUSALS)
        outcome.error = str(error) if outcome.refused else f"{type(error).__name__}: {error}"
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # The outcome has yet to be sent.
    return outcome


def _killed() -> Outcome:
    return Outcome("Its process was killed, perhaps for lack of memory.", cut_short=True)


def _attempt_here(call: Call, folder: Path, environment: dict[str, str], answer: Connection) -> None:
    os.environ.update(environment)  # A fork server keeps the variables that it started with.
    with (folder / "output.log").open("ab") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    outcome = _attempt(call)
    with suppress(BrokenPipeError):  # The parent has been killed.
        answer.send(outcome)


def _stop_with_parent() -> None:
    """Otherwise the job of a killed parent would train on unseen, and keep its folder locked."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    signal.raise_signal(signal.SIGTERM)


class LocalProcess:
    """A process for each job. In a pool, one killed worker would end all the jobs."""

    def __init__(self, call: Call, folder: Path):
        context = process_context("torch._dynamo")  # Making an optimiser imports it, which takes a second.
        self._answer, answer = context.Pipe(duplex=False)
        self._process = context.Process(target=_attempt_here, args=(call, folder, dict(os.environ), answer))
        with answer:
            self._process.start()

    def outcome(self) -> Outcome | None:
        try:
            return self._answer.recv() if self._answer.poll() else None
        except (EOFError, BrokenPipeError):
            self._process.join()
            return Outcome(f"Its process ended early. {MAIN_GUARD}") if self._process.exitcode == 1 else _killed()

    def stop(self) -> None:
        if sys.platform != "win32":  # On Windows, terminate() kills. The console's Ctrl-C reaches the job.
            self._process.terminate()


def _attempt_under_submitit(call: Call) -> Outcome:
    # Slurm's notice of the time limit, on which submitit would give up without saving.
    signal.signal(signal.SIGUSR2, lambda *_: signal.raise_signal(signal.SIGTERM))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    return _attempt(call)


class SubmititJob:
    """:param cluster: "slurm", or "local" for submitit's stand-in on this machine."""

    def __init__(self, call: Call, folder: Path, cluster: str, parameters: Mapping[str, object]):
        submitit = import_extra("submitit", "cluster", "--executor")
        self._cluster = cluster
        # submitit's local executor kills its job on Ctrl-C. It inherits this mask, and so never gets the signal.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            executor = submitit.AutoExecutor(folder, cluster)
            executor.update_parameters(**{"name": "sb3-adversarial", "timeout_min": _MINUTES[cluster], **parameters})
            self._job = executor.submit(_attempt_under_submitit, call)
        except (RuntimeError, NameError, AssertionError, TypeError) as error:
            raise ValueError(f"submitit cannot start the job; check --executor and --executor-arg. {error}") from error
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        self._cancelled = False

    def outcome(self) -> Outcome | None:
        if not self._job.done(force_check=self._cancelled):
            return None
        if not self._job.paths.result_pickle.exists():
            return _killed()
        if error := self._job.exception():
            return Outcome(str(error))
        return self._job.result()

    def stop(self) -> None:
        self._cancelled = True
        if self._cluster == "slurm":
            self._job.cancel(check=False)
        elif not self._job.done():
            os.kill(int(self._job.job_id), signal.SIGTERM)  # Unlike cancel(), which kills, this lets the job save.
