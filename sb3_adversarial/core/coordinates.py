"""The one place where SB3's VecEnv wrappers are undone and redone.

*Raw* observations are unnormalised and keep the environment's own channel order. Frame stacking stays.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common import vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize, VecTransposeImage

from sb3_adversarial.core.observations import (
    Nested,
    Obs,
    Values,
    as_batch,
    leaves,
    map_obs,
    map_space,
    put,
    rows_equal,
    stack,
    take,
)
from sb3_adversarial.core.spaces import reshaped_box
from sb3_adversarial.core.vec_envs import layers_of

#: The ``clip_obs`` of a VecNormalize whose statistics a preset has fixed.
UNCLIPPED = 1e9
_LEAVE_OBSERVATIONS_ALONE = (vec_env.VecMonitor, vec_env.VecCheckNan, vec_env.VecVideoRecorder)


def _on_keys(function: Callable[[np.ndarray], np.ndarray], obs: Values, keys: set[str]) -> Values:
    if not keys or obs is None:
        return obs
    changed: Nested = {key: function(part) if key in keys else part for key, part in leaves(obs).items()}
    return changed.get("", changed)


def _channels_last(images: np.ndarray) -> np.ndarray:
    return np.moveaxis(images, -3, -1)


def _channels_first(images: np.ndarray) -> np.ndarray:
    return np.moveaxis(images, -1, -3)


@dataclass(frozen=True)
class Stacking:
    """How VecFrameStack joins frames: oldest first, and zeros before an episode's start.

    :param axes: For each part of the observation, the (negative) axis that grows.
    """

    n_frames: int
    axes: int | dict[str, int]

    def split(self, stacked: Obs) -> list[Obs]:
        parts = map_obs(lambda part, axis: np.split(part, self.n_frames, axis), stacked, self.axes)
        return [take(parts, index) for index in range(self.n_frames)]

    def join(self, frames: list[Obs]) -> Obs:
        return map_obs(lambda axis, *parts: np.concatenate(parts, axis), self.axes, *frames)

    def push(self, stacked: Obs | None, frame: Obs, starts: np.ndarray) -> Obs:
        """The next stack. ``stacked`` is ``None`` before the first frame."""
        blank = map_obs(np.zeros_like, frame)
        starts = starts.astype(bool)  # SuperSuit's flags are uint8.
        older = [blank] * (self.n_frames - 1) if stacked is None else self.split(map_obs(np.copy, stacked))[1:]
        for old in older:
            put(old, starts, take(blank, starts))
        return self.join([*older, frame])

    def n_padded(self, stacked: Obs, episode_steps: np.ndarray | None = None) -> np.ndarray:
        """For each row, how many of its oldest frames are all zeros and may be from before its episode's start."""
        is_zero = [rows_equal(frame, map_obs(np.zeros_like, frame)) for frame in self.split(stacked)]
        most = self.n_frames - 1 - (0 if episode_steps is None else episode_steps)
        return np.logical_and.accumulate(is_zero).sum(axis=0).clip(max=most).clip(min=0)

    def frame_space(self, space: spaces.Space) -> spaces.Space:
        def first_frame(part: spaces.Box, axis: int) -> spaces.Box:
            # VecFrameStack repeats each bound in place, although it tiles the frames.
            return reshaped_box(part, lambda bound: bound.take(range(0, bound.shape[axis], self.n_frames), axis))

        return map_space(first_frame, space, self.axes)


class Coordinates:
    """Converts between raw observations and what a policy on ``env`` sees. All arrays are batches."""

    def __init__(self, env: vec_env.VecEnv):
        self.normalizer: Any = None
        self.stacking: Stacking | None = None
        self.stacks_normalized = False
        self._seen_space = env.observation_space
        self._transposed: set[str] = set()
        self._transposed_when_normalized: set[str] = set()
        layers = layers_of(env)
        self._exact_source = layers[-1] if isinstance(layers[-1], vec_env.DummyVecEnv) else None
        space = layers[-1].observation_space
        for layer in reversed(layers[:-1]):
            space = self._add_layer(layer, space)
        self.observation_space = space
        self._warned_of_clipping = False

    def _add_layer(self, layer: vec_env.VecEnvWrapper, space: spaces.Space) -> spaces.Space:
        """Take note of the next wrapper outwards, and return the raw space outside it."""
        if isinstance(layer, VecTransposeImage):
            if not layer.skip:
                self._transposed = set(layer.image_space_keys if isinstance(space, spaces.Dict) else [""])
        elif isinstance(layer, VecNormalize):
            if layer.norm_obs and self.normalizer is not None:
                raise ValueError("The environment is wrapped in VecNormalize twice. Remove one.")
            if layer.norm_obs:
                self.normalizer = layer
                self._transposed_when_normalized = self._transposed
        elif isinstance(layer, VecFrameStack):
            if self.stacking is not None:
                raise ValueError("The environment is wrapped in VecFrameStack twice. Use one, with a larger n_stack.")
            return self._add_stack(layer, space)
        elif not isinstance(layer, _LEAVE_OBSERVATIONS_ALONE):
            if self.normalizer is None:
                self._exact_source = None
            if layer.observation_space != layer.venv.observation_space:
                if self.normalizer is not None or self._transposed:
                    raise ValueError(
                        f"{type(layer).__name__} changes observations outside VecNormalize or VecTransposeImage, so "
                        "raw observations cannot be recovered. Apply it before them."
                    )
                self.stacking = None
                return layer.observation_space
        return space

    def _add_stack(self, layer: VecFrameStack, space: spaces.Space) -> spaces.Space:
        stacker = layer.stacked_obs
        axes = {}
        stacked = {}
        for key, part in leaves(space).items():
            channels_first = (stacker.sub_stacked_observations[key] if key else stacker).channels_first
            axis = -len(part.shape) if channels_first else -1
            axes[key] = {-3: -1, -1: -2}[axis] if key in self._transposed else axis
            stacked[key] = reshaped_box(part, partial(np.repeat, repeats=stacker.n_stack, axis=axes[key]))
        self.stacking = Stacking(stacker.n_stack, axes.get("", axes))
        self.stacks_normalized = self.normalizer is not None
        if self.normalizer is None:
            self._exact_source = None
        return stacked[""] if "" in stacked else spaces.Dict({**stacked})

    @property
    def normalized_stacking(self) -> Stacking | None:
        """The stacking, if it is outside VecNormalize."""
        return self.stacking if self.stacks_normalized else None

    @property
    def has_users_normalizer(self) -> bool:
        """Whether demonstrations could have been recorded behind one like it."""
        return self.normalizer is not None and self.normalizer.clip_obs < UNCLIPPED

    def untranspose(self, obs: Values) -> Values:
        return _on_keys(_channels_last, obs, self._transposed)

    def transpose(self, raw: Values) -> Values:
        return _on_keys(_channels_first, raw, self._transposed)

    def to_policy(self, raw: Obs, episode_steps: np.ndarray | None = None) -> Obs:
        """With the statistics as they are now.

        :param episode_steps: Each row's place in its episode, from 0. Under ``VecFrameStack(VecNormalize(env))`` only
            that tells a frame of zeros, which is normalised, from the padding before the start, which is not.
        """
        if self.normalizer is None:
            return self.transpose(raw)
        seen = self._framewise(self.normalizer.normalize_obs, raw, episode_steps)
        if self.stacks_normalized:  # VecFrameStack stores frames in its space's dtype, even if that truncates them.
            seen = map_obs(lambda part, space: part.astype(space.dtype, copy=False), seen, self._seen_space)
        return self.transpose(seen)

    def to_raw(self, seen: Obs) -> Obs:
        """The reverse of ``to_policy``, apart from rounding and clipping."""
        obs = self.untranspose(seen)
        return obs if self.normalizer is None else self._framewise(self._unnormalize, obs)

    def episode_steps(self, seen: Obs) -> np.ndarray | None:
        """What ``to_policy`` needs in order to give ``seen``'s padding again; ``None`` if it needs nothing.

        :param seen: May have several batch axes, as in a buffer.
        """
        if (stacking := self.normalized_stacking) is None:
            return None
        return stacking.n_frames - 1 - stacking.n_padded(self.untranspose(as_batch(seen, self._seen_space)))

    def newest_frame(self, seen: Obs) -> Obs:
        """Of what the policy sees; normalised still, but in the environment's channel order."""
        obs = self.untranspose(seen)
        return obs if self.stacking is None else self.stacking.split(obs)[-1]

    def normalizer_input(self, raw: Obs) -> Obs:
        """What VecNormalize would have been given."""
        frame = raw if (stacking := self.normalized_stacking) is None else stacking.split(raw)[-1]
        return _on_keys(_channels_first, frame, self._transposed_when_normalized)

    def current(self, seen: Nested) -> Obs:
        """The raw form of the observation that the environment last returned, without knowing the one before."""
        if (stacking := self.normalized_stacking) is None:
            return self.after_step(seen, None, np.ones(0, bool))
        older = stacking.split(self.to_raw(seen))[:-1]
        newest = self._original_frame()
        return map_obs(lambda part, like: part.astype(like.dtype), stacking.join([*older, newest]), newest)

    def after_step(self, seen: Nested, previous: Obs | None, dones: np.ndarray) -> Obs:
        """The raw form of what ``step`` has just returned. ``previous`` is the raw observation before it."""
        if self.normalizer is None:
            return map_obs(np.array, self.untranspose(seen) if self._transposed else seen)
        if (stacking := self.normalized_stacking) is not None:
            return stacking.push(previous, self._original_frame(), dones)
        return self._original_frame()

    def terminal(self, seen: Obs, previous: Obs, index: int | np.integer) -> Obs:
        """The raw form of ``infos[index]["terminal_observation"]``, as a batch of one."""
        seen = self.untranspose(stack([seen]))
        if self.normalizer is None:
            return as_batch(seen, self.observation_space)
        stacking = self.normalized_stacking
        if self._exact_source is not None:
            frame = stack([self._exact_source.buf_infos[index]["terminal_observation"]])
        else:
            frame = self._unnormalize_terminal(seen if stacking is None else stacking.split(seen)[-1])
        if stacking is None:
            return as_batch(frame, self.observation_space)
        return stacking.push(take(previous, [index]), frame, np.zeros(1, bool))

    def _unnormalize_terminal(self, frame: Obs) -> Obs:
        parts = [leaves(frame)[key] for key in self.normalizer.norm_obs_keys or [""]]
        if not self._warned_of_clipping and any((np.abs(part) >= self.normalizer.clip_obs).any() for part in parts):
            self._warned_of_clipping = True
            warnings.warn(
                "VecNormalize clipped the last observation of an episode, so its raw value is only approximate. "
                "Raise clip_obs if that observation matters.",
                stacklevel=2,
            )
        return self._in_normalizer_layout(self._unnormalize, frame)

    def _original_frame(self) -> Obs:
        return _on_keys(_channels_last, self.normalizer.get_original_obs(), self._transposed_when_normalized)

    def _in_normalizer_layout(self, function: Callable[[Obs], Obs], frame: Obs) -> Obs:
        keys = self._transposed_when_normalized
        return _on_keys(_channels_last, function(_on_keys(_channels_first, frame, keys)), keys)

    def _unnormalize(self, frame: Obs) -> Obs:
        """Whole numbers are rounded, or a later cast would turn 0.9999 into 0."""

        def rounded(part: np.ndarray, space: spaces.Space) -> np.ndarray:
            return part.round() if part.dtype.kind == "f" and np.dtype(space.dtype).kind != "f" else part

        return map_obs(rounded, self.normalizer.unnormalize_obs(frame), self.observation_space)

    def _framewise(self, function: Callable[[Obs], Obs], obs: Obs, episode_steps: np.ndarray | None = None) -> Obs:
        if (stacking := self.normalized_stacking) is None:
            return self._in_normalizer_layout(function, obs)
        n_padded = stacking.n_padded(obs, episode_steps)
        frames = [self._in_normalizer_layout(function, frame) for frame in stacking.split(obs)]
        for index, frame in enumerate(frames):
            # Padding is added after normalisation, so it is zeros both raw and normalised.
            put(frame, index < n_padded, map_obs(lambda _: 0, frame))
        return stacking.join(frames)
