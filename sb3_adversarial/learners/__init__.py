"""The border with SB3. Only this package touches buffers, ``locals`` and private attributes."""

from typing import Any

from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from sb3_adversarial.learners.base import Generator
from sb3_adversarial.learners.off_policy import OffPolicyGenerator
from sb3_adversarial.learners.on_policy import OnPolicyGenerator

_KEY = "sb3_adversarial_generator"


def generator_class(model: Any) -> type[OnPolicyGenerator] | type[OffPolicyGenerator]:
    if isinstance(model, OnPolicyAlgorithm):
        return OnPolicyGenerator
    if isinstance(model, OffPolicyAlgorithm):
        return OffPolicyGenerator
    raise ValueError(
        f"{type(model).__name__} is not supported: it has no rollout or replay buffer whose rewards could be "
        "rewritten. Use an algorithm such as PPO or SAC."
    )


def shared_generator(model: Any, learn_locals: dict[str, Any]) -> Generator:
    """All callbacks of one ``learn()`` get the same ``locals``, which makes it the place for what they share."""
    if _KEY not in learn_locals:
        learn_locals[_KEY] = generator_class(model)(model)
    return learn_locals[_KEY]
