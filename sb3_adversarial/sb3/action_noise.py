"""Changes the noise on an off-policy model's actions, for which SB3 has no schedule."""

from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3 import TD3
from stable_baselines3.common.noise import NormalActionNoise, VectorizedActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from sb3_adversarial.sb3.chunked import ChunkedIQL
from sb3_adversarial.sb3.td3_policy import ImitationTD3Policy

_TARGET_SHARE = 2 / 3


def takes_action_noise(model: Any) -> bool:
    is_continuous = isinstance(model.action_space, spaces.Box)
    return is_continuous and isinstance(model, OffPolicyAlgorithm) and not isinstance(model, ChunkedIQL)


def set_action_noise(model: Any, deviation: float) -> None:
    """It holds from the next rollout on: SB3 reads ``model.action_noise`` before ``on_rollout_start``."""
    shape = model.action_space.shape
    noise = NormalActionNoise(np.zeros(shape), np.full(shape, deviation))
    model.action_noise = noise if model.n_envs == 1 else VectorizedActionNoise(noise, model.n_envs)
    if isinstance(model, TD3):  # Or the critic would go on valuing a noisier policy than the one that acts.
        model.target_policy_noise = _TARGET_SHARE * deviation
    if isinstance(model.policy, ImitationTD3Policy):
        model.policy.set_action_noise(deviation)
