"""A progress bar on standard error. SB3's own needs tqdm and rich, which installing this package must not add."""

import math
import sys
import time

_WIDTH = 24


class ProgressBar:
    """Redraws one line in a terminal; in a log file, prints a line for each tenth."""

    def __init__(self, label: str, total: int):
        self._label, self._total, self._started = label, max(total, 1), time.monotonic()
        self._last_tenth, self._last_drawn, self._is_open = -1, -math.inf, False

    def update(self, done: int, remark: str = "") -> None:
        share, now, in_terminal = min(done / self._total, 1), time.monotonic(), sys.stderr.isatty()
        if int(10 * share) == self._last_tenth and not (in_terminal and now - self._last_drawn > 0.1):
            return
        self._last_tenth, self._last_drawn, self._is_open = int(10 * share), now, in_terminal
        bar = ("#" * int(_WIDTH * share)).ljust(_WIDTH, ".")
        line = f"{self._label} [{bar}] {share:4.0%} {now - self._started:4.0f} s  {remark}"
        print(f"\r{line}\x1b[K" if in_terminal else line, end="" if in_terminal else "\n", file=sys.stderr, flush=True)

    def close(self) -> None:
        if self._is_open:
            print(file=sys.stderr)
        self._is_open = False
