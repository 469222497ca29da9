"""Stopping on Ctrl-C or SIGTERM, and the command that goes on."""

import json
import shlex
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stable_baselines3.common.callbacks import BaseCallback

from sb3_adversarial.runs.configuration import Launch

# On Windows no process can catch SIGTERM, and a supervisor sends Ctrl-Break.
_SIGNALS = ("SIGINT", "SIGTERM", "SIGBREAK")


class StopOnSignal(BaseCallback):
    """Stops between two steps, so that what is saved is not halfway through an update."""

    requested = False

    def _on_step(self) -> bool:
        return not self.requested

    @contextmanager
    def listening(self) -> Iterator[None]:
        keys_pressed: list[int] = []

        def request(number: int, _: object) -> None:
            self.requested = True
            if number != signal.SIGTERM:  # The executor sends SIGTERM to a job that has had Ctrl-C too.
                if keys_pressed:  # A second Ctrl-C stops at once, without saving.
                    raise KeyboardInterrupt
                keys_pressed.append(number)

        names = _SIGNALS if threading.current_thread() is threading.main_thread() else ()
        numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
        previous = {number: signal.signal(number, request) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)


def resume_command(path: Path, launch: Launch | None = None) -> str:
    """:param launch: Where the jobs ran, which a run folder does not record."""
    words = ["sb3-adversarial", "train", "--resume", str(path)]
    if launch:
        words += ["--jobs", str(launch.jobs)] if launch.jobs else []
        words += ["--executor", launch.executor] if launch.executor != "local" else []
        for key, value in launch.executor_arg.items():
            words += ["--executor-arg", f"{key}={json.dumps(value)}"]
    join = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
    return join(words)
