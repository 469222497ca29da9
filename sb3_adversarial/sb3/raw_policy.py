"""``model.predict`` in torch alone, from raw observations to the environment's actions, so that it can be traced."""

from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from torch import nn

from sb3_adversarial.core.coordinates import Coordinates
from sb3_adversarial.core.observations import Obs, TensorObs, leaves, map_obs
from sb3_adversarial.core.spaces import has_images, require_supported, reshaped_box, space_of_predictions, value_range
from sb3_adversarial.recording.saved_statistics import warn_if_missing
from sb3_adversarial.sb3.actor import Actor
from sb3_adversarial.sb3.checks.support import require_torch_policy


def _standardized(values: th.Tensor, mean: np.ndarray, scale: np.ndarray) -> th.Tensor:
    """As exact as in float64. Not every runtime has that, so it is used only if ``values`` have 64 bits."""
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
        self.coordinates = None if env is None else Coordinates(env)
        self.observation_space = (self.coordinates or model).observation_space
        self.action_space = space_of_predictions(model.action_space)
        #: The spaces of what ``forward`` takes besides ``obs``.
        self.other_inputs: dict[str, spaces.Space] = {}
        actor = Actor(self.policy)
        if actor.is_maskable:
            count = np.broadcast_to(value_range(self.action_space)[1] + 1, self.action_space.shape or ()).sum()
            self.other_inputs["action_masks"] = spaces.Box(0, 1, (int(count),), np.bool_)
        if actor.is_recurrent:
            lstm = actor.policy.lstm_actor
            self.other_inputs["state"] = spaces.Box(-1, 1, (2, lstm.num_layers, lstm.hidden_size))
        if self.coordinates and (stacking := self.coordinates.normalized_stacking) and stacking.n_frames > 1:
            self.other_inputs["episode_step"] = spaces.Discrete(stacking.n_frames)

    def forward(
        self, obs: TensorObs, state: th.Tensor | None = None, episode_step: th.Tensor | int = 0, **masks: th.Tensor
    ) -> list[th.Tensor]:
        seen = map_obs(_in_layout, self._normalized(obs, episode_step), self.policy.observation_space)
        if state is None:
            return [self._in_env_units(self.policy._predict(seen, deterministic=True, **masks))]
        no_starts = th.zeros_like(state[:, 0, 0, 0])
        actions, memory = self.policy._predict(seen, state.permute(1, 2, 0, 3).contiguous().unbind(), no_starts, True)
        return [self._in_env_units(actions), th.stack(memory).permute(2, 0, 1, 3)]

    def predict(
        self,
        obs: Obs,
        state: np.ndarray | None = None,
        episode_step: np.ndarray | None = None,
        seen: Obs | None = None,
        **masks: np.ndarray,
    ) -> list[np.ndarray]:
        """What ``forward`` must give, from SB3's own code.

        :param seen: What the model's wrappers made of ``obs``, where they have really seen it.
        """
        if seen is None:
            seen = obs if self.coordinates is None else self.coordinates.to_policy(obs, episode_step)
        memory = None if state is None else tuple(np.ascontiguousarray(state.transpose(1, 2, 0, 3)))
        actions, memory = self.policy.predict(seen, memory, deterministic=True, **masks)
        return [actions] if memory is None else [actions, np.stack(memory).transpose(2, 0, 1, 3)]

    def _normalized(self, obs: TensorObs, episode_step: th.Tensor | int) -> TensorObs:
        """As ``Coordinates.to_policy``, without transposing."""
        coordinates = self.coordinates
        if coordinates is None or coordinates.normalizer is None:
            return obs
        if (stacking := coordinates.normalized_stacking) is None:
            return _normalized_frame(obs, coordinates)
        chunks = map_obs(lambda part, axis: part.chunk(stacking.n_frames, axis), obs, stacking.axes)
        frames = []
        is_blank: th.Tensor | None = None
        for index, age in enumerate(reversed(range(stacking.n_frames))):
            frame: TensorObs = map_obs(itemgetter(index), chunks)
            frames.append(_normalized_frame(frame, coordinates))
            if age:
                is_zero = th.cat([part.flatten(1).float() for part in leaves(frame).values()], 1).abs().amax(1) == 0
                is_blank = is_zero if is_blank is None else is_blank & is_zero
                frames[-1] = map_obs(partial(_zeroed, rows=is_blank & (episode_step < age)), frames[-1])
        return map_obs(_stacked, self.policy.observation_space, stacking.axes, *frames)

    def _in_env_units(self, actions: th.Tensor) -> th.Tensor:
        space = self.action_space
        actions = actions.reshape(-1, *space.shape or ())
        if isinstance(space, spaces.Box) and self.policy.squash_output:
            # Asked of the policy, which may map [−1, 1] onto less than the space's bounds.
            low, high = (actions.new_tensor(self.policy.unscale_action(np.full(space.shape, end))) for end in (-1, 1))
            actions = low + (actions + 1) / 2 * (high - low)
        elif isinstance(space, spaces.Box):
            actions = actions.maximum(actions.new_tensor(space.low)).minimum(actions.new_tensor(space.high))
        return actions.to(getattr(th, np.dtype(space.dtype).name))


class RawChunks(RawPolicy):
    """The whole chunk that a ``ChunkedPolicy`` plans at an episode's step."""

    def __init__(self, model: BaseAlgorithm):
        super().__init__(model)
        length = self.policy.chunk_length
        self.action_space = reshaped_box(self.action_space, lambda bound: np.stack([bound] * length))  # type: ignore[arg-type]
        self.other_inputs = {"episode_step": spaces.Discrete(1000)}

    def forward(self, obs: TensorObs, episode_step: th.Tensor) -> list[th.Tensor]:  # type: ignore[override]
        chunks = self.policy.plan(map_obs(_in_layout, obs, self.policy.observation_space), episode_step)
        return [chunks.to(getattr(th, np.dtype(self.action_space.dtype).name))]

    @th.no_grad()
    def predict(self, obs: Obs, episode_step: np.ndarray, seen: Obs | None = None) -> list[np.ndarray]:  # type: ignore[override]
        tensors, _ = self.policy.obs_to_tensor(obs if seen is None else seen)
        return [self.policy.plan(tensors, th.as_tensor(episode_step, device=self.policy.device)).cpu().numpy()]


def _normalized_frame(frame: TensorObs, coordinates: Coordinates) -> TensorObs:
    normalizer = coordinates.normalizer
    parts = leaves(frame)
    means = coordinates.untranspose(map_obs(lambda running: running.mean, normalizer.obs_rms))
    variances = coordinates.untranspose(map_obs(lambda running: running.var, normalizer.obs_rms))
    for key, mean in leaves(means).items():
        values = _standardized(parts[key], mean, np.sqrt(leaves(variances)[key] + normalizer.epsilon))
        parts[key] = values.clamp(-float(normalizer.clip_obs), float(normalizer.clip_obs))
    return parts.get("", parts)


def _stacked(space: spaces.Space, axis: int, *frames: th.Tensor) -> th.Tensor:
    """VecFrameStack stores frames in its space's dtype, so in an integer Box it truncates normalised values."""
    stacked = th.cat([frame.float() for frame in frames], axis)
    dtype = np.dtype(space.dtype)
    return stacked if dtype.kind == "f" else stacked.long().to(getattr(th, dtype.name))


def _in_layout(part: th.Tensor, seen_space: spaces.Space) -> th.Tensor:
    """The two shapes differ only under VecTransposeImage."""
    return part if part.shape[1:] == seen_space.shape else part.permute(0, 3, 1, 2)


def _zeroed(part: th.Tensor, rows: th.Tensor) -> th.Tensor:
    return part.float().masked_fill(rows.reshape(-1, *[1] * (part.ndim - 1)), 0)
