"""The one place that knows how the policies of SB3 and sb3-contrib are built."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.distributions import Distribution
from stable_baselines3.common.policies import ActorCriticPolicy, BaseModel, ContinuousCritic
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor, MlpExtractor
from stable_baselines3.sac.policies import SACPolicy
from stable_baselines3.td3.policies import TD3Policy
from torch import nn

from sb3_adversarial.core.observations import TensorObs
from sb3_adversarial.core.spaces import has_images

_ON_POLICY_CRITIC = ("value_net.", "lstm_critic.", "critic.")
#: Networks that follow another one, and the one that each follows.
_COPIES = {
    "actor_target": "actor",
    "actor_average": "actor",
    "actor_anchor": "actor",
    "q_net_target": "q_net",
    "quantile_net_target": "quantile_net",
}


@contextmanager
def evaluation_mode(module: nn.Module) -> Iterator[None]:
    """Batch statistics move in training mode even without gradients. Puts each submodule back as it was."""
    training = [submodule for submodule in module.modules() if submodule.training]
    for submodule in training:
        submodule.training = False
    try:
        yield
    finally:
        for submodule in training:
            submodule.training = True


class Actor:
    """The part of ``policy`` that chooses actions. Observations are tensors, as the policy sees them."""

    def __init__(self, policy: Any):
        self.policy = policy
        #: Off-policy actor-critics have a module for it. In the others it is part of the policy.
        self.network = getattr(policy, "actor", policy)
        self.is_continuous = isinstance(policy.action_space, spaces.Box)
        self.is_recurrent = hasattr(policy, "lstm_actor")
        self.is_maskable = hasattr(getattr(policy, "action_dist", None), "apply_masking")
        self.has_density = hasattr(policy, "get_distribution") or hasattr(self.network, "get_action_dist_params")
        self.has_critic = self.network is not policy or hasattr(policy, "value_net")

    @property
    def has_weights(self) -> bool:
        """SBX's policies subclass SB3's, but keep their weights in JAX."""
        return next(self.policy.parameters(), None) is not None

    @cached_property
    def action_range(self) -> tuple[th.Tensor, th.Tensor]:
        """The flat lower and upper ends of the continuous actions that it can take."""
        space = self.policy.action_space
        ends = [space.low, space.high]
        if self.policy.squash_output:
            ends = [self.policy.unscale_action(np.full(space.shape, end)) for end in (-1.0, 1.0)]
        low, high = (th.tensor(end.ravel(), dtype=th.float32, device=self.policy.device) for end in ends)
        return low, high

    @property
    def output_layer(self) -> nn.Linear | None:
        """The last layer, if its outputs are continuous actions in the environment's units."""
        layer = getattr(self.policy, "action_net", None)
        return layer if self.is_continuous and not self.policy.squash_output and isinstance(layer, nn.Linear) else None

    def mode(self, obs: TensorObs) -> th.Tensor:
        """The likeliest continuous actions, flat; in [−1, 1] if the policy squashes them."""
        return self.network._predict(obs, deterministic=True).flatten(1)

    def distribution(self, obs: TensorObs, action_masks: np.ndarray | None = None) -> Distribution:
        if action_masks is not None:
            return self.policy.get_distribution(obs, action_masks=action_masks)
        if hasattr(self.policy, "get_distribution"):
            return self.policy.get_distribution(obs)
        mean, log_std, extra = self.network.get_action_dist_params(obs)
        return self.network.action_dist.proba_distribution(mean, log_std, **extra)

    def probabilities(self, obs: TensorObs) -> th.Tensor:
        """Of each value of each discrete action, side by side."""
        parts: Any = self.distribution(obs).distribution
        return th.cat([part.probs for part in parts], dim=1) if isinstance(parts, list) else parts.probs

    def episode_distribution(self, obs: TensorObs) -> Distribution:
        """A recurrent policy's, for the steps of one episode from a zero state."""
        policy = self.policy
        features = BaseModel.extract_features(policy, obs, policy.pi_features_extractor)
        latent = policy.mlp_extractor.forward_actor(policy.lstm_actor(features[:, None])[0][:, 0])
        return policy._get_action_dist_from_latent(latent)

    def action_values(self, obs: TensorObs) -> th.Tensor:
        """Those of DQN or QR-DQN."""
        return self.policy.q_net(obs) if hasattr(self.policy, "q_net") else self.policy.quantile_net(obs).mean(dim=1)

    def features(self, obs: TensorObs) -> th.Tensor:
        return BaseModel.extract_features(self.network, obs, self.network.features_extractor)

    @property
    def noise(self) -> th.Tensor | None:
        """The deviation of each action, if it is the same in every state."""
        log_std = getattr(self.policy, "log_std", None)
        return log_std.detach().exp() if log_std is not None and log_std.ndim == 1 else None

    @th.no_grad()
    def set_noise(self, deviations: th.Tensor) -> None:
        log_std = getattr(self.network, "log_std", None)
        if isinstance(log_std, nn.Linear):
            log_std.weight.zero_()
            log_std.bias.copy_(deviations.log())
        elif log_std is not None and log_std.ndim == 1:
            log_std.copy_(deviations.log())
        elif log_std is not None:  # gSDE sums the noise of each feature.
            log_std.fill_(deviations.log().mean() - math.log(len(log_std)) / 2)

    @th.no_grad()
    def start_in_range(self, low: np.ndarray, high: np.ndarray) -> None:
        """Moves a new policy's actions and noise, which SB3 sets up for [−1, 1], to this range."""
        if (layer := self.output_layer) is not None:
            unit = layer.bias.new_tensor(np.where(high > low, (high - low) / 2, 1))
            layer.weight *= unit[:, None]
            layer.bias.data += layer.bias.new_tensor((low + high) / 2)
            self.policy.log_std += unit.log() if self.noise is not None else unit.log().mean()

    def sync_copies(self) -> None:
        """After the weights have been set from outside."""
        for copy, original in _COPIES.items():
            if hasattr(self.policy, copy):
                getattr(self.policy, copy).load_state_dict(getattr(self.policy, original).state_dict())

    def own_names(self, names: Iterable[str]) -> list[str]:
        """Of the names of the policy's tensors, those that its actions depend on."""
        plain_names = {name: name.replace("_orig_mod.", "") for name in names}  # th.compile adds that.
        if self.network is not self.policy:
            return [name for name, plain in plain_names.items() if plain.startswith("actor")]
        return [name for name, plain in plain_names.items() if not plain.startswith(self._critic_prefixes)]

    @cached_property
    def _critic_prefixes(self) -> tuple[str, ...]:
        policy = self.policy
        prefixes = [*_ON_POLICY_CRITIC]
        if not getattr(policy, "share_features_extractor", True):
            prefixes.append("vf_features_extractor.")
        if (extractor := getattr(policy, "mlp_extractor", None)) is not None:
            width = policy.lstm_output_dim if self.is_recurrent else policy.features_dim
            unused = _layers_unused_by_actor(extractor, th.zeros(2, width, device=policy.device))
            prefixes += [f"mlp_extractor.{name}." for name in unused]
        return tuple(prefixes)

    def input_layers(self) -> list[nn.Linear]:
        """The layers that read the flattened observation, the actor's first. Empty unless the networks are SB3's.

        A subclass may still read the observation elsewhere, so check whatever relies on these being all.
        """
        policy = self.policy
        is_flat = policy.features_extractor_class in (FlattenExtractor, CombinedExtractor)
        if not is_flat or self.is_recurrent or has_images(policy.observation_space):
            return []
        if isinstance(policy, ActorCriticPolicy) and type(policy.mlp_extractor) is MlpExtractor:
            networks: list[nn.Module] = [policy.mlp_extractor.policy_net, policy.mlp_extractor.value_net]
        elif isinstance(policy, SACPolicy):
            networks = [policy.actor.latent_pi, *policy.critic.q_networks, *policy.critic_target.q_networks]
        elif isinstance(policy, TD3Policy) and type(policy.critic) is ContinuousCritic:
            actors = [policy.actor.mu, policy.actor_target.mu]
            networks = [*actors, *policy.critic.q_networks, *policy.critic_target.q_networks]
        else:
            return []
        layers = [layer for network in networks if isinstance(layer := next(network.children(), None), nn.Linear)]
        return layers if len(layers) == len(networks) else []


def _layers_unused_by_actor(extractor: Any, features: th.Tensor) -> list[str]:
    """Found by running it, because a custom ``mlp_extractor`` names its layers as it likes."""
    trained = {name: parameter for name, parameter in extractor.named_parameters() if parameter.requires_grad}
    with th.enable_grad(), evaluation_mode(extractor):
        latent = extractor.forward_actor(features.requires_grad_())
        _, *gradients = th.autograd.grad(latent.sum(), [features, *trained.values()], allow_unused=True)
    layers = [name.rpartition(".")[0] for name in trained]
    used = {layer for layer, gradient in zip(layers, gradients, strict=True) if gradient is not None}
    return sorted(set(layers) - used)
