"""A learned reward as a torch module of raw tensors, so that it can be traced."""

import numpy as np
import torch as th
from gymnasium import spaces
from torch import nn
from torch.nn.utils import parametrize

from sb3_adversarial.core.observations import Nested, leaves
from sb3_adversarial.core.spaces import space_of_predictions
from sb3_adversarial.core.transitions import Transitions
from sb3_adversarial.rewards.learned import LearnedReward
from sb3_adversarial.rewards.model import as_reward_model


class RawReward(nn.Module):
    """``reward(...)`` for a batch, and ``reward.termination_reward`` too if that depends on the observation."""

    def __init__(self, reward: LearnedReward):
        super().__init__()
        self.module, is_shaped = reward.to_torch()
        _apply_spectral_norm(self.module)
        self._model = as_reward_model(self.module, is_shaped)
        self._gamma = reward.gamma
        space = reward.observation_space
        if (keys := self._model.preprocessor.selector.obs_keys) is not None:
            space = spaces.Dict({key: leaves(space)[key] for key in keys})
        action_space = space_of_predictions(reward.action_space)
        #: The spaces of what ``forward`` takes.
        self.inputs = {name: action_space if name == "action" else space for name in reward.inputs}
        if is_shaped:
            self.inputs["terminated"] = spaces.Box(0, 1, (), np.bool_)

    def forward(self, **given: Nested) -> list[th.Tensor]:
        some_input = next(iter(leaves(next(iter(given.values()))).values()))
        given = {"obs": None, "action": None, "next_obs": None, "terminated": th.zeros(some_input.shape[0])} | given
        steps = Transitions(given["obs"], given["action"], given["next_obs"], given["terminated"])
        batch = self._model.preprocessor.encode(steps)
        rewards = self._model.rewards(batch)
        if not self._model.reads_last_state:
            return [rewards]
        return [rewards, self._gamma / (1 - self._gamma) * self._model.absorbing_rewards(batch.columns("obs")[0])]


def _apply_spectral_norm(module: nn.Module) -> None:
    """Bake it into the weights. Torch's own way to remove it from a copy would break the original too."""
    for layer in list(module.modules()):
        for name, steps in layer.parametrizations.items() if parametrize.is_parametrized(layer) else ():  # type: ignore[operator, union-attr]
            steps.original.copy_(getattr(layer, name))
            for index in range(len(steps)):
                steps[index] = nn.Identity()
