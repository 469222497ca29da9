"""How a discriminator is built: from a user's options, and again from a file."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypedDict

import torch as th
from gymnasium import spaces

from sb3_adversarial.core.spaces import space_from_data, space_to_data
from sb3_adversarial.core.tensors import Arrays, arrays_to_tensors
from sb3_adversarial.discriminators import format_1
from sb3_adversarial.discriminators.base import Discriminator
from sb3_adversarial.discriminators.catalog import IMPORTABLE, option_defaults, resolve_class, resolve_kwargs
from sb3_adversarial.discriminators.code_names import code_to_names, names_to_code


class SpecData(TypedDict):
    discriminator: dict[str, str]
    kwargs: dict[str, Any]  # The options that were given.
    defaults: dict[str, Any]  # The default of every option, when it was saved. Not in format 1.
    observation_space: dict[str, Any]
    action_space: dict[str, Any]
    gamma: float


@dataclass(frozen=True)
class DiscriminatorSpec:
    discriminator: type[Discriminator]
    kwargs: dict[str, Any]
    observation_space: spaces.Space
    action_space: spaces.Space
    gamma: float

    def build(self) -> Discriminator:
        return self.discriminator(self.observation_space, self.action_space, self.gamma, **self.kwargs)

    def restore(self, weights: Arrays) -> Discriminator:
        """Draws nothing from the user's random stream."""
        with th.random.fork_rng(devices=[]):
            discriminator = self.build()
        discriminator.load_state_dict(format_1.migrate_weights(discriminator, arrays_to_tensors(weights)))
        return discriminator

    def option_names(self) -> dict[str, Any]:
        """What ``custom_objects`` may replace."""
        return {
            "discriminator": 0,
            "gamma": 0,
            "discriminator_kwargs": option_defaults(self.discriminator) | self.kwargs,
        }

    def to_data(self) -> SpecData:
        return {
            "discriminator": code_to_names(self.discriminator),
            "kwargs": code_to_names(self.kwargs),
            "defaults": code_to_names(option_defaults(self.discriminator)),
            "observation_space": space_to_data(self.observation_space),
            "action_space": space_to_data(self.action_space),
            "gamma": self.gamma,
        }

    @classmethod
    def from_data(cls, data: SpecData, custom_objects: Mapping[str, Any]) -> "DiscriminatorSpec":
        kind = saved_class(data["discriminator"], custom_objects)
        then = data.get("defaults") or code_to_names(option_defaults(kind, format_1.DEFAULTS))
        now = code_to_names(option_defaults(kind))
        # Only those that have changed since, because a subclass may set the others itself.
        changed = {key: then[key] for key in then.keys() & now.keys() if _as_text(then[key]) != _as_text(now[key])}
        kwargs = saved_kwargs(kind, changed | data["kwargs"], custom_objects)
        observation_space, action_space = map(space_from_data, (data["observation_space"], data["action_space"]))
        return cls(kind, kwargs, observation_space, action_space, custom_objects.get("gamma", data["gamma"]))


def saved_class(name: object, custom_objects: Mapping[str, Any]) -> type[Discriminator]:
    if not isinstance(name, dict):  # Text would be taken for an import path, and opening the file would run code.
        raise TypeError(f"{name!r} is text where a class or function belongs")
    return resolve_class(names_to_code(name, custom_objects, "discriminator"))


def saved_kwargs(kind: type[Discriminator], saved: dict[str, Any], custom_objects: Mapping[str, Any]) -> dict[str, Any]:
    if paths := [saved[key] for key in IMPORTABLE if isinstance(saved.get(key), str)]:
        raise TypeError(f"{paths[0]!r} is text where a class or function belongs")
    given = {key: custom_objects[key] for key in option_defaults(kind) if key in custom_objects}
    given = resolve_kwargs(kind, given | dict(custom_objects.get("discriminator_kwargs") or {}))
    return names_to_code(saved, {**custom_objects, **given}) | given


def _as_text(value: object) -> str:
    return json.dumps(value, default=repr)
