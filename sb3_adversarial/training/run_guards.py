"""Keeps ``train`` from replacing what a user has with something older or emptier."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from sb3_adversarial.core import files
from sb3_adversarial.data.demonstrations import Demonstrations, fingerprint
from sb3_adversarial.learners.saving import MODEL, saved_steps
from sb3_adversarial.training.checkpoints import numbered_sets
from sb3_adversarial.training.run_folder import BEST_MODEL, RunFolder


@contextmanager
def new_run_folder(path: Path) -> Iterator[None]:
    """Hold an empty folder. A run that is refused before it has anything to keep leaves it as it was."""
    taken = FileExistsError(f"{path} already exists, and a run is never overwritten. Use --resume, or another --out.")
    folder = files.real_path(path)
    if folder.is_file():
        raise taken
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with files.locked(folder, wait=False):
            if any(entry.name != files.LOCK for entry in folder.iterdir()):
                raise taken
            try:
                yield
            except Exception:
                _clear_if_untrained(folder)
                raise
    finally:
        if is_new:
            with suppress(OSError):  # It goes only if it is empty.
                folder.rmdir()


def _clear_if_untrained(folder: Path) -> None:
    has_logged = any(log.stat().st_size for log in folder.glob("logs/*/progress.csv"))
    if not has_logged and not numbered_sets(folder / "checkpoints"):
        # By name, because the folder may be the working directory, where others write too.
        for name in ("logs", "checkpoints", "best_model"):
            shutil.rmtree(folder / name, ignore_errors=True)
        for name in ("settings.json", "demonstrations.npz", BEST_MODEL):
            (folder / name).unlink(missing_ok=True)


def require_same_settings(run: RunFolder, given: dict[str, Any]) -> None:
    if changed := [name for name in given if name not in ("steps", "demos") and given[name] != run.settings[name]]:
        raise ValueError(
            f"A resumed run keeps its settings; only --steps can change, not --{changed[0].replace('_', '-')}."
        )
    if "demos" in given:
        # By content, because the file may have been moved, or rewritten under its old name.
        found = Demonstrations.load(given["demos"], **run.settings["hint"])
        if fingerprint(found) != fingerprint(run.demonstrations()):
            raise ValueError(
                f"A resumed run keeps its settings, and {given['demos']} does not hold the demonstrations that it "
                "began with. Leave out --demos to go on with those, or start a new run."
            )


def require_nothing_to_lose(run: RunFolder) -> None:
    """Before a run with no checkpoint starts again from nothing."""
    results, best = [name for name in (MODEL, "reward.zip") if (run.path / name).exists()], run.path / BEST_MODEL
    # One from before the first checkpoint was due is only what a run that was killed early leaves.
    if best.exists() and saved_steps(best) > 2 * run.settings["save_freq"]:
        results.append(BEST_MODEL)
    if results:
        raise FileExistsError(
            f"{run.path} has no checkpoints to go on from, and starting again would overwrite its {results[0]}. "
            "Copy its checkpoints folder back, or train into another --out."
        )
