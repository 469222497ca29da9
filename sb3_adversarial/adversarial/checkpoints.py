"""A model, its VecNormalize, its replay buffer and its callbacks, saved as one consistent set."""

import re
import shutil
import tempfile
import uuid
import warnings
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from sb3_adversarial.adversarial.manifest import find_damage, write_manifest
from sb3_adversarial.core import files
from sb3_adversarial.core.archive import PathLike

_PARTIAL = ".checkpoint-partial-"
_KEPT = 2


def callback_file(name: str) -> str:
    return f"{name}_callback.zip"


def reward_file(name: str) -> str:
    return f"{name}_reward.zip"


def numbered_sets(save_path: Path) -> dict[int, Path]:
    """Includes damaged checkpoints."""
    matches = ((re.fullmatch(r"checkpoint_(\d+)", path.name), path) for path in save_path.glob("checkpoint_*"))
    return {int(match[1]): path for match, path in matches if match}


def latest_checkpoint(save_path: PathLike) -> Path:
    """The folder of the newest whole set that a callback wrote under ``save_path``. Warns of newer, damaged ones."""
    return newest_whole_set(Path(save_path).expanduser())


def newest_whole_set(save_path: Path, required: Collection[str] = (), unused: Collection[str] = ()) -> Path:
    """The newest checkpoint that is undamaged. ``find_damage`` describes the options."""
    problems: list[str] = []
    for _, folder in sorted(numbered_sets(save_path).items(), reverse=True):
        if (damage := find_damage(folder, required, unused)) is None:
            if problems:
                warnings.warn(f"In {'; in '.join(problems)}. Going back to {folder}.", stacklevel=3)
            return folder
        problems.append(f"{folder.name}, {damage}")
    if problems:
        raise FileNotFoundError(
            f"There is no whole checkpoint in {save_path}: in {'; in '.join(problems)}. Copy those files back."
        )
    raise FileNotFoundError(f"There is no checkpoint in {save_path}.")


@dataclass
class CheckpointWriter:
    """Keeps the two newest sets that it wrote, and deletes no other.

    :param written: Their names, in ``folder``.
    """

    written: list[str] = field(default_factory=list)
    steps_at_last_save: int = 0
    folder: Path | None = None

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
        """The checkpoint is built in a hidden folder and then renamed, so it appears complete or not at all."""
        save_path = files.real_path(save_path)
        save_path.mkdir(parents=True, exist_ok=True)
        earlier = self.written if self.folder == save_path else []
        self.folder = save_path
        with files.naming_full_disk(save_path), files.locked(save_path, wait=True):
            for leftover in save_path.glob(f"{_PARTIAL}*"):
                shutil.rmtree(leftover, ignore_errors=True)
            name = f"checkpoint_{max(numbered_sets(save_path), default=0) + 1:04d}"
            partial = save_path / f"{_PARTIAL}{uuid.uuid4().hex}"
            partial.mkdir()
            self.written = [*earlier[1 - _KEPT :], name]
            try:
                save_into(partial)
                write_manifest(partial)
                for path in (*partial.iterdir(), partial):
                    files.flush(path)
                files.rename(partial, save_path / name)
            except BaseException:
                self.written = earlier
                shutil.rmtree(partial, ignore_errors=True)
                raise
            files.flush(save_path)
            for old in set(earlier[: 1 - _KEPT]) - {name}:
                # Renamed first, so that a kill cannot leave half a set under a good name. One in use stays.
                with suppress(OSError):
                    shutil.rmtree((save_path / old).rename(save_path / f"{_PARTIAL}{old}"))
