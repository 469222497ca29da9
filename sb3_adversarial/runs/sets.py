"""The folder that ``train --seeds`` writes: an ordinary run folder for each seed, and the configuration of them all."""

import re
from dataclasses import replace
from pathlib import Path

from sb3_adversarial.core import files
from sb3_adversarial.presets.base import Kwargs
from sb3_adversarial.runs import guards
from sb3_adversarial.runs.configuration import chosen_options
from sb3_adversarial.runs.contexts import load_demonstrations
from sb3_adversarial.runs.folder import RunFiles, RunFolder, write_configuration, write_settings
from sb3_adversarial.runs.settings import RunSettings
from sb3_adversarial.runs.stopping import StopOnSignal, resume_command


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
        first = _seed_folder(path, settings.seed)
        try:
            # The configuration says which seeds belong, and the first seed has all that is needed to make the others.
            with (stop := StopOnSignal()).listening():
                write_configuration(path, settings, RunFiles(first).demonstrations, seeds=n_seeds)
                _complete(path, RunFolder.create(first, settings, *data), n_seeds, stop)
        except BaseException:
            guards.clear_if_untrained(path, members(path))
            raise
    if stop.requested:
        raise KeyboardInterrupt(f"Go on with: {resume_command(path)}")
    return [RunFolder(folder) for folder in members(path)]


def reopen(path: Path, given: Kwargs, n_seeds: int | None) -> list[RunFolder]:
    """The runs in ``path``. All take the new settings at once, so that a second interruption loses none."""
    folders = members(path) or [path]
    first = RunFolder(folders[0])
    declared = _declared_seeds(path, first)
    if n_seeds not in (None, count := max(declared, len(folders))):
        raise ValueError(f"{path} holds {count} of {n_seeds} seeds. Train more into another --out, with --seed.")
    guards.require_same_settings(first, given)
    if declared:
        with files.locked(path, wait=False):
            _complete(path, first, declared, StopOnSignal())
    runs = [RunFolder(folder) for folder in members(path) or [path]]
    for run in runs:
        if (settings := guards.with_changes(run.settings, given)) != run.settings:
            with files.locked(run.path, wait=False):
                run.settings = settings
                write_settings(run.path, settings)
    if declared:
        write_configuration(path, runs[0].settings, first.files.demonstrations, seeds=declared)
    return runs


def has_stopped_near(run: RunFolder, given: Kwargs) -> bool:
    """Whether ``stop_distance`` ended it. It must not train on only because another seed is resumed."""
    return (
        run.settings.stop_distance is not None
        and "steps" not in given
        and run.finished_steps() >= max(run.logs.last_step(), 1)
    )


def _seed_folder(path: Path, seed: int) -> Path:
    return path / f"seed-{seed}"


def _complete(path: Path, first: RunFolder, n_seeds: int, stop: StopOnSignal) -> None:
    """Make the folders that are missing, as copies of the first seed's."""
    seeds = range(first.settings.seed, first.settings.seed + n_seeds)
    if missing := [seed for seed in seeds if not RunFiles(_seed_folder(path, seed)).settings.exists()]:
        data = (first.demonstrations(), first.encoder())
        for seed in missing:
            if not stop.requested:
                RunFolder.create(_seed_folder(path, seed), replace(first.settings, seed=seed), *data)


def _declared_seeds(path: Path, first: RunFolder) -> int:
    """0 for runs that were put together by hand, perhaps beside a configuration of the user's."""
    own_line = f"demos: {first.path.name}/{first.files.demonstrations.name}".encode()
    configuration = RunFiles(path).configuration
    if not (configuration.exists() and own_line in configuration.read_bytes()):
        return 0
    return chosen_options(configuration, {}).get("seeds", 0)
