"""A learned reward in torch alone. ``Preprocessor`` selects and prepares in NumPy, which a trace cannot follow."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parametrize

from sb3_adversarial.core.observations import TensorObs, leaves
from sb3_adversarial.core.spaces import is_channels_last
from sb3_adversarial.discriminators.encoders import ValueEncoder
from sb3_adversarial.discriminators.inputs import Inputs
from sb3_adversarial.rewards.fitted import FittedNetwork
from sb3_adversarial.rewards.learned import LearnedReward
from sb3_adversarial.sb3.raw_policy import standardized


class RawReward(nn.Module):
    """``reward(...)`` for a batch of raw tensors, and ``reward.termination_reward`` too where it depends on them."""

    def __init__(self, reward: LearnedReward):
        super().__init__()
        self.module, self.is_shaped = reward.to_torch()
        _fix_weights(self.module)
        self.judges_endings = isinstance(self.module, FittedNetwork)
        self._gamma = reward.gamma
        space: Any = reward.observation_space
        if (keys := self.module.selector.obs_keys) is not None:
            space = spaces.Dict({key: space[key] for key in keys})
        #: The spaces of what ``forward`` takes.
        self.inputs = {name: reward.action_space if name == "action" else space for name in reward.inputs}
        if self.is_shaped:
            self.inputs["terminated"] = spaces.Box(0, 1, (), np.bool_)

    def forward(
        self,
        obs: TensorObs | None = None,
        action: th.Tensor | None = None,
        next_obs: TensorObs | None = None,
        terminated: th.Tensor | None = None,
    ) -> list[th.Tensor]:
        module: Any = self.module
        if terminated is None:
            first = next(
                part for given in (obs, action, next_obs) for part in leaves(given).values() if part is not None
            )
            terminated = th.zeros(first.shape[0])
        inputs = Inputs(
            self._observation(obs), self._action(action), self._observation(next_obs), terminated.float(), None
        )
        batch = module.preprocessor.extract(inputs)
        rewards = module.shaped_reward(batch) if self.is_shaped else module.exported_reward(batch)
        if not self.judges_endings:
            return [rewards]
        return [rewards, self._gamma / (1 - self._gamma) * module.absorbing_rewards(batch.obs)]

    def _observation(self, obs: Any) -> TensorObs | None:
        if obs is None:
            return None
        features = self.module.selector.features
        encoder = self.module.obs_encoder
        if callable(features):
            obs = th.as_tensor(features(obs))
        elif features is not None:
            obs = obs.reshape(obs.shape[0], -1)[:, list(features)]
        parts = {
            key: _encoded(part, leaves(obs)[key]) for key, part in zip(encoder.keys or [""], encoder.parts, strict=True)
        }
        return parts[""] if encoder.keys is None else parts

    def _action(self, action: th.Tensor | None) -> th.Tensor | None:
        if action is None:
            return None
        if isinstance(space := self.module.action_space, spaces.Box):
            action = action if action.is_floating_point() else action.float()
            action = th.minimum(th.maximum(action, action.new_tensor(space.low)), action.new_tensor(space.high))
        return _encoded(self.module.action_encoder, action).flatten(1)


def _encoded(encoder: ValueEncoder, values: th.Tensor) -> th.Tensor:
    """As ``encoder(values)``."""
    values = values.reshape(-1, *encoder.shape)
    if encoder.is_image:
        return (values.permute(0, 3, 1, 2) if is_channels_last(encoder.space) else values).float() / 255
    if encoder.is_categorical:
        return F.one_hot(values.flatten(1).long() + th.tensor(encoder.offsets), encoder.size).float().sum(1)
    if encoder.conditioner is not None:
        values = standardized(values, encoder.conditioner.origin.numpy(), encoder.conditioner.unit.numpy())
    return values.float() if encoder.standardizer is None else encoder.standardizer(values.float())


def _fix_weights(module: nn.Module) -> None:
    """Apply spectral norm once. Torch's own way to remove it from a copy would break the original too."""
    for layer in list(module.modules()):
        for name, steps in layer.parametrizations.items() if parametrize.is_parametrized(layer) else ():  # type: ignore[operator, union-attr]
            steps.original.copy_(getattr(layer, name))
            for index in range(len(steps)):
                steps[index] = nn.Identity()
