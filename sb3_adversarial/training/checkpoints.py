"""A model, its VecNormalize, its replay buffer and its callbacks, saved as one consistent set."""

import os
import re
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from sb3_adversarial.core.archive import PathLike
from sb3_adversarial.learners.saving import MODEL

_PARTIAL = ".checkpoint-partial-"
_KEPT = 2


def callback_file(name: str) -> str:
    return f"{name}_callback.zip"


def reward_file(name: str) -> str:
    return f"{name}_reward.zip"


def _numbered(save_path: Path) -> dict[int, Path]:
    matches = ((re.fullmatch(r"checkpoint_(\d+)", path.name), path) for path in save_path.glob("checkpoint_*"))
    return {int(match[1]): path for match, path in matches if match and (path / MODEL).exists()}


def latest_checkpoint(save_path: PathLike) -> Path:
    """The folder of the newest complete set that a callback wrote under ``save_path``."""
    if not (numbered := _numbered(Path(save_path))):
        raise FileNotFoundError(f"There is no checkpoint in {save_path}.")
    return numbered[max(numbered)]


def _flush(path: Path) -> None:
    if os.name == "posix" or path.is_file():  # Windows cannot open a folder.
        descriptor = os.open(path, os.O_RDWR if path.is_file() else os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@dataclass
class CheckpointWriter:
    """Keeps the two newest sets that it wrote, and deletes no other."""

    written: list[str] = field(default_factory=list)
    steps_at_last_save: int = 0

    @staticmethod
    def require_writable(save_path: PathLike) -> None:
        try:
            Path(save_path).mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=str(save_path)).close()
        except OSError as error:
            raise ValueError(
                f"save_path={str(save_path)!r} must be a folder that can be written to ({error})."
            ) from error

    def write(self, save_path: PathLike, save_into: Callable[[Path], None]) -> None:
        """The set is built in a hidden folder, and one rename makes it appear."""
        save_path = Path(save_path).resolve()
        for leftover in save_path.glob(f"{_PARTIAL}*"):
            shutil.rmtree(leftover, ignore_errors=True)
        number = max(_numbered(save_path), default=0) + 1
        folder, partial = save_path / f"checkpoint_{number:04d}", save_path / f"{_PARTIAL}{number}"
        partial.mkdir(parents=True)
        earlier = [path for path in self.written if Path(path).parent == save_path]
        self.written = [*earlier[1 - _KEPT :], str(folder)]
        try:
            save_into(partial)
            for path in (*partial.iterdir(), partial):
                _flush(path)
            partial.rename(folder)
        except BaseException:
            self.written = earlier
            shutil.rmtree(partial, ignore_errors=True)
            raise
        _flush(save_path)
        for old in map(Path, earlier[: 1 - _KEPT]):
            if old.exists() and old != folder:
                # Renamed first, so that a kill cannot leave half a set under a good name.
                shutil.rmtree(old.rename(save_path / f"{_PARTIAL}{old.name}"))
