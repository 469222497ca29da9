"""The folder that ``train --seeds`` writes: an ordinary run folder for each seed, and the configuration of them all."""

import re
import shutil
from pathlib import Path
from typing import Any

from sb3_adversarial.core import files
from sb3_adversarial.data.demonstrations import Demonstrations
from sb3_adversarial.runs import guards as run_guards
from sb3_adversarial.runs.folder import CONFIGURATION, RunFolder, write_configuration


def members(path: Path) -> list[Path]:
    """In the order of their seeds. A single run has none."""
    if (path / "settings.json").exists():
        return []
    folders = [folder for folder in path.glob("seed-*") if re.fullmatch(r"seed-\d+", folder.name) and folder.is_dir()]
    return sorted(folders, key=lambda folder: int(folder.name.removeprefix("seed-")))


def create(path: Path, settings: dict[str, Any], n_seeds: int | None) -> list[RunFolder]:
    """Run folders that have yet to train; with no ``n_seeds``, ``path`` is the only one."""
    with run_guards.new_run_folder(path):
        demonstrations = Demonstrations.load(settings["demos"], **settings["hint"])
        settings = settings | {"threads": settings["threads"] or 1}  # Jobs share their machine.
        if n_seeds is None:
            return [RunFolder.create(path, settings, demonstrations)]
        seeds = range(settings["seed"], settings["seed"] + n_seeds)
        try:
            runs = [
                RunFolder.create(path / f"seed-{seed}", settings | {"seed": seed}, demonstrations) for seed in seeds
            ]
        except BaseException:  # Half a set would be resumed as if it were whole.
            for folder in members(path):
                shutil.rmtree(folder)
            raise
        _describe(path, runs)
        return runs


def reopen(path: Path, given: dict[str, Any], n_seeds: int | None) -> list[RunFolder]:
    """The runs in ``path``. All take the new settings at once, so that a second interruption loses none."""
    runs = [RunFolder(folder) for folder in members(path) or [path]]
    if n_seeds not in (None, len(runs)):
        raise ValueError(f"{path} holds {len(runs)} of {n_seeds} seeds. Train more into another --out, with --seed.")
    run_guards.require_same_settings(runs[0], given)
    changes = {name: given[name] for name in run_guards.CHANGEABLE if name in given}
    for run in [run for run in runs if run.settings | changes != run.settings]:
        with files.locked(run.path, wait=False):
            run.settings |= changes
            RunFolder.write_settings(run.path, run.settings)
    if changes and _is_described(path, runs):
        _describe(path, runs)
    return runs


def has_stopped_near(run: RunFolder, given: dict[str, Any]) -> bool:
    """Such a run is finished, and must not train on only because another seed is resumed."""
    return (
        run.settings["stop_distance"] is not None
        and "steps" not in given
        and run.finished_steps() >= max(run.logged_steps(), 1)
    )


def _is_described(path: Path, runs: list[RunFolder]) -> bool:
    """Runs may also have been put together by hand, beside a configuration of the user's."""
    own_line = f"demos: {runs[0].path.name}/{runs[0].demonstrations_file.name}".encode()
    return (path / CONFIGURATION).exists() and own_line in (path / CONFIGURATION).read_bytes()


def _describe(path: Path, runs: list[RunFolder]) -> None:
    write_configuration(path, runs[0].settings, runs[0].demonstrations_file, seeds=len(runs))
