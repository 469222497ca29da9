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

from sb3_adversarial.core.observations import Nested, Obs, as_batch, leaves, map_obs, put, stack, take
from sb3_adversarial.core.spaces import reshaped_box
from sb3_adversarial.core.vec_envs import layers_of

#: The ``clip_obs`` of a VecNormalize whose statistics a preset has fixed.
UNCLIPPED = 1e9
_LEAVE_OBSERVATIONS_ALONE = (vec_env.VecMonitor, vec_env.VecCheckNan, vec_env.VecVideoRecorder)


def _on_keys(function: Callable[[Any], Any], obs: Nested, keys: set[str]) -> Nested:
    if not keys or obs is None:
        return obs
    changed = {key: function(part) if key in keys else part for key, part in leaves(obs).items()}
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
    axes: Any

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

    def frame_space(self, space: spaces.Space) -> spaces.Space:
        def first_frame(part: Any, axis: int) -> spaces.Box:
            # VecFrameStack repeats each bound in place, although it tiles the frames.
            return reshaped_box(part, lambda bound: bound.take(range(0, bound.shape[axis], self.n_frames), axis))

        parts = map_obs(first_frame, space, self.axes)
        return spaces.Dict(parts) if isinstance(parts, dict) else parts


class Coordinates:
    """Converts between raw observations and what a policy on ``env`` sees. All arrays are batches."""

    def __init__(self, env: vec_env.VecEnv):
        self.normalizer: Any = None
        self.stacking: Stacking | None = None
        self.stacks_normalized = False
        self._transposed: set[str] = set()
        self._transposed_when_normalized: set[str] = set()
        layers = layers_of(env)
        self._exact_source = layers[-1] if isinstance(layers[-1], vec_env.DummyVecEnv) else None
        space = layers[-1].observation_space
        for layer in reversed(layers[:-1]):
            space = self._add_layer(layer, space)
        self.observation_space = space
        self._warned_of_clipping = False

    def _add_layer(self, layer: Any, space: Any) -> spaces.Space:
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

    def _add_stack(self, layer: VecFrameStack, space: Any) -> spaces.Space:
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
    def has_users_normalizer(self) -> bool:
        """Whether demonstrations could have been recorded behind one like it."""
        return self.normalizer is not None and self.normalizer.clip_obs < UNCLIPPED

    def untranspose(self, obs: Nested) -> Nested:
        return _on_keys(_channels_last, obs, self._transposed)

    def transpose(self, raw: Nested) -> Nested:
        return _on_keys(_channels_first, raw, self._transposed)

    def to_policy(self, raw: Obs) -> Obs:
        """With the statistics as they are now."""
        return self.transpose(raw if self.normalizer is None else self._framewise(self.normalizer.normalize_obs, raw))

    def newest_frame(self, seen: Obs) -> Obs:
        """Of what the policy sees; normalised still, but in the environment's channel order."""
        obs = self.untranspose(seen)
        return obs if self.stacking is None else self.stacking.split(obs)[-1]

    def normalizer_input(self, raw: Obs) -> Obs:
        """What VecNormalize would have been given."""
        frame = self.stacking.split(raw)[-1] if self.stacking is not None and self.stacks_normalized else raw
        return _on_keys(_channels_first, frame, self._transposed_when_normalized)

    def current(self, seen: Nested) -> Obs:
        """The raw form of the observation that the environment last returned, without knowing the one before."""
        if not self.stacks_normalized:
            return self.after_step(seen, None, np.ones(0, bool))
        assert self.stacking is not None
        older = self.stacking.split(self._framewise(self.normalizer.unnormalize_obs, self.untranspose(seen)))[:-1]
        newest = self._original_frame()
        return map_obs(lambda part, like: part.astype(like.dtype), self.stacking.join([*older, newest]), newest)

    def after_step(self, seen: Nested, previous: Obs | None, dones: np.ndarray) -> Obs:
        """The raw form of what ``step`` has just returned. ``previous`` is the raw observation before it."""
        if self.normalizer is None:
            return map_obs(np.array, self.untranspose(seen) if self._transposed else seen)
        if self.stacking is not None and self.stacks_normalized:
            return self.stacking.push(previous, self._original_frame(), dones)
        return self._original_frame()

    def terminal(self, seen: Obs, previous: Obs, index: int | np.integer) -> Obs:
        """The raw form of ``infos[index]["terminal_observation"]``, as a batch of one."""
        seen = self.untranspose(stack([seen]))
        if self.normalizer is None:
            return as_batch(seen, self.observation_space)
        stacking = self.stacking if self.stacks_normalized else None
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
        return self._in_normalizer_layout(self.normalizer.unnormalize_obs, frame)

    def _original_frame(self) -> Obs:
        return _on_keys(_channels_last, self.normalizer.get_original_obs(), self._transposed_when_normalized)

    def _in_normalizer_layout(self, function: Callable[[Obs], Obs], frame: Obs) -> Obs:
        keys = self._transposed_when_normalized
        return _on_keys(_channels_last, function(_on_keys(_channels_first, frame, keys)), keys)

    def _framewise(self, function: Callable[[Obs], Obs], obs: Obs) -> Obs:
        if self.stacking is None or not self.stacks_normalized:
            return self._in_normalizer_layout(function, obs)
        frames = self.stacking.split(obs)
        converted = []
        is_padding: Any = True
        for frame in frames[:-1]:
            # The zeros before an episode's start are added after normalisation, so they stay zeros.
            for part in leaves(frame).values():
                is_padding = is_padding & ~part.reshape(len(part), -1).any(axis=1)
            converted.append(self._in_normalizer_layout(function, frame))
            put(converted[-1], is_padding, take(frame, is_padding))
        return self.stacking.join([*converted, self._in_normalizer_layout(function, frames[-1])])
