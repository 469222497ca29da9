"""What every form of a fitted reward has: its inputs, their statistics, and a model of the expert's action."""

from collections.abc import Mapping, Sequence

import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import create_mlp
from torch import nn

from sb3_adversarial.discriminators.encoders import Features
from sb3_adversarial.discriminators.inputs import Preprocessor
from sb3_adversarial.rewards.model import RewardModel


class FittedReward(nn.Module, RewardModel):
    """``action_model`` exists only if ``inputs`` holds "action". The options are as in ``Discriminator``."""

    reads_last_state = True

    state_mean: th.Tensor
    state_spread: th.Tensor
    action_bounds: th.Tensor

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        gamma: float,
        *,
        inputs: Sequence[str] = ("obs", "action"),
        obs_keys: Sequence[str] | None = None,
        features: Features = None,
        features_extractor_class: type[nn.Module] | None = None,
        features_extractor_kwargs: Mapping[str, object] | None = None,
    ):
        super().__init__()
        self.gamma = gamma
        self.preprocessor = Preprocessor.inside(
            self,
            observation_space,
            action_space,
            inputs,
            obs_keys=obs_keys,
            features=features,
            extractor_class=features_extractor_class,
            extractor_kwargs=features_extractor_kwargs,
        )
        size = self.preprocessor.obs_encoder.size
        action_size = self.preprocessor.action_encoder.size
        self.action_model = nn.Sequential(*create_mlp(size, action_size, [96, 96])) if "action" in inputs else None
        self.register_buffer("state_mean", th.zeros(size))
        self.register_buffer("state_spread", th.ones(size))
        self.register_buffer("action_bounds", th.zeros(2, action_size))

    def action_error(self, states: th.Tensor, actions: th.Tensor) -> th.Tensor:
        assert self.action_model is not None
        predicted = self.action_model(states).clamp(self.action_bounds[0], self.action_bounds[1])
        return (actions - predicted).square().mean(dim=1).sqrt()

    def state_only_weights(self) -> dict[str, th.Tensor]:
        return {name: value for name, value in self.state_dict().items() if not name.startswith("action_model.")}
