"""File operations that hold on every system: Windows, network drives and mounted buckets."""

import errno
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

LOCK = ".lock"
_UNSUPPORTED = (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS)
_RETRY_DELAYS = (0.01, 0.05, 0.2, 0.5, 1.0)


def real_path(path: str | os.PathLike) -> Path:
    """With ``~`` and links followed, so that a rename replaces what a link points to and not the link."""
    return Path(path).expanduser().resolve()


def flush(path: Path) -> None:
    """As far as the file system can. Windows cannot open a folder, and many mounts cannot sync one."""
    is_folder = path.is_dir()
    try:
        descriptor = os.open(path, os.O_RDONLY if is_folder else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if not is_folder and error.errno not in _UNSUPPORTED:
            raise


def rename(source: Path, target: Path) -> None:
    """Windows refuses while a virus scanner or an indexer has the file open, which is for a moment."""
    for delay in _RETRY_DELAYS:
        try:
            return os.replace(source, target)
        except PermissionError:
            time.sleep(delay)
    os.replace(source, target)


@contextmanager
def locked(folder: Path, wait: bool) -> Iterator[None]:
    """Keep other processes out of ``folder``. The system frees the lock of one that is killed."""
    lock = filelock.FileLock(folder / LOCK, timeout=-1 if wait else 0)
    try:
        with suppress(NotImplementedError):  # A file system without locks is no reason not to train.
            lock.acquire()
    except filelock.Timeout:
        raise BlockingIOError(f"Another process is training in {folder}. Wait for it, or stop it.") from None
    try:
        yield
    finally:
        with suppress(OSError):  # Windows cannot delete an open file; there, filelock does on release.
            (folder / LOCK).unlink()
        lock.release()
