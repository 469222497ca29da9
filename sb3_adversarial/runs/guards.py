"""Keeps ``train`` from replacing what a user has with something older or emptier."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from sb3_adversarial.adversarial.checkpoints import numbered_sets
from sb3_adversarial.core import files
from sb3_adversarial.data.demonstrations import Demonstrations, episodes_of, fingerprint
from sb3_adversarial.presets.base import Kwargs
from sb3_adversarial.runs.folder import RunFiles, RunFolder
from sb3_adversarial.runs.logs import Logs
from sb3_adversarial.runs.settings import CHANGEABLE, RunSettings
from sb3_adversarial.sb3.saving import saved_steps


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
            if any(entry.name not in (files.LOCK, files.HOLDER) for entry in folder.iterdir()):
                raise taken
            try:
                with files.naming_full_disk(path):
                    yield
            except Exception:
                clear_if_untrained(folder, [folder])
                raise
    finally:
        if is_new:
            remove_if_empty(folder)


def remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def clear_if_untrained(out: Path, runs: Sequence[Path]) -> None:
    """:param runs: The run folders of one ``train``: ``out`` itself, or its seeds'. Either all go, or none."""
    if any(_has_trained(RunFiles(folder)) for folder in runs):
        return
    for folder in runs:
        RunFiles(folder).remove()
        if folder != out:
            remove_if_empty(folder)
    RunFiles(out).configuration.unlink(missing_ok=True)


def _has_trained(run: RunFiles) -> bool:
    return bool(numbered_sets(run.checkpoints)) or run.model.exists() or Logs(run.logs).has_passed_an_update()


def with_changes(settings: RunSettings, given: Kwargs) -> RunSettings:
    """With those of the options ``given`` that ``--resume`` may change."""
    changes = {name: given[name] for name in CHANGEABLE if name in given}
    if "device" in given.get("model_arg", {}):
        changes["model_arg"] = settings.model_arg | {"device": given["model_arg"]["device"]}
    return replace(settings, **changes)


def require_same_settings(run: RunFolder, given: Kwargs) -> None:
    if run.settings.is_clone:
        raise ValueError(f"{run.path} was made by clone. Go on from it with: train --from {run.path} --env ID")
    allowed = with_changes(run.settings, given)
    wanted = given | {"model_arg": allowed.model_arg | given.get("model_arg", {})}
    compared_by_content = ("demos", "hint") if "demos" in given else ()
    for name, value in wanted.items():
        if name not in compared_by_content and value != getattr(allowed, name):
            raise ValueError(
                "A resumed run keeps its settings; only --steps, --vec-env, --threads, --no-play and the model's "
                f"device can change, not --{name.replace('_', '-')}."
            )
    if "demos" in given:
        _require_same_demonstrations(run, given)


def _require_same_demonstrations(run: RunFolder, given: Kwargs) -> None:
    """By content, because the file may have been moved, or rewritten under its old name."""
    hints = replace(run.settings, hint=given.get("hint", run.settings.hint)).hints()
    both = [Demonstrations.load(given["demos"], **hints), run.demonstrations()]
    if run.settings.infers_contexts:  # Only the run's copy is labelled with them.
        both = [Demonstrations(replace(episodes_of(each), contexts=None)) for each in both]
    if fingerprint(both[0]) != fingerprint(both[1]):
        raise ValueError(
            f"A resumed run keeps its settings, and {given['demos']} does not hold the demonstrations that it "
            "began with. Leave out --demos to go on with those, or start a new run."
        )


def require_nothing_to_lose(run: RunFolder) -> None:
    """Before a run with no checkpoint starts again from nothing."""
    results = [path for path in (run.files.model, run.files.reward) if path.exists()]
    best = run.files.best_model
    # A run that was killed before its first checkpoint also leaves a best model, which is not worth keeping.
    if best.exists() and saved_steps(best) > 2 * run.settings.save_freq:
        results.append(best)
    if results:
        raise FileExistsError(
            f"{run.path} has no checkpoints to go on from, and starting again would overwrite its {results[0].name}. "
            "Copy its checkpoints folder back, or train into another --out."
        )
