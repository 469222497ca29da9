"""What all discriminators share: their inputs, their loss, and the absorbing state."""

import copy
import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from torch import nn
from torch.nn import functional as F

from sb3_adversarial.core import options
from sb3_adversarial.core.spaces import require_supported
from sb3_adversarial.core.transitions import Transitions
from sb3_adversarial.discriminators.encoders import ObservationEncoder, ObservationSelector, ValueEncoder
from sb3_adversarial.discriminators.networks import activation_class, layer_sizes, scalar_mlp

INPUTS = ("obs", "action", "next_obs")


class Batch(NamedTuple):
    """Transitions as tensors. ``obs``, ``action`` and ``next_obs`` are ``(n, size)``, or ``None`` if unused."""

    obs: Any
    action: Any
    next_obs: Any
    terminated: Any
    log_prob: Any


class Discriminator(nn.Module):
    """Tells expert from policy transitions, and turns its verdict into a reward.

    As it stands it is a logistic classifier that pays its logit. A subclass overrides any of ``forward``, ``loss``
    and ``reward``, and passes ``*args`` and ``**kwargs`` on if it has a constructor.

    :param gamma: The learner's discount.
    :param inputs: What the reward depends on: any of "obs", "action" and "next_obs".
    :param net_arch: Hidden layer sizes; ``[]`` is linear.
    :param activation_fn: A ``torch.nn`` class or its name.
    :param gradient_penalty: Weight of the mean squared gradient of the output in the standardised inputs.
    :param input_sparsity: Weight of a group-lasso penalty that makes the reward ignore inputs that it can do without.
    :param weight_decay: Decoupled weight decay, as in AdamW.
    :param spectral_norm: Normalise each layer by its largest singular value.
    :param normalize_inputs: Standardise Box inputs by running statistics of both sides.
    :param obs_keys: The keys of a Dict observation to look at.
    :param features: The columns to look at, or a function from a batch of observations to ``(n, k)`` features.
    :param features_extractor_class: An SB3 features extractor. By default a CNN for images, and none otherwise.
    """

    #: Whether ``forward`` reads ``batch.log_prob``.
    needs_log_prob: ClassVar[bool] = False
    #: Whether ``forward`` reads ``batch.obs`` and ``batch.next_obs`` whatever ``inputs`` says.
    is_shaped: ClassVar[bool] = False
    #: Whether the gradient penalty leaves out the policy's samples.
    penalizes_expert_only: ClassVar[bool] = False

    absorbing_logit: th.Tensor

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        gamma: float,
        *,
        inputs: Sequence[str] = ("obs", "action"),
        net_arch: Sequence[int] = (64, 64),
        activation_fn: type[nn.Module] | str = nn.ReLU,
        gradient_penalty: float = 0.0,
        input_sparsity: float = 0.0,
        weight_decay: float = 0.0,
        spectral_norm: bool = False,
        normalize_inputs: bool = True,
        obs_keys: Sequence[str] | None = None,
        features: Callable[[Any], np.ndarray] | Sequence[int] | None = None,
        features_extractor_class: type[nn.Module] | None = None,
        features_extractor_kwargs: dict[str, Any] | None = None,
    ):
        super().__init__()
        require_supported(observation_space, action_space)
        # Copies, because extractors sample from a space, and that would move the model's random stream.
        self.observation_space, self.action_space = copy.deepcopy((observation_space, action_space))
        self.gamma = gamma
        inputs = [inputs] if isinstance(inputs, str) else inputs
        if not inputs:
            raise ValueError(f"inputs is empty. Choose from: {', '.join(INPUTS)}.")
        options.require_known("discriminator input", inputs, INPUTS)
        self.inputs = tuple(name for name in INPUTS if name in inputs)
        self.net_arch = layer_sizes("net_arch", net_arch)
        self.activation_fn = activation_class(activation_fn)
        self.gradient_penalty = options.number("gradient_penalty", gradient_penalty, 0)
        self.input_sparsity = options.number("input_sparsity", input_sparsity, 0)
        self.weight_decay = options.number("weight_decay", weight_decay, 0)
        self.spectral_norm = options.boolean("spectral_norm", spectral_norm)
        normalize = options.boolean("normalize_inputs", normalize_inputs)

        self.selector = ObservationSelector(self.observation_space, obs_keys, features)
        self.obs_encoder = ObservationEncoder(
            self.selector.space, normalize, features_extractor_class, features_extractor_kwargs
        )
        self.action_encoder = ValueEncoder(self.action_space, normalize)
        self.n_inputs = sum((self.action_encoder if x == "action" else self.obs_encoder).size for x in self.inputs)
        self.network = self.make_network(self.n_inputs, self.net_arch)
        self.register_buffer("absorbing_logit", th.zeros(()))

    def forward(self, batch: Batch) -> th.Tensor:
        """The verdict on each row, ``(n,)``; high means expert."""
        return self.network(self.joined_inputs(batch))

    def loss(self, expert_output: th.Tensor, policy_output: th.Tensor) -> th.Tensor:
        """Logistic regression: log 2 at chance."""
        return (F.softplus(-expert_output).mean() + F.softplus(policy_output).mean()) / 2

    def reward(self, output: th.Tensor) -> th.Tensor:
        """Map the verdict to the reward."""
        return output

    def policy_reward(self, batch: Batch) -> th.Tensor:
        """What the policy is paid while it trains against this discriminator."""
        return self.reward(self(batch))

    def exported_reward(self, batch: Batch) -> th.Tensor:
        """What a ``LearnedReward`` pays. It may read only ``inputs``."""
        return self.policy_reward(batch)

    def absorbing_reward(self) -> th.Tensor:
        """The reward of each step after a termination."""
        return self.reward(self.absorbing_logit)

    @property
    def pays_log_prob(self) -> bool:
        """Whether ``policy_reward`` reads ``batch.log_prob``."""
        return self.needs_log_prob

    @classmethod
    def default_kwargs(cls, given: dict[str, Any], has_actions: bool, off_policy: bool) -> dict[str, Any]:
        """Defaults that depend on the demonstrations or the learner."""
        return {} if has_actions else {"inputs": ["obs", "next_obs"]}

    def make_network(self, n_inputs: int, net_arch: Sequence[int]) -> nn.Sequential:
        """An MLP from ``(n, n_inputs)`` to ``(n,)``, with this discriminator's activation and spectral norm."""
        return scalar_mlp(n_inputs, net_arch, self.activation_fn, self.spectral_norm)

    def joined_inputs(self, batch: Batch) -> th.Tensor:
        """The ``inputs`` side by side: ``(n, n_inputs)``."""
        return th.cat([getattr(batch, name) for name in self.inputs], dim=1)

    def encode(self, transitions: Transitions) -> Batch:
        """Raw transitions as the batch that ``forward`` takes."""
        return self._extract(self._prepare(self._select(transitions)))

    def _typical_logit(self, outputs: th.Tensor, rewards: th.Tensor) -> float:
        """The ``absorbing_logit`` at which the absorbing state would pay about what these steps do."""
        return outputs.mean().item()

    def _uses(self, name: str) -> bool:
        return name in self.inputs or (self.is_shaped and name != "action")

    def _select(self, transitions: Transitions) -> Transitions:
        return replace(transitions, obs=self.selector(transitions.obs), next_obs=self.selector(transitions.next_obs))

    def _update_statistics(self, selected: Transitions) -> None:
        self.obs_encoder.update_statistics(selected.obs)
        if self._uses("action"):
            self.action_encoder.update_statistics(self._clip(selected.actions))

    def _prepare(self, selected: Transitions) -> Batch:
        """All the encoding that has no trainable parameters."""

        def observations(name: str, values: Any) -> Any:
            return self.obs_encoder.prepare(values) if self._uses(name) and values is not None else None

        def column(values: Any) -> Any:
            return None if values is None else th.tensor(values, dtype=th.float32, device=self.absorbing_logit.device)

        return Batch(
            observations("obs", selected.obs),
            self.action_encoder(self._clip(selected.actions)).flatten(1) if self._uses("action") else None,
            observations("next_obs", selected.next_obs),
            column(selected.terminated),
            column(selected.log_probs),
        )

    def _extract(self, prepared: Batch) -> Batch:
        obs, next_obs = (None if x is None else self.obs_encoder(x) for x in (prepared.obs, prepared.next_obs))
        return Batch(obs, prepared.action, next_obs, prepared.terminated, prepared.log_prob)

    def _clip(self, actions: np.ndarray) -> np.ndarray:
        space = self.action_space
        return actions.clip(space.low, space.high) if isinstance(space, spaces.Box) else actions


def keyword_options(discriminator_class: type[Discriminator]) -> list[str]:
    """The names that ``discriminator_kwargs`` may hold for a class."""
    names: list[str] = []
    for base in discriminator_class.__mro__:
        if "__init__" in vars(base):
            parameters = list(inspect.signature(vars(base)["__init__"]).parameters.values())[1:]
            names += [p.name for p in parameters if p.kind in (p.KEYWORD_ONLY, p.POSITIONAL_OR_KEYWORD)]
            if not any(p.kind == p.VAR_KEYWORD for p in parameters):
                break
    return [name for name in dict.fromkeys(names) if name not in ("observation_space", "action_space", "gamma")]
