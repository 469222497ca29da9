"""A run's ``progress.csv`` files. Each start has its own, because SB3's CSV writer overwrites its file."""

import csv
from pathlib import Path

import numpy as np
from stable_baselines3.common.logger import Logger, configure

STEPS = "time/total_timesteps"


class Logs:
    def __init__(self, folder: Path):
        self._folder = folder

    def new_logger(self) -> Logger:
        number = len(list(self._folder.glob("*"))) + 1
        return configure(str(self._folder / f"{number:03d}"), ["csv"])

    def _files(self) -> list[Path]:
        return sorted(self._folder.glob("*/progress.csv"))

    def has_passed_an_update(self) -> bool:
        """SB3 writes a first row before its first update, where a wrong argument fails."""
        return any(path.read_bytes().count(b"\n") > 2 for path in self._files())

    def last_step(self) -> int:
        """How far the newest start has come. It is cheap, and safe while another process writes."""
        for path in reversed(self._files()):
            lines = path.read_text().split("\n")[:-1]
            for row in csv.DictReader([*lines[:1], *lines[1:][-1:]]):
                if (steps := row.get(STEPS) or "").isdigit():
                    return int(steps)
        return 0

    def columns(self) -> dict[str, np.ndarray]:
        """All starts as one table. What a killed run logged after its last checkpoint is left out."""
        rows: list[dict[str, str]] = []
        for path in self._files():
            with path.open(newline="") as file:
                new = [row for row in csv.DictReader(file) if row.get(STEPS) and None not in row.values()]
            if new:
                rows = [row for row in rows if float(row[STEPS]) < float(new[0][STEPS])] + new
        keys = dict.fromkeys(key for row in rows for key in row)
        return {key: np.array([float(row.get(key) or "nan") for row in rows]) for key in keys}
