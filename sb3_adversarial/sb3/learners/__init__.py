"""Reads a model's steps and rewrites its rewards, on-policy and off-policy."""

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from sb3_adversarial.sb3.learners.off_policy import OffPolicyLearner
from sb3_adversarial.sb3.learners.on_policy import OnPolicyLearner


def learner_class(model: BaseAlgorithm) -> type[OnPolicyLearner] | type[OffPolicyLearner]:
    if isinstance(model, OnPolicyAlgorithm):
        return OnPolicyLearner
    if isinstance(model, OffPolicyAlgorithm):
        return OffPolicyLearner
    raise ValueError(
        f"{type(model).__name__} is not supported: it has no rollout or replay buffer whose rewards could be "
        "rewritten. Use an algorithm such as PPO or SAC."
    )
