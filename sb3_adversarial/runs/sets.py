"""The folder that ``train --seeds`` writes: an ordinary run folder for each seed, and the configuration of them all."""

import re
from dataclasses import replace
from pathlib import Path

from sb3_adversarial.core import files
from sb3_adversarial.presets.base import Kwargs
from sb3_adversarial.runs import guards
from sb3_adversarial.runs.contexts import load_demonstrations
from sb3_adversarial.runs.folder import RunFiles, RunFolder, write_configuration, write_settings
from sb3_adversarial.runs.settings import RunSettings


def members(path: Path) -> list[Path]:
    """In the order of their seeds. A single run has none."""
    if RunFiles(path).settings.exists():
        return []
    folders = [folder for folder in path.glob("seed-*") if re.fullmatch(r"seed-\d+", folder.name) and folder.is_dir()]
    return sorted(folders, key=lambda folder: int(folder.name.removeprefix("seed-")))


def create(path: Path, settings: RunSettings, n_seeds: int | None) -> list[RunFolder]:
    """Run folders that have yet to train; with no ``n_seeds``, ``path`` is the only one."""
    with guards.new_run_folder(path):
        data = load_demonstrations(settings)
        settings = replace(settings, threads=settings.threads or 1)  # Jobs share their machine.
        if n_seeds is None:
            return [RunFolder.create(path, settings, *data)]
        seeds = range(settings.seed, settings.seed + n_seeds)
        try:
            runs = [RunFolder.create(path / f"seed-{seed}", replace(settings, seed=seed), *data) for seed in seeds]
        except BaseException:
            guards.clear_if_untrained(path, members(path))
            raise
        _describe(path, runs)
        return runs


def reopen(path: Path, given: Kwargs, n_seeds: int | None) -> list[RunFolder]:
    """The runs in ``path``. All take the new settings at once, so that a second interruption loses none."""
    runs = [RunFolder(folder) for folder in members(path) or [path]]
    if n_seeds not in (None, len(runs)):
        raise ValueError(f"{path} holds {len(runs)} of {n_seeds} seeds. Train more into another --out, with --seed.")
    guards.require_same_settings(runs[0], given)
    for run in runs:
        if (settings := guards.with_changes(run.settings, given)) != run.settings:
            with files.locked(run.path, wait=False):
                run.settings = settings
                write_settings(run.path, settings)
    if _is_described(path, runs):
        _describe(path, runs)
    return runs


def has_stopped_near(run: RunFolder, given: Kwargs) -> bool:
    """Whether ``stop_distance`` ended it. It must not train on only because another seed is resumed."""
    return (
        run.settings.stop_distance is not None
        and "steps" not in given
        and run.finished_steps() >= max(run.logs.last_step(), 1)
    )


def _is_described(path: Path, runs: list[RunFolder]) -> bool:
    """Runs may also have been put together by hand, beside a configuration of the user's."""
    own_line = f"demos: {runs[0].path.name}/{runs[0].files.demonstrations.name}".encode()
    configuration = RunFiles(path).configuration
    return configuration.exists() and own_line in configuration.read_bytes()


def _describe(path: Path, runs: list[RunFolder]) -> None:
    write_configuration(path, runs[0].settings, runs[0].files.demonstrations, seeds=len(runs))
