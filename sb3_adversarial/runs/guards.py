"""Keeps ``train`` from replacing what a user has with something older or emptier."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from sb3_adversarial.core import files
from sb3_adversarial.data.demonstrations import Demonstrations, fingerprint
from sb3_adversarial.sb3.saving import MODEL, saved_steps
from sb3_adversarial.adversarial.checkpoints import numbered_sets
from sb3_adversarial.runs.folder import BEST_MODEL, CONFIGURATION, JOB, RunFolder

#: The settings that a resumed run may change: its length, and how it uses the machine.
CHANGEABLE = ("steps", "vec_env", "threads", "play")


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
                clear_if_untrained(folder, [folder])
                raise
    finally:
        if is_new:
            with suppress(OSError):  # It goes only if it is empty.
                folder.rmdir()


def clear_if_untrained(out: Path, runs: Sequence[Path]) -> None:
    """:param runs: The run folders of one ``train``: ``out`` itself, or its seeds'. Either all go, or none."""
    has_logged = any(log.stat().st_size for folder in runs for log in folder.glob("logs/*/progress.csv"))
    if has_logged or any(numbered_sets(folder / "checkpoints") for folder in runs):
        return
    for folder in runs:
        # By name, because the folder may be the working directory, where others write too.
        for name in ("logs", "checkpoints", "best_model", "clone", JOB):
            shutil.rmtree(folder / name, ignore_errors=True)
        for name in ("settings.json", CONFIGURATION, "demonstrations.npz", BEST_MODEL):
            (folder / name).unlink(missing_ok=True)
        if folder != out:
            with suppress(OSError):
                folder.rmdir()
    (out / CONFIGURATION).unlink(missing_ok=True)


def require_same_settings(run: RunFolder, given: dict[str, Any]) -> None:
    free = (*CHANGEABLE, "demos", "hint") if "demos" in given else CHANGEABLE
    if changed := [name for name in given if name not in free and given[name] != run.settings[name]]:
        raise ValueError(
            "A resumed run keeps its settings; only --steps, --vec-env, --threads and --no-play can change, "
            f"not --{changed[0].replace('_', '-')}."
        )
    if "demos" in given:
        # By content, because the file may have been moved, or rewritten under its old name.
        found = Demonstrations.load(given["demos"], **given.get("hint", run.settings["hint"]))
        if fingerprint(found) != fingerprint(run.demonstrations()):
            raise ValueError(
                f"A resumed run keeps its settings, and {given['demos']} does not hold the demonstrations that it "
                "began with. Leave out --demos to go on with those, or start a new run."
            )


def require_nothing_to_lose(run: RunFolder) -> None:
    """Before a run with no checkpoint starts again from nothing."""
    results = [name for name in (MODEL, "reward.zip") if (run.path / name).exists()]
    best = run.path / BEST_MODEL
    # One from before the first checkpoint was due is only what a run that was killed early leaves.
    if best.exists() and saved_steps(best) > 2 * run.settings["save_freq"]:
        results.append(BEST_MODEL)
    if results:
        raise FileExistsError(
            f"{run.path} has no checkpoints to go on from, and starting again would overwrite its {results[0]}. "
            "Copy its checkpoints folder back, or train into another --out."
        )
