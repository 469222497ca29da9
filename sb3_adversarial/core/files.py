"""File operations that hold on every system: Windows, network drives and mounted buckets."""

import errno
import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

LOCK = ".lock"
#: Names the process that holds the lock. It is a file of its own, because filelock empties the lock's.
HOLDER = ".lock-holder"
_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_UNSUPPORTED = (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS)
_RETRY_DELAYS = (0.01, 0.05, 0.2, 0.5, 1.0)


def real_path(path: str | os.PathLike) -> Path:
    """With ``~`` and links followed, so that a rename replaces what a link points to and not the link."""
    return Path(path).expanduser().resolve()


def flush(path: Path) -> None:
    """Sync to disk where that is supported. Windows cannot open a folder, and many mounts cannot sync one."""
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
def naming_full_disk(path: Path) -> Iterator[None]:
    """Add ``path`` to the error of a full disk. A failed write names no file, and torch raises its own error on top."""
    try:
        yield
    except (OSError, RuntimeError) as error:
        cause: BaseException | None = error
        while cause is not None and not (isinstance(cause, OSError) and cause.errno in _FULL):
            cause = cause.__context__
        if cause is None or getattr(error, "filename", None):
            raise
        raise OSError(cause.errno, f"{cause.strerror}. Free some space to write", str(path)) from error


@contextmanager
def locked(folder: Path, wait: bool) -> Iterator[None]:
    """Keep other processes out of ``folder``. The system frees the lock of one that is killed."""
    lock = filelock.FileLock(folder / LOCK, timeout=-1 if wait else 0)
    try:
        with suppress(NotImplementedError):  # A file system without locks is no reason not to train.
            lock.acquire()
    except filelock.Timeout:
        holder = ""
        with suppress(OSError):
            holder = f" ({(folder / HOLDER).read_text()})"
        raise BlockingIOError(f"Another process{holder} is training in {folder}. Wait for it, or stop it.") from None
    try:
        if not wait:
            with suppress(OSError):  # Only a message needs it.
                (folder / HOLDER).write_text(f"pid {os.getpid()} on {socket.gethostname()}")
        yield
    finally:
        for name in (HOLDER, LOCK):
            with suppress(OSError):  # Windows cannot delete an open file; there, filelock does on release.
                (folder / name).unlink()
        lock.release()
