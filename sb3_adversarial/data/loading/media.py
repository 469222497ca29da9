"""Image files and videos, decoded once into arrays of frames."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from sb3_adversarial.core.archive import naming_damage
from sb3_adversarial.core.extras import import_extra
from sb3_adversarial.data import storage
from sb3_adversarial.data.loading.hints import Hints
from sb3_adversarial.data.repairs import resized

_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp")


def is_image_file(name: object) -> bool:
    return str(name).lower().endswith(_IMAGE_SUFFIXES)


def _located(cell: object, folder: Path) -> Path:
    """Tries ever shorter ends of the path, because a log may have been copied from another machine."""
    parts = Path(str(cell).strip().replace("\\", "/")).parts
    for start in range(len(parts)):
        if (path := folder.joinpath(*parts[start:])).is_file():
            return path
    raise ValueError(f"There is no image at {cell!s:.200}. Paths start from {folder.resolve()}.")


def images(cells: np.ndarray, folder: Path, hints: Hints) -> np.ndarray:
    """Frames of shape (height, width, channels), from paths or from the bytes of image files."""
    pillow = import_extra("PIL.Image", "images", "Reading images")

    def frames() -> Iterator[np.ndarray]:
        shape = None
        for row, cell in enumerate(cells):
            file = io.BytesIO(cell) if isinstance(cell, bytes) else _located(cell, folder)
            name = file if isinstance(file, Path) else f"The image in row {row}"
            with naming_damage(name, ValueError, SyntaxError), pillow.open(file) as image:
                has_colours = image.mode not in ("L", "F") and not image.mode.startswith("I")
                frame = np.atleast_3d(image.convert("RGB") if has_colours else image)
            frame = resized(frame[None], hints.resize)[0]
            if shape is None:
                shape = frame.shape
                hints.max_bytes.spend(f"{name} and the images after it", frame.nbytes * len(cells))
            if frame.shape != shape:
                raise ValueError(f"{name} has shape {frame.shape}, but the first has {shape}. Pass resize=[H, W].")
            yield frame[None]

    return storage.collect(frames())


@contextmanager
def _opened_video(path: Path) -> Iterator[Any]:
    av = import_extra("av", "video", f"Reading {path}")
    if not path.is_file():
        raise ValueError(f"The video {path} is missing. Download the dataset whole.")
    with naming_damage(path, av.FFmpegError, IndexError), av.open(str(path)) as video:
        yield video


def count_frames(path: Path) -> int:
    with _opened_video(path) as video:
        return sum(packet.size > 0 for packet in video.demux(video=0))


def _pixels(frame: Any, is_depth: bool) -> np.ndarray:
    """RGB, or the uint16 codes of 12-bit depth, which any conversion of the format would rescale."""
    if frame.format.components[0].bits != 12 or not (is_depth or len(frame.planes) == 1):
        return frame.to_ndarray(format="rgb24")
    return np.frombuffer(frame.planes[0], np.uint16).reshape(frame.height, -1)[:, : frame.width, None]


def video_frames(path: Path, seconds: np.ndarray, fps: float, is_depth: bool) -> Iterator[np.ndarray]:
    """The frame at each of the rising times, as a batch of one."""
    found = 0
    slack = 0.5 / fps
    with _opened_video(path) as video:
        stream = video.streams.video[0]
        video.seek(int(max(seconds[0] - slack, 0) / stream.time_base), stream=stream)
        for frame in video.decode(stream):
            while found < len(seconds) and abs(frame.time - seconds[found]) <= slack:
                yield _pixels(frame, is_depth)[None]
                found += 1
            if found == len(seconds) or frame.time > seconds[found]:
                break
    if found < len(seconds):
        raise ValueError(f"{path} has no frame at {seconds[found]:.3f} s. It is cut off, or from another recording.")
