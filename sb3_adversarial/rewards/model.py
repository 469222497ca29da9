"""What a ``LearnedReward`` needs of the torch module inside it."""

from abc import abstractmethod
from dataclasses import replace
from typing import ClassVar, Protocol, cast

import torch as th
from torch import nn

from sb3_adversarial.discriminators.airl import AIRL
from sb3_adversarial.discriminators.base import Discriminator
from sb3_adversarial.discriminators.inputs import Batch, Preprocessor


class RewardModel(Protocol):
    """A new kind of reward subclasses ``nn.Module`` and this, sets ``preprocessor`` and defines ``rewards``.

    To be loaded from a file, its constructor takes ``(observation_space, action_space, gamma, **options)``.
    """

    #: From ``Preprocessor.inside``. Its ``used`` names what the reward depends on.
    preprocessor: Preprocessor
    #: Whether ``absorbing_rewards`` differs between states.
    reads_last_state: ClassVar[bool] = False

    @abstractmethod
    def rewards(self, batch: Batch) -> th.Tensor:
        """One for each row."""

    def absorbing_reward(self) -> th.Tensor:
        """The reward of each step after a termination, where the last state is unknown."""
        return th.zeros(())

    def absorbing_rewards(self, obs: th.Tensor) -> th.Tensor:
        """The same for each row of ``batch.obs``, as the state from which an episode terminates."""
        return self.absorbing_reward().expand(len(obs))

    def judges_actions(self) -> bool:
        """Whether it scores the right action at once, so that a learner needs only a short horizon."""
        return "action" in self.preprocessor.used

    def ending_is_the_goal(self) -> bool:
        """Whether some terminations are successes."""
        return False

    def state_only_weights(self) -> dict[str, th.Tensor]:
        """The ``state_dict`` of the same class with the option ``inputs=["obs"]``."""
        raise ValueError("Only a reward from callback.fit_reward() has a part that depends on states alone.")


class DiscriminatorReward(RewardModel):
    """A discriminator's exported reward or, if ``shaped``, AIRL's f."""

    def __init__(self, discriminator: Discriminator, shaped: bool):
        self._discriminator = discriminator
        self._function = discriminator.exported_reward
        self.preprocessor = replace(discriminator.preprocessor, used=discriminator.inputs)
        if shaped and isinstance(discriminator, AIRL):
            self._function = discriminator.shaped_reward
            self.preprocessor = discriminator.preprocessor

    def rewards(self, batch: Batch) -> th.Tensor:
        return self._function(batch)

    def absorbing_reward(self) -> th.Tensor:
        return self._discriminator.exported_absorbing_reward()


def as_reward_model(module: nn.Module, shaped: bool) -> RewardModel:
    """``module`` is a discriminator, or a reward model already."""
    return DiscriminatorReward(module, shaped) if isinstance(module, Discriminator) else cast(RewardModel, module)
