"""Everything that a callback learns and remembers. It outlives each ``learn()``, and goes into checkpoints."""

import zlib
from typing import Any

import numpy as np
import torch as th

from sb3_adversarial.discriminators.blueprint import Blueprint
from sb3_adversarial.discriminators.trainer import DiscriminatorTrainer, own_torch_random
from sb3_adversarial.training.negatives import RolloutHistory
from sb3_adversarial.training.settings import ON_POLICY_HISTORY, Settings

_COUNTERS = ("rounds", "steps_seen", "steps_at_last_round", "saturated_rounds", "warnings_given")


class Adversary:
    def __init__(self, blueprint: Blueprint, settings: Settings, seed: int | None, device: th.device):
        self.blueprint = blueprint
        # With the name, so that several callbacks on one model draw different numbers.
        self.rng = np.random.default_rng(None if seed is None else [seed, zlib.crc32(settings.name.encode())])
        with own_torch_random(self.rng, th.device("cpu")):
            self.discriminator = blueprint.build()
        self.trainer = DiscriminatorTrainer(self.discriminator, device)
        self.history = RolloutHistory(ON_POLICY_HISTORY if settings.history is None else settings.history)
        self.rounds = self.steps_seen = self.steps_at_last_round = self.saturated_rounds = 0
        self.warnings_given: list[str] = []

    def move_to(self, device: th.device) -> None:
        if device != self.trainer.device:
            state = self.trainer.state()
            self.trainer = DiscriminatorTrainer(self.discriminator, device)
            self.trainer.restore(state)

    def state(self) -> dict[str, Any]:
        return {
            "blueprint": self.blueprint.to_data(),
            "trainer": self.trainer.state(),
            "history": self.history.state(),
            "rng": self.rng.bit_generator.state,
            "counters": {name: getattr(self, name) for name in _COUNTERS},
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.trainer.restore(state["trainer"])
        self.history.restore(state["history"])
        self.rng.bit_generator.state = state["rng"]
        for name in _COUNTERS:
            setattr(self, name, state["counters"][name])
