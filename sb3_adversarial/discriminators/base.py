"""What all discriminators share. Each owns its network, its loss, its rewards and what termination is worth."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import create_mlp
from torch import nn
from torch.nn import functional as F

from sb3_adversarial.core import options
from sb3_adversarial.core.observations import Obs
from sb3_adversarial.core.spaces import require_supported
from sb3_adversarial.core.transitions import Transitions
from sb3_adversarial.discriminators import regularizers
from sb3_adversarial.discriminators.absorbing import AbsorbingState
from sb3_adversarial.discriminators.encoders import ObservationEncoder, ObservationSelector, ValueEncoder
from sb3_adversarial.discriminators.inputs import INPUTS, Batch, Inputs, Preprocessor
from sb3_adversarial.discriminators.networks import activation_class, layer_sizes

#: What a gradient step minimises, and the values to log.
Objective = tuple[th.Tensor, dict[str, th.Tensor]]


class Discriminator(nn.Module):
    """Tells expert from policy transitions, and turns its output into a reward.

    As it stands it is a logistic classifier whose reward is its logit. A subclass overrides any of ``forward``,
    ``loss``, ``objective`` and ``reward``, and passes ``*args`` and ``**kwargs`` on if it has a constructor.

    :param gamma: The learner's discount.
    :param inputs: What the reward depends on: any of "obs", "action" and "next_obs".
    :param net_arch: Hidden layer sizes; ``[]`` is linear.
    :param activation_fn: A ``torch.nn`` class or its name.
    :param gradient_penalty: Weight of the mean squared gradient of the output in the standardised inputs.
    :param input_sparsity: Weight of a group-lasso penalty that makes the reward ignore inputs that it can do without.
    :param weight_decay: Decoupled weight decay, as in AdamW.
    :param spectral_norm: Normalise each layer by its largest singular value.
    :param normalize_inputs: Standardise Box inputs by running statistics of expert and policy together.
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
        features: Callable[[Obs], np.ndarray] | Sequence[int] | None = None,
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
        if self.spectral_norm:
            regularizers.add_spectral_norm(self.obs_encoder)
        used = tuple(name for name in INPUTS if name in inputs or (self.is_shaped and name != "action"))
        self.preprocessor = Preprocessor(self.selector, self.obs_encoder, self.action_encoder, used)
        self.absorbing_state = AbsorbingState()

    @classmethod
    def default_kwargs(cls, given: dict[str, Any], has_actions: bool, off_policy: bool) -> dict[str, Any]:
        """Defaults that depend on the demonstrations or the learner."""
        return {} if has_actions else {"inputs": ["obs", "next_obs"]}

    # The network

    def forward(self, batch: Batch) -> th.Tensor:
        """The output for each row, ``(n,)``; high means expert."""
        return self.network(self.joined_inputs(batch))

    def make_network(self, n_inputs: int, net_arch: Sequence[int], n_outputs: int = 1) -> nn.Sequential:
        """An MLP to ``(n,)`` or ``(n, n_outputs)``, with this discriminator's activation and spectral norm."""
        network = nn.Sequential(*create_mlp(n_inputs, n_outputs, list(net_arch), self.activation_fn))
        if self.spectral_norm:
            regularizers.add_spectral_norm(network)
        return network.append(nn.Flatten(0)) if n_outputs == 1 else network

    def joined_inputs(self, batch: Batch) -> th.Tensor:
        """The ``inputs`` side by side: ``(n, n_inputs)``."""
        return th.cat(batch.columns(*self.inputs), dim=1)

    def encode(self, transitions: Transitions) -> Batch:
        """Raw transitions as the batch that ``forward`` takes."""
        return self.preprocessor.extract(self.preprocessor.prepare(self.preprocessor.select(transitions)))

    # The loss

    def choose_segment_length(self, suggested: int) -> int:
        """Asked as ``learn()`` starts. Each half of a batch then comes in runs of this many consecutive steps.

        :param suggested: The steps in the demonstrations' median episode, or in a batch if that has fewer.
        """
        return 1

    def objective(self, inputs: Inputs) -> Objective:
        """The first half of the rows is the expert's, and the second the policy's."""
        return self.penalized_loss(inputs, self(self.preprocessor.extract(inputs)))

    def penalized_loss(self, inputs: Inputs, output: th.Tensor) -> Objective:
        if output.shape != inputs.terminated.shape:
            raise ValueError(f"{type(self).__name__}.forward must return shape (n,), not {tuple(output.shape)}.")
        expert, policy = output.chunk(2)
        loss = self.loss(expert, policy)
        penalty = output.new_zeros(())
        if self.gradient_penalty:
            penalty = self.gradient_penalty * self.gradient_cost(inputs, output)
        if self.input_sparsity:
            penalty = penalty + self.input_sparsity * regularizers.input_sparsity(self.network[0])
        accuracies = {"expert_accuracy": (expert > 0).float().mean(), "policy_accuracy": (policy < 0).float().mean()}
        return loss + penalty, {"loss": loss, "penalty": penalty, **accuracies}

    def loss(self, expert_output: th.Tensor, policy_output: th.Tensor) -> th.Tensor:
        """Logistic regression: log 2 at chance."""
        return (F.softplus(-expert_output).mean() + F.softplus(policy_output).mean()) / 2

    def gradient_cost(self, inputs: Inputs, output: th.Tensor) -> th.Tensor:
        """What ``gradient_penalty`` weighs."""
        squares = regularizers.squared_gradients(output, inputs)
        return (squares.chunk(2)[0] if self.penalizes_expert_only else squares).mean()

    # The rewards

    def reward(self, output: th.Tensor) -> th.Tensor:
        """Map the output to the reward."""
        return output

    def policy_reward(self, batch: Batch) -> th.Tensor:
        """The policy's reward while it trains against this discriminator."""
        return self.reward(self(batch))

    def exported_reward(self, batch: Batch) -> th.Tensor:
        """That of a ``LearnedReward``. It may read only ``inputs``."""
        return self.policy_reward(batch)

    @property
    def pays_log_prob(self) -> bool:
        """Whether ``policy_reward`` reads ``batch.log_prob``."""
        return self.needs_log_prob

    # Termination

    def fit_absorbing_state(self, policy: Batch, expert_rate: float, policy_rate: float) -> None:
        """After each round, from the policy's steps and the expert's and the policy's termination rates."""
        state = self.absorbing_state
        output = self(policy)
        rewards = self.policy_reward(policy)
        state.update(self.output_to_logit(output.mean()), expert_rate, policy_rate)
        state.reward_offset.copy_((rewards - self.reward(output)).mean())
        state.export_offset.copy_((self.exported_reward(policy) - rewards).mean())

    def absorbing_reward(self) -> th.Tensor:
        """The reward of each step after a termination, on the level of ``policy_reward``."""
        return self.absorbing_state.reward(lambda logit: self.reward(self.logit_to_output(logit)))

    def exported_absorbing_reward(self) -> th.Tensor:
        """The same, on the level of ``exported_reward``."""
        return self.absorbing_reward() + self.absorbing_state.export_offset

    @property
    def absorbing_logit(self) -> th.Tensor:
        return self.absorbing_state.logit

    def logit_to_output(self, logit: th.Tensor) -> th.Tensor:
        """The output that minimises the loss where log(p_expert / p_policy) is ``logit``."""
        return logit

    def output_to_logit(self, output: th.Tensor) -> th.Tensor:
        return output
