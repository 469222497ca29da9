"""A learned reward that needs neither its demonstrations nor its policy."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, SupportsIndex

import numpy as np
import torch as th
from gymnasium import spaces
from numpy.typing import ArrayLike
from stable_baselines3.common.utils import get_device
from torch import nn
from torch.nn.utils import parametrize

from sb3_adversarial.core.archive import PathLike, write_archive
from sb3_adversarial.core.observations import Obs, leaves, n_rows, passes, space_shapes
from sb3_adversarial.core.spaces import is_image, value_range
from sb3_adversarial.core.tensors import Arrays, tensors_to_arrays
from sb3_adversarial.core.transitions import Transitions
from sb3_adversarial.discriminators.airl import AIRL
from sb3_adversarial.discriminators.code_names import CustomObjects, naming_load_errors
from sb3_adversarial.discriminators.spec import ModuleSpec
from sb3_adversarial.rewards.files import RewardFile, read_reward_file, saved_spec
from sb3_adversarial.rewards.model import as_reward_model

#: An observation or an action, or a batch of them, as a user may write it.
Raw = ArrayLike | Mapping[str, ArrayLike] | None


class LearnedReward:
    """A frozen reward function of raw NumPy values. Get one from ``callback.fit_reward()`` or ``callback.reward``.

    The latter is for AIRL the unshaped g, and for the others the policy's reward before any scaling.

    :param module: A ``RewardModel`` or a ``Discriminator``, which ``spec`` has built. It is copied.
    :param absorbing: Whether it has learned the reward of terminating.
    :param examples: A few real observations, on which ``export_onnx`` checks its file.
    """

    def __init__(
        self,
        spec: ModuleSpec[nn.Module],
        module: nn.Module,
        absorbing: bool,
        shaped: bool = False,
        examples: Obs | None = None,
    ):
        self._spec = spec
        self._module = copy.deepcopy(module).eval().requires_grad_(False)
        self._absorbing = absorbing
        self._shaped = shaped
        self.examples = examples
        self.model = as_reward_model(self._module, shaped)

    @property
    def inputs(self) -> tuple[str, ...]:
        """The arguments that it depends on."""
        return self.model.preprocessor.used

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
        return self.model.preprocessor.selector.space

    def termination_reward(self, gamma: float | None = None, obs: Raw = None) -> Any:
        """What a terminating step earns on top, for a learner with discount ``gamma``; 0 if that was not learned.

        It is the absorbing state's whole return, ``γ r + γ² r + … = γ r / (1 − γ)``.

        :param obs: Where the step starts, or a batch of those. By it a fitted reward tells a landing from a crash.
        """
        if not self._absorbing:
            return 0.0
        gamma = self.gamma if gamma is None else gamma
        if not 0 <= gamma < 1:
            raise ValueError(f"The reward for terminating needs 0 <= gamma < 1, not {gamma}.")
        if obs is None or not self.model.reads_last_state:
            return gamma / (1 - gamma) * float(self.model.absorbing_reward())
        batch, size = self._as_batch("obs", obs)
        preprocessor = self.model.preprocessor
        with th.no_grad():
            encoded = preprocessor.obs_encoder.encode(preprocessor.selector(batch))
            rewards = gamma / (1 - gamma) * self.model.absorbing_rewards(encoded).cpu().numpy()
        return float(rewards[0]) if size is None else rewards

    def shaped(self) -> "LearnedReward":
        """AIRL's ``f = g + γ h(s′) − h(s)``: quicker to learn from, but tied to the dynamics it was learned in."""
        if not isinstance(self._module, AIRL):
            raise ValueError(f"Only AIRL has a shaped form; this reward is from {type(self._module).__name__}.")
        return LearnedReward(self._spec, self._module, self._absorbing, shaped=True, examples=self.examples)

    def of_states(self) -> "LearnedReward":
        """A fitted reward without its action penalty: slower to learn from, but not tied to the dynamics."""
        weights = tensors_to_arrays(self.model.state_only_weights())
        spec = replace(self._spec, kwargs=self._spec.kwargs | {"inputs": ["obs"]})
        return _rebuilt(spec, weights, self.model.preprocessor.device, self._absorbing, False, self.examples)

    def to_torch(self) -> tuple[nn.Module, bool]:
        """A copy of its module, on the CPU, and whether the reward is that module's shaped form."""
        return copy.deepcopy(self._module).cpu(), self._shaped

    def __call__(
        self, obs: Raw = None, action: Raw = None, next_obs: Raw = None, *, terminated: ArrayLike = False
    ) -> Any:
        """A float for one step, or ``(n,)`` for a batch. Arguments that it does not depend on are ignored.

        :param terminated: Read only by the shaped form, whose potential is 0 after a termination.
        """
        given = {"obs": obs, "action": action, "next_obs": next_obs}
        batches: dict[str, Any] = dict.fromkeys(given)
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
        with th.no_grad():
            for rows in passes(count, self.observation_space):
                rewards[rows] = self.model.rewards(self.model.preprocessor.encode(steps.take(rows))).cpu().numpy()
        return float(rewards[0]) if None in sizes.values() else rewards

    def save(self, path: PathLike) -> None:
        """Write one versioned file, which holds no code."""
        content: RewardFile = {
            "blueprint": self._spec.to_data(),
            "weights": tensors_to_arrays(self._module.state_dict()),
            "absorbing": self._absorbing,
            "shaped": self._shaped,
            "fitted": self.model is self._module,
            "examples": self.examples,
        }
        write_archive(path, "reward", content)

    @classmethod
    def load(
        cls, path: PathLike, device: th.device | str = "cpu", custom_objects: CustomObjects | None = None
    ) -> "LearnedReward":
        """:param custom_objects: Replacements for saved options, by name. Your own functions must be given here."""
        content = read_reward_file(path)
        with naming_load_errors(path):
            spec = saved_spec(content, custom_objects or {})
            module = spec.restore(content["weights"])
            flags = content["absorbing"], content["shaped"]
        return cls(spec, module.to(get_device(device)), *flags, content["examples"])

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[object, ...]:
        """Torch cannot pickle layers under spectral norm, so those are built again from their weights."""
        if not any(map(parametrize.is_parametrized, self._module.modules())):
            return super().__reduce_ex__(protocol)
        weights = tensors_to_arrays(self._module.state_dict())
        device = self.model.preprocessor.device
        return _rebuilt, (self._spec, weights, device, self._absorbing, self._shaped, self.examples)

    def __repr__(self) -> str:
        return f"<LearnedReward of ({', '.join(self.inputs)}) from {type(self._module).__name__}>"

    def _as_batch(self, name: str, value: Raw) -> tuple[Obs, int | None]:
        """The value as a batch, and its length; ``None`` for a single one."""
        space = self.action_space if name == "action" else self.observation_space
        parts = leaves(value)
        batch = {}
        sizes = set()
        for key, subspace in leaves(space).items():
            if key not in parts:
                if key and key not in (self.model.preprocessor.selector.obs_keys or [key]):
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
    spec: ModuleSpec[nn.Module], weights: Arrays, device: th.device, absorbing: bool, shaped: bool, examples: Obs | None
) -> LearnedReward:
    return LearnedReward(spec, spec.restore(weights).to(device), absorbing, shaped, examples)
