"""Ctrl-C and its relatives."""

import shlex
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stable_baselines3.common.callbacks import BaseCallback

# On Windows no process can catch SIGTERM, and a supervisor sends Ctrl-Break.
_SIGNALS = ("SIGINT", "SIGTERM", "SIGBREAK")


class StopOnSignal(BaseCallback):
    """Stops between two steps, so that what is saved is not halfway through an update."""

    requested = False

    def _on_step(self) -> bool:
        return not self.requested

    @contextmanager
    def listening(self) -> Iterator[None]:
        def request(*_: object) -> None:
            if self.requested:  # A second Ctrl-C means now.
                raise KeyboardInterrupt
            self.requested = True

        names = _SIGNALS if threading.current_thread() is threading.main_thread() else ()
        numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
        previous = {number: signal.signal(number, request) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)


def resume_command(path: Path) -> str:
    join = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
    return join(["sb3-adversarial", "train", "--resume", str(path)])
