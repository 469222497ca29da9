"""Episodes as frames, and frames as a film."""

from __future__ import annotations

import math
import sys
import warnings
from collections.abc import Callable, Sequence
from fractions import Fraction
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_adversarial.core.archive import atomic_write
from sb3_adversarial.core.extras import import_extra
from sb3_adversarial.core.observations import Obs, leaves, take
from sb3_adversarial.core.spaces import has_images
from sb3_adversarial.core.vec_envs import as_vec_env
from sb3_adversarial.data.demonstrations import Demonstrations, episodes_of
from sb3_adversarial.data.replay import reenact
from sb3_adversarial.evaluation.trial import Trial
from sb3_adversarial.runs.environment import Environment

if TYPE_CHECKING:
    from PIL.Image import Image

_CODECS = {".mp4": ("libx264", {"preset": "veryfast"}), ".webm": ("libvpx-vp9", {"deadline": "realtime"})}
_USUAL_FPS = 30
GIF_FPS = 25
_GIF_WIDTH = 400


class NoFramesError(ValueError):
    """The environment cannot be filmed here."""


def image_in(obs: Obs) -> np.ndarray | None:
    """The first image in one observation, in RGB. Of stacked frames, the newest."""
    for part in map(np.asarray, leaves(obs).values()):
        part = part[-1] if part.ndim == 4 else part
        if part.ndim == 3 and part.dtype == np.uint8:
            image = np.moveaxis(part, 0, -1) if np.argmin(part.shape) == 0 else part
            return image[..., -3:].copy() if image.shape[-1] % 3 == 0 else image[..., [-1] * 3]
    return None


class Camera(gym.Wrapper):
    """Films an environment by its ``render``, or if it has none, by the images in its observations."""

    def __init__(self, environment: Environment, prefers_observations: bool = False):
        self.environment = environment
        env_id = environment.id
        kwargs = {key: value for key, value in environment.kwargs.items() if key != "render_mode"}
        with gym.make(env_id, **kwargs) as plain:
            modes = plain.metadata.get("render_modes") or ()
            has_image = has_images(plain.observation_space)
        self.renders = "rgb_array" in modes and not (has_image and prefers_observations)
        if not (self.renders or has_image):
            raise NoFramesError(f"{env_id} has neither the render mode 'rgb_array' nor images in its observations.")
        if self.renders:
            kwargs["render_mode"] = "rgb_array"
        try:
            super().__init__(gym.make(env_id, **kwargs))
        except TypeError as error:
            raise NoFramesError(f"{env_id} lists the render mode 'rgb_array', but takes no render_mode.") from error
        self.fps = float(self.metadata.get("render_fps") or _USUAL_FPS)

    def frame(self, obs: Obs) -> np.ndarray:
        if not self.renders:
            return np.asarray(image_in(obs))
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return np.array(self.render(), np.uint8)[..., :3]
        except Exception as error:  # Each graphics library has errors of its own.
            advice = (
                " With no screen, set MUJOCO_GL=egl or osmesa." if hasattr(self.unwrapped, "mujoco_renderer") else ""
            )
            raise NoFramesError(f"The environment cannot render here ({error}).{advice}") from error


class _Filmed(gym.Wrapper):
    def __init__(self, camera: Camera, sink: Callable[[np.ndarray], object], steps: range):
        super().__init__(camera)
        self._camera = camera
        self._sink = sink
        self._steps = steps

    def reset(self, **kwargs: Any) -> Any:
        self._obs, info = self.env.reset(**kwargs)
        self._step = 0
        return self._obs, info

    def step(self, action: object) -> Any:
        # Before the step, so that the reset after the last episode leaves no frame.
        if self._step in self._steps:
            self._sink(self._camera.frame(self._obs))
        self._obs, *rest = self.env.step(action)
        self._step += 1
        return self._obs, *rest


def film_policy(
    policy: object, camera: Camera, trial: Trial, sink: Callable[[np.ndarray], object], steps: range
) -> None:
    """Plays the trial's episodes, and gives ``sink`` a frame at each of ``steps``."""
    # The contexts are added outside, so that the camera sees the environment's own observations.
    trial.play(policy, as_vec_env(camera.environment.wrap(_Filmed(camera, sink, steps))), "Filming")


def expert_frames(expert: Demonstrations, camera: Camera, steps: range) -> list[np.ndarray]:
    """Those of the first episode; none if the environment renders, and cannot be made to repeat the episode."""
    episodes = episodes_of(expert)
    count = min(steps.stop, int(episodes.lengths[0]))
    frames = []
    step = -1
    if not camera.renders:
        found = (image_in(take(episodes.observations, step)) for step in steps if step < count)
        return [frame for frame in found if frame is not None]
    for step, _ in enumerate(reenact(episodes, camera, count)):
        frames += [camera.frame({})] if step in steps else []
    return frames if step == count - 1 else []


def write_gif(file: IO[bytes], images: Sequence[Image], fps: float) -> None:
    """:param images: From ``gif_image``."""
    images[0].save(file, "GIF", save_all=True, append_images=images[1:], duration=max(1000 / fps, 20), loop=0)


def gif_image(frame: np.ndarray) -> Image:
    """A GIF is written all at once, so its frames are held small."""
    image = import_extra("PIL.Image", "images", "Writing a GIF").fromarray(frame)
    image.thumbnail((_GIF_WIDTH, _GIF_WIDTH))
    return image.quantize(64, method=2, dither=0)


def require_writable(path: Path) -> None:
    suffix = path.suffix.lower()
    if suffix not in (*_CODECS, ".gif"):
        raise ValueError(f"The name of a film must end in .mp4, .webm or .gif, and {path} does not.")
    import_extra(*(("PIL.Image", "images") if suffix == ".gif" else ("av", "video")), f"Writing {path}")


def write_film(path: Path, policy: BaseAlgorithm, camera: Camera, trial: Trial) -> None:
    """The trial's episodes, one after another and in real time."""
    suffix = path.suffix.lower()
    with atomic_write(path) as file:
        if suffix == ".gif":
            stride = math.ceil(camera.fps / GIF_FPS)
            images: list[Image] = []
            film_policy(
                policy, camera, trial, lambda frame: images.append(gif_image(frame)), range(0, sys.maxsize, stride)
            )
            write_gif(file, images, camera.fps / stride)
            return
        av = import_extra("av", "video", f"Writing {path}")
        with av.open(file, "w", format=suffix[1:]) as video:
            codec, options = _CODECS[suffix]
            stream = video.add_stream(codec, Fraction(camera.fps).limit_denominator(1000), options)

            def encode(frame: np.ndarray) -> None:
                if not stream.codec_context.is_open:  # The usual colour format needs even sides.
                    stream.height, stream.width = (side + side % 2 for side in frame.shape[:2])
                video.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), "rgb24")))

            film_policy(policy, camera, trial, encode, range(sys.maxsize))
            video.mux(stream.encode())
