"""How a discriminator or a reward model is built: from a user's options, and again from a file."""

import json
from dataclasses import dataclass
from typing import Generic, TypedDict, TypeVar

import torch as th
from gymnasium import spaces
from torch import nn

from sb3_adversarial.core.options import Kwargs
from sb3_adversarial.core.spaces import SpaceData, space_from_data, space_to_data
from sb3_adversarial.core.tensors import Arrays, arrays_to_tensors
from sb3_adversarial.discriminators import format_1
from sb3_adversarial.discriminators.base import Discriminator
from sb3_adversarial.discriminators.catalog import IMPORTABLE, option_defaults, resolve_class, resolve_kwargs
from sb3_adversarial.discriminators.code_names import CustomObjects, code_to_names, names_to_code

Module = TypeVar("Module", bound=nn.Module, covariant=True)
Spec = TypeVar("Spec", bound="ModuleSpec")


class SpecData(TypedDict):
    discriminator: dict[str, str]  # The class, whether or not it is a discriminator.
    kwargs: Kwargs  # The options that were given.
    defaults: Kwargs  # The default of every option, when it was saved. Not in format 1.
    observation_space: SpaceData
    action_space: SpaceData
    gamma: float


@dataclass(frozen=True)
class ModuleSpec(Generic[Module]):
    module_class: type[Module]
    kwargs: Kwargs
    observation_space: spaces.Space
    action_space: spaces.Space
    gamma: float

    def build(self) -> Module:
        return self.module_class(self.observation_space, self.action_space, self.gamma, **self.kwargs)

    def restore(self, weights: Arrays) -> Module:
        """Draws nothing from the user's random stream."""
        with th.random.fork_rng(devices=[]):
            module = self.build()
        module.load_state_dict(format_1.migrate_weights(module, arrays_to_tensors(weights)))
        return module

    def to_data(self) -> SpecData:
        return {
            "discriminator": code_to_names(self.module_class),
            "kwargs": code_to_names(self.kwargs),
            "defaults": code_to_names(option_defaults(self.module_class)),
            "observation_space": space_to_data(self.observation_space),
            "action_space": space_to_data(self.action_space),
            "gamma": self.gamma,
        }

    @classmethod
    def of_class(cls: type[Spec], kind: type[nn.Module], data: SpecData, custom_objects: CustomObjects) -> Spec:
        """The reverse of ``to_data``, once the class that ``data`` names has been found."""
        then = data.get("defaults") or code_to_names(option_defaults(kind, format_1.DEFAULTS))
        now = code_to_names(option_defaults(kind))
        # Pass only the defaults that have changed since saving, because a subclass may set the others itself.
        changed = {key: then[key] for key in then.keys() & now.keys() if _as_text(then[key]) != _as_text(now[key])}
        kwargs = saved_kwargs(kind, changed | data["kwargs"], custom_objects)
        observation_space = space_from_data(data["observation_space"])
        action_space = space_from_data(data["action_space"])
        return cls(kind, kwargs, observation_space, action_space, custom_objects.get("gamma", data["gamma"]))


class DiscriminatorSpec(ModuleSpec[Discriminator]):
    @classmethod
    def from_data(cls, data: SpecData, custom_objects: CustomObjects) -> "DiscriminatorSpec":
        return cls.of_class(saved_class(data["discriminator"], custom_objects), data, custom_objects)

    def option_names(self) -> Kwargs:
        """What ``custom_objects`` may replace."""
        options = option_defaults(self.module_class) | self.kwargs
        return {"discriminator": None, "gamma": None, "discriminator_kwargs": options}


def saved_class(name: object, custom_objects: CustomObjects) -> type[Discriminator]:
    if not isinstance(name, dict):  # Text would be taken for an import path, and opening the file would run code.
        raise TypeError(f"{name!r} is text where a class or function belongs")
    return resolve_class(names_to_code(name, custom_objects, "discriminator"))


def saved_kwargs(kind: type[nn.Module], saved: Kwargs, custom_objects: CustomObjects) -> Kwargs:
    if paths := [saved[key] for key in IMPORTABLE if isinstance(saved.get(key), str)]:
        raise TypeError(f"{paths[0]!r} is text where a class or function belongs")
    given = {key: custom_objects[key] for key in option_defaults(kind) if key in custom_objects}
    given = resolve_kwargs(kind, given | dict(custom_objects.get("discriminator_kwargs") or {}))
    return names_to_code(saved, {**custom_objects, **given}) | given


def _as_text(value: object) -> str:
    return json.dumps(value, default=repr)
