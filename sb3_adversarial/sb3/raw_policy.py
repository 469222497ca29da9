"""``model.predict`` in torch alone, from raw observations to the environment's actions, so that it can be traced."""

import inspect
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from torch import nn

from sb3_adversarial.core.coordinates import Coordinates
from sb3_adversarial.core.observations import Obs, TensorObs, leaves, map_obs
from sb3_adversarial.core.spaces import has_images, require_supported, value_range
from sb3_adversarial.recording.saved_statistics import warn_if_missing
from sb3_adversarial.sb3.checks.support import require_torch_policy


def standardized(values: th.Tensor, mean: np.ndarray, scale: np.ndarray) -> th.Tensor:
    """As exact as in float64, which not every runtime has, and which it uses only if ``values`` have 64 bits."""
    values = values.double() if values.element_size() == 8 else values.float()
    coarse = mean.astype(np.float32)
    coarse_mean, rest, divisor = (values.new_tensor(x) for x in (coarse, mean - coarse, scale))
    return ((values - coarse_mean - rest) / divisor).float()


class RawPolicy(nn.Module):
    """The likeliest action for a batch of raw observations, and for a recurrent policy its next state too."""

    def __init__(self, model: BaseAlgorithm):
        super().__init__()
        require_torch_policy(model, "Exporting", "Use that library's own way to export.")
        require_supported(model.observation_space, model.action_space)
        env = model.get_env()
        if env is None and has_images(model.observation_space):
            raise ValueError(
                "Only the environment says in which order an image's channels come. Load the model with it, as in "
                f"{type(model).__name__}.load(path, env)."
            )
        if model.get_vec_normalize_env() is None:
            warn_if_missing(model)
        self.policy: Any = model.policy
        self._coordinates = None if env is None else Coordinates(env)
        self.observation_space = (self._coordinates or model).observation_space
        self.action_space: Any = model.action_space
        #: The spaces of what ``forward`` takes besides ``obs``.
        self.other_inputs: dict[str, spaces.Space] = {}
        if "action_masks" in inspect.signature(self.policy.predict).parameters:
            count = np.broadcast_to(value_range(self.action_space)[1] + 1, self.action_space.shape or ()).sum()
            self.other_inputs["action_masks"] = spaces.Box(0, 1, (int(count),), np.bool_)
        if lstm := getattr(self.policy, "lstm_actor", None):
            self.other_inputs["state"] = spaces.Box(-1, 1, (2, lstm.num_layers, lstm.hidden_size))

    def forward(self, obs: TensorObs, state: th.Tensor | None = None, **masks: th.Tensor) -> list[th.Tensor]:
        seen = map_obs(_in_layout, self._normalized(obs), self.policy.observation_space)
        if state is None:
            return [self._in_env_units(self.policy._predict(seen, deterministic=True, **masks))]
        no_starts = th.zeros_like(state[:, 0, 0, 0])
        actions, memory = self.policy._predict(seen, state.permute(1, 2, 0, 3).contiguous().unbind(), no_starts, True)
        return [self._in_env_units(actions), th.stack(memory).permute(2, 0, 1, 3)]

    def predict(self, obs: Obs, state: np.ndarray | None = None, **masks: np.ndarray) -> list[np.ndarray]:
        """What ``forward`` must give, from SB3's own code."""
        seen = obs if self._coordinates is None else self._coordinates.to_policy(obs)
        memory = None if state is None else tuple(np.ascontiguousarray(state.transpose(1, 2, 0, 3)))
        actions, memory = self.policy.predict(seen, memory, deterministic=True, **masks)
        return [actions] if memory is None else [actions, np.stack(memory).transpose(2, 0, 1, 3)]

    def _normalized(self, obs: Any) -> Any:
        coordinates = self._coordinates
        if coordinates is None or coordinates.normalizer is None:
            return obs
        stacking = coordinates.stacking if coordinates.stacks_normalized else None
        if stacking is None:
            return self._normalized_frame(obs, coordinates)
        chunks = map_obs(lambda part, axis: part.chunk(stacking.n_frames, axis), obs, stacking.axes)
        frames = []
        is_padding: Any = None
        for index in range(stacking.n_frames):
            frame: TensorObs = map_obs(lambda parts, index=index: parts[index], chunks)
            frames.append(self._normalized_frame(frame, coordinates))
            if index < stacking.n_frames - 1:
                # The zeros before an episode's start are added after normalisation, so they stay zeros.
                blank = th.cat([part.flatten(1).float() for part in leaves(frame).values()], 1).abs().amax(1) == 0
                is_padding = blank if index == 0 else is_padding & blank
                frames[-1] = map_obs(lambda part, rows=is_padding: _zeroed(part, rows), frames[-1])
        return map_obs(lambda axis, *parts: th.cat([part.float() for part in parts], axis), stacking.axes, *frames)

    @staticmethod
    def _normalized_frame(frame: Any, coordinates: Coordinates) -> Any:
        normalizer = coordinates.normalizer
        parts = leaves(frame)
        means = coordinates.untranspose(map_obs(lambda running: running.mean, normalizer.obs_rms))
        variances = coordinates.untranspose(map_obs(lambda running: running.var, normalizer.obs_rms))
        for key, mean in leaves(means).items():
            values = standardized(parts[key], mean, np.sqrt(leaves(variances)[key] + normalizer.epsilon))
            parts[key] = values.clamp(-float(normalizer.clip_obs), float(normalizer.clip_obs))
        return parts.get("", parts)

    def _in_env_units(self, actions: th.Tensor) -> th.Tensor:
        space = self.action_space
        actions = actions.reshape(-1, *space.shape)
        if isinstance(space, spaces.Box):
            low = actions.new_tensor(space.low)
            high = actions.new_tensor(space.high)
            actions = low + (actions + 1) / 2 * (high - low) if self.policy.squash_output else actions
            actions = th.minimum(th.maximum(actions, low), high)
        return actions.to(getattr(th, space.dtype.name))


def _in_layout(part: th.Tensor, seen_space: spaces.Space) -> th.Tensor:
    """The two shapes differ only where VecTransposeImage has been."""
    return part if part.shape[1:] == seen_space.shape else part.permute(0, 3, 1, 2)


def _zeroed(part: th.Tensor, rows: th.Tensor) -> th.Tensor:
    return part.float().masked_fill(rows.reshape(-1, *[1] * (part.ndim - 1)), 0)
