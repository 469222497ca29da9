"""Git LFS leaves a few lines of text in place of each file that it has not fetched."""

from pathlib import Path


def first_bytes(path: Path) -> bytes:
    """Raises for such a pointer."""
    with path.open("rb") as file:
        magic = file.read(32)
    if magic.startswith(b"version https://git-lfs"):
        raise ValueError(f"{path} is a Git LFS pointer, not the data. Fetch it with: git lfs install && git lfs pull")
    return magic


def require_fetched(folder: Path) -> None:
    """Explains why a dataset of many files could not be read. Pointers are under 1,024 bytes."""
    for path in folder.rglob("*"):
        if path.is_file() and path.stat().st_size < 1024:
            first_bytes(path)
