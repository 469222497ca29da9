"""A learned reward that lives on without its demonstrations or its policy."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, SupportsIndex, TypedDict

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.utils import get_device
from torch.nn.utils import parametrize

from sb3_adversarial.core.archive import PathLike, read_archive, write_archive
from sb3_adversarial.core.observations import Nested, leaves, n_rows, passes, space_shapes
from sb3_adversarial.core.spaces import is_image, value_range
from sb3_adversarial.core.tensors import Arrays, tensors_to_arrays
from sb3_adversarial.core.transitions import Transitions
from sb3_adversarial.discriminators.absorbing import termination_reward
from sb3_adversarial.discriminators.airl import AIRL
from sb3_adversarial.discriminators.base import Discriminator
from sb3_adversarial.discriminators.code_names import naming_load_errors, require_replaceable
from sb3_adversarial.discriminators.spec import DiscriminatorSpec, SpecData
from sb3_adversarial.rewards.fitted import FittedNetwork

_FITTED_OPTIONS = ("gamma", "features", "features_extractor_class", "features_extractor_kwargs")


class RewardFile(TypedDict):
    blueprint: SpecData  # The key is part of the format.
    weights: Arrays
    absorbing: bool
    shaped: bool
    fitted: bool  # Not in format 1.


class LearnedReward:
    """A frozen reward function of raw NumPy values. Get one from ``callback.fit_reward()`` or ``callback.reward``.

    The latter is for AIRL the unshaped g, and for the others the policy's reward before any scaling.
    """

    def __init__(self, spec: DiscriminatorSpec, discriminator: Discriminator, absorbing: bool, shaped: bool = False):
        self._spec = spec
        self._absorbing = absorbing
        self._shaped = shaped
        self._discriminator = copy.deepcopy(discriminator).eval().requires_grad_(False)

    @property
    def inputs(self) -> tuple[str, ...]:
        """The arguments that it depends on."""
        return self._discriminator.preprocessor.used if self._shaped else self._discriminator.inputs

    @property
    def observation_space(self) -> spaces.Space:
        return self._spec.observation_space

    @property
    def action_space(self) -> spaces.Space:
        return self._spec.action_space

    @property
    def gamma(self) -> float:
        """The discount that it was learned with."""
        return self._spec.gamma

    @property
    def feature_space(self) -> spaces.Space:
        """The part of the observation that it looks at."""
        return self._discriminator.selector.space

    def termination_reward(self, gamma: float | None = None, obs: Nested = None) -> Any:
        """What a terminating step earns on top, for a learner with discount ``gamma``; 0 if that was not learned.

        :param obs: Where the step starts, or a batch of those. By it a fitted reward tells a landing from a crash.
        """
        if not self._absorbing:
            return 0.0
        gamma = self.gamma if gamma is None else gamma
        if not 0 <= gamma < 1:
            raise ValueError(f"The reward for terminating needs 0 <= gamma < 1, not {gamma}.")
        if obs is None or not isinstance(network := self._discriminator, FittedNetwork):
            return termination_reward(self._discriminator.exported_absorbing_reward(), gamma)
        batch, size = self._as_batch("obs", obs)
        with th.no_grad():
            encoded = network.obs_encoder(network.obs_encoder.prepare(network.selector(batch)))
            rewards = gamma / (1 - gamma) * network.absorbing_rewards(encoded).cpu().numpy()
        return float(rewards[0]) if size is None else rewards

    def shaped(self) -> "LearnedReward":
        """AIRL's ``f = g + γ h(s′) − h(s)``: quicker to learn from, but tied to the dynamics it was learned in."""
        if not isinstance(self._discriminator, AIRL):
            raise ValueError(f"Only AIRL has a shaped form; this reward is from {type(self._discriminator).__name__}.")
        return LearnedReward(self._spec, self._discriminator, self._absorbing, shaped=True)

    def of_states(self) -> "LearnedReward":
        """A fitted reward without its judgement of actions: slower to learn from, but not tied to the dynamics."""
        if not isinstance(self._discriminator, FittedNetwork):
            raise ValueError("Only a reward from callback.fit_reward() has a part that depends on states alone.")
        spec = replace(self._spec, kwargs=self._spec.kwargs | {"inputs": ["obs"]})
        weights = tensors_to_arrays(self._discriminator.state_dict())
        weights = {name: value for name, value in weights.items() if not name.startswith("guide.")}
        return _rebuilt(spec, weights, self._discriminator.absorbing_logit.device, self._absorbing, False)

    def to_torch(self) -> tuple[Discriminator, bool]:
        """A copy of its module, on the CPU, and whether it pays ``shaped_reward`` and not ``exported_reward``."""
        return copy.deepcopy(self._discriminator).cpu(), self._shaped

    def __call__(
        self, obs: Nested = None, action: Nested = None, next_obs: Nested = None, *, terminated: Any = False
    ) -> Any:
        """A float for one step, or ``(n,)`` for a batch. Arguments that it does not depend on are ignored.

        :param terminated: Read only by the shaped form, whose potential is 0 after a termination.
        """
        given = {"obs": obs, "action": action, "next_obs": next_obs}
        batches: dict[str, Nested] = dict.fromkeys(given)
        sizes = {}
        for name in self.inputs:
            if given[name] is None:
                raise ValueError(f"This reward depends on {', '.join(self.inputs)}, but {name} was not given.")
            batches[name], sizes[name] = self._as_batch(name, given[name])
        if len(set(sizes.values())) > 1:
            raise ValueError(f"Give one step, or batches of one length; the lengths are {sizes} (None is one step).")
        count = n_rows(batches[self.inputs[0]])
        flags = np.broadcast_to(terminated, count)
        steps = Transitions(batches["obs"], batches["action"], batches["next_obs"], flags)
        rewards = np.empty(count, np.float32)
        discriminator: Any = self._discriminator
        function = discriminator.shaped_reward if self._shaped else discriminator.exported_reward
        with th.no_grad():
            for rows in passes(count, self.observation_space):
                rewards[rows] = function(discriminator.encode(steps.take(rows))).cpu().numpy()
        return float(rewards[0]) if None in sizes.values() else rewards

    def save(self, path: PathLike) -> None:
        """Write one versioned file, which holds no code."""
        content: RewardFile = {
            "blueprint": self._spec.to_data(),
            "weights": tensors_to_arrays(self._discriminator.state_dict()),
            "absorbing": self._absorbing,
            "shaped": self._shaped,
            "fitted": isinstance(self._discriminator, FittedNetwork),
        }
        write_archive(path, "reward", content)

    @classmethod
    def load(
        cls, path: PathLike, device: th.device | str = "cpu", custom_objects: Mapping[str, Any] | None = None
    ) -> "LearnedReward":
        """:param custom_objects: Replacements for saved options, by name. Your own functions must be given here."""
        content: RewardFile = read_archive(path, "reward")
        if content.get("fitted"):  # What loads the run's snapshot loads this too, though it needs less.
            needed = {name: value for name, value in (custom_objects or {}).items() if name in _FITTED_OPTIONS}
            custom_objects = needed | {"discriminator": FittedNetwork}
        with naming_load_errors(path):
            spec = DiscriminatorSpec.from_data(content["blueprint"], custom_objects or {})
            require_replaceable(custom_objects or {}, spec.option_names())
            discriminator = spec.restore(content["weights"])
            absorbing, shaped = content["absorbing"], content["shaped"]
        return cls(spec, discriminator.to(get_device(device)), absorbing, shaped)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """Torch cannot pickle layers under spectral norm, so those are built again from their weights."""
        if not any(map(parametrize.is_parametrized, self._discriminator.modules())):
            return super().__reduce_ex__(protocol)
        weights = tensors_to_arrays(self._discriminator.state_dict())
        device = self._discriminator.absorbing_logit.device
        return _rebuilt, (self._spec, weights, device, self._absorbing, self._shaped)

    def __repr__(self) -> str:
        source = "a whole run" if isinstance(self._discriminator, FittedNetwork) else type(self._discriminator).__name__
        return f"<LearnedReward of ({', '.join(self.inputs)}) from {source}>"

    def _as_batch(self, name: str, value: Any) -> tuple[Nested, int | None]:
        """The value as a batch, and its length; ``None`` for a single one."""
        space = self.action_space if name == "action" else self.observation_space
        parts = leaves(value)
        batch = {}
        sizes = set()
        for key, subspace in leaves(space).items():
            if key not in parts:
                if key and key not in (self._discriminator.selector.obs_keys or [key]):
                    continue
                raise ValueError(
                    f"{name} must have shape {space_shapes(space)}, but has keys {list(filter(None, parts))}."
                )
            part = np.asarray(parts[key])
            is_single = part.shape == subspace.shape
            if not is_single and (part.shape[1:] or (1,)) != (subspace.shape or (1,)):
                raise ValueError(f"{name} must have shape {subspace.shape}, or be a batch of those, not {part.shape}.")
            batch[key] = part.reshape(-1, *subspace.shape)
            if not isinstance(subspace, spaces.Box) or (is_image(subspace) and part.dtype != np.uint8):
                low, high = value_range(subspace)
                if ((batch[key] < low) | (batch[key] > high) | (batch[key] % 1 != 0)).any():
                    raise ValueError(f"{name} holds values that are not in {subspace}. Give raw ones.")
            sizes.add(None if is_single else len(batch[key]))
        if len(sizes) > 1:
            raise ValueError(f"The parts of {name} differ in length: {sizes}.")
        return batch.get("", batch), sizes.pop()


def _rebuilt(
    spec: DiscriminatorSpec, weights: Arrays, device: th.device, absorbing: bool, shaped: bool
) -> LearnedReward:
    return LearnedReward(spec, spec.restore(weights).to(device), absorbing, shaped)
