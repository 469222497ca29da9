"""Everything that a callback learns and remembers. It outlives each ``learn()``, and goes into checkpoints."""

import warnings
import zlib
from dataclasses import dataclass, field

import numpy as np
import torch as th

from sb3_adversarial.adversarial.checkpoints import CheckpointWriter
from sb3_adversarial.adversarial.negatives import RolloutHistory
from sb3_adversarial.adversarial.reservoir import Reservoir
from sb3_adversarial.adversarial.settings import Settings
from sb3_adversarial.adversarial.value_model import ValueModel
from sb3_adversarial.core.samples import example_observations
from sb3_adversarial.core.tensors import own_torch_random
from sb3_adversarial.data.demonstrations import Demonstrations, DemonstrationSource
from sb3_adversarial.discriminators.spec import DiscriminatorSpec
from sb3_adversarial.discriminators.trainer import DiscriminatorTrainer
from sb3_adversarial.rewards.learned import LearnedReward


@dataclass
class Adversary:
    """A discriminator in training."""

    spec: DiscriminatorSpec
    trainer: DiscriminatorTrainer
    history: RolloutHistory
    rng: np.random.Generator
    rounds: int = 0
    steps_seen: int = 0
    steps_at_last_round: int = 0
    saturated_rounds: int = 0
    warnings_given: list[str] = field(default_factory=list)
    #: The mean of both accuracies, smoothed over rounds.
    accuracy: float | None = None
    least_distance: float | None = None
    #: The expert's termination rate over the policy's, up to 1.
    ending_discount: float = 1.0
    inverse_fits: int = 0
    steps_at_last_inverse_fit: int = 0
    inferred_actions: np.ndarray | None = None
    reservoir: Reservoir = field(default_factory=Reservoir)
    value_model: ValueModel | None = None

    @classmethod
    def create(cls, spec: DiscriminatorSpec, settings: Settings, seed: int | None, device: th.device) -> "Adversary":
        rng = own_rng(seed, settings.name)
        with own_torch_random(rng, th.device("cpu")):
            discriminator = spec.build()
        return cls(spec, DiscriminatorTrainer(discriminator, device), RolloutHistory(settings.past_rollouts), rng)

    def warn_once(self, topic: str, message: str) -> None:
        if topic not in self.warnings_given:
            self.warnings_given.append(topic)
            warnings.warn(message, stacklevel=2)


def own_rng(seed: int | None, name: str) -> np.random.Generator:
    """Seeded with the name too, so that several callbacks on one model draw different numbers."""
    return np.random.default_rng(None if seed is None else [seed, zlib.crc32(name.encode())])


@dataclass
class CallbackState:
    """:param source: Whatever ``Demonstrations.load`` takes. It is read when it is first needed."""

    settings: Settings
    source: DemonstrationSource
    started: Adversary | None = None
    fingerprint: str | None = None
    checkpoints: CheckpointWriter = field(default_factory=CheckpointWriter)
    metrics: dict[str, float] = field(default_factory=dict)
    n_calls: int = 0
    #: The model's update count when last seen. It tells a reloaded model from a different one.
    model_updates: int | None = None

    def attach(self, n_updates: int, n_steps: int, is_same_object: bool) -> None:
        """Another model needs a warm-up of its own, and its checkpoints must not replace the first one's."""
        is_known = bool(n_updates or n_steps) and self.model_updates in (None, n_updates)
        if self.started is not None and not (is_same_object or is_known):
            self.started.steps_seen = self.started.steps_at_last_round = 0
            self.started.inverse_fits = self.started.steps_at_last_inverse_fit = 0
            self.checkpoints = CheckpointWriter()
        self.model_updates = n_updates

    @property
    def demonstrations(self) -> Demonstrations:
        self.source = loaded = Demonstrations.load(self.source)
        return loaded

    @property
    def adversary(self) -> Adversary:
        if self.started is None:
            raise RuntimeError("There is no discriminator yet: it is built when model.learn(callback=...) starts.")
        return self.started

    def reward(self) -> LearnedReward:
        adversary = self.adversary
        examples = example_observations(adversary.reservoir.samples)
        return LearnedReward(
            adversary.spec, adversary.trainer.discriminator, self.settings.absorbing, examples=examples
        )
