"""The ``off-policy`` preset: TD3 after cloning, on a bounded reward. It takes the fewest environment steps."""

import math
from typing import cast

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.buffers import NStepReplayBuffer
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor, NatureCNN
from stable_baselines3.common.utils import get_device
from stable_baselines3.common.vec_env import VecEnv
from torch import nn

from sb3_adversarial.cloning.behavior_cloning import behavior_clone
from sb3_adversarial.core.action_range import action_range
from sb3_adversarial.core.coordinates import Coordinates
from sb3_adversarial.core.goals import find_goal_frame
from sb3_adversarial.core.observations import Obs, leaves, n_rows
from sb3_adversarial.core.samples import affordable
from sb3_adversarial.core.spaces import has_images, is_image, is_pixels
from sb3_adversarial.core.state_features import deviations
from sb3_adversarial.core.tensors import has_fused_adam
from sb3_adversarial.discriminators.gail import GAIL
from sb3_adversarial.presets.base import Kwargs, Preset, Task, extractor_kwargs, merged
from sb3_adversarial.presets.bounded_reward import bounded_reward_kwargs
from sb3_adversarial.rewards.learned import LearnedReward
from sb3_adversarial.rewards.wrappers import VecLearnedReward
from sb3_adversarial.sb3.models import make_model
from sb3_adversarial.sb3.td3_networks import Statistics
from sb3_adversarial.sb3.td3_policy import (
    ACTION_NOISE,
    CRITIC_SPEED,
    LEARNING_RATE,
    ImitationTD3Policy,
    actor_learning_rate,
)

_STEPS_PER_ROLLOUT = 64
_STEPS_PER_ROUND = 256
#: It falls over the middle half of a run, so that the policy ends its training near the way that it will be used.
_FALLING_NOISE = [ACTION_NOISE, 0.045, 0.75, 0.25]
#: With nothing to clone, the critic and any inverse model first need to see random actions.
_RANDOM_STEPS = 2000
_TYPICAL_REWARD = 1 / 3
_MOST_BUFFER_BYTES = 2**31
#: On wide vectors the critic's slope stays unreliable for long, so the actor is cloned closely and kept near its clone.
_CLOSE_CLONE = {"input_noise": 0.03, "clips_actions": True, "anchor_weight": 0.3}


class OffPolicyPreset(Preset):
    algorithm = "TD3"
    n_envs = n_retraining_envs = 4

    def make_model(self, task: Task) -> BaseAlgorithm:
        # The cost of a second critic and a dynamics model grows with the observations, and wide ones are slow already.
        imitation = {"learning_rate": actor_learning_rate, "policy_kwargs": {"n_critics": 1 if task.is_wide else 2}}
        kwargs = merged(merged(_td3_kwargs(task.env, task.observation_space), imitation), task.model_kwargs)
        space = cast(spaces.Box, task.env.action_space)
        own: Kwargs = {"action_range": [end.tolist() for end in action_range(space, task.expert.episodes.actions)]}
        own |= {"actor_layer_norm": True, "critic_speed": CRITIC_SPEED}
        if not task.is_wide:
            own["dynamics_arch"] = [128, 128]
        elif task.can_clone and not task.has_env_reward and not has_images(task.observation_space):
            own |= _CLOSE_CLONE | {"actor_activation_fn": kwargs["policy_kwargs"].get("activation_fn", nn.Tanh)}
        if not task.expert.is_partial and Coordinates(task.env).normalizer is None:
            own |= _input_kwargs(task)
        if kwargs["gamma"] < 1:
            own["initial_value"] = _TYPICAL_REWARD / (1 - kwargs["gamma"])
        if task.can_clone or task.can_infer_actions:
            own["proximal_weight"] = 2.5
        kwargs.setdefault("learning_starts", 0 if task.can_clone else _RANDOM_STEPS)
        return _make_td3(task.env, task.seed, kwargs, own)

    def make_retraining_model(
        self, env: VecEnv, reward: LearnedReward, seed: int | None, given: Kwargs
    ) -> BaseAlgorithm:
        coordinates = Coordinates(env)
        kwargs = merged(_td3_kwargs(env, coordinates.observation_space) | {"learning_starts": _RANDOM_STEPS}, given)
        rewarded = VecLearnedReward(env, reward, kwargs["gamma"])
        own: Kwargs = {"input_noise": 0.0}
        if reward.examples is not None and coordinates.normalizer is None:
            # The examples are few, so a column that is constant in them may still matter.
            own["statistics"] = vector_statistics(reward.examples, coordinates.observation_space, for_constants=1)
        return _make_td3(rewarded, seed, kwargs, own)

    def callback_kwargs(self, task: Task) -> Kwargs:
        kwargs: Kwargs = bounded_reward_kwargs(task) | {
            "batch_size": 32 if has_images(task.observation_space) else 128,
            "gradient_steps": 12,
            "train_freq": _STEPS_PER_ROUND,
            "history": 20_000 // _STEPS_PER_ROUND,
        }
        if task.discriminator is GAIL and task.expert.episodes.marked:
            kwargs["discriminator_kwargs"]["inputs"] = ["obs", "next_obs"]
        if not task.model_kwargs.keys() & {"action_noise", "target_policy_noise"}:
            kwargs["action_noise"] = _FALLING_NOISE
        if not task.can_clone and not task.can_infer_actions:
            return kwargs
        kwargs |= {
            "warmup_steps": 2000 if task.can_clone else 11_000,
            "expert_share": 0.125 if task.expert.episodes.marked else 0,
        }
        if task.has_env_reward:  # The policy is meant to outgrow the expert.
            return kwargs | {"cloning_weight": [0.1, 0], "expert_share": 0}
        return kwargs | {"cloning_weight": 0.1, "protect_clone": True}

    def clone(self, model: BaseAlgorithm, task: Task, progress_bar: bool) -> None:
        batch_size = None if has_images(task.observation_space) else 128
        behavior_clone(model, task.demonstrations, batch_size=batch_size, progress_bar=progress_bar)


def _input_kwargs(task: Task) -> Kwargs:
    """How the policy measures observations: in the expert's deviations, and from their goal if they hold one."""
    expert = task.expert
    sample = expert.take(affordable(np.arange(expert.episodes.n_steps), expert)).obs
    statistics = vector_statistics(sample, task.observation_space, for_constants=0)
    # A frame fits only the statistics that it was found with. A saved clone brings its own, with or without a frame.
    if not statistics or "statistics" in (task.model_kwargs.get("policy_kwargs") or {}):
        return {}
    mean, deviation = (np.concatenate(parts) for parts in zip(*statistics.values(), strict=True))

    def standardized(obs: Obs) -> np.ndarray:
        columns = np.hstack([leaves(obs)[key].reshape(n_rows(obs), -1) for key in statistics])
        return (columns - mean) / np.where(deviation > 0, deviation, np.inf)

    starts, endings = (standardized(expert.take(rows).obs) for rows in expert.end_rows())
    return {"statistics": statistics, "goal_frame": find_goal_frame(starts, endings, standardized(sample))}


def _td3_kwargs(env: VecEnv, space: spaces.Space) -> Kwargs:
    if not isinstance(env.action_space, spaces.Box):
        raise ValueError(f"preset='off-policy' needs continuous actions, not {env.action_space}. Use preset='fast'.")
    is_dict = isinstance(space, spaces.Dict)
    train_freq = max(_STEPS_PER_ROLLOUT // env.num_envs, 1)
    shape = env.action_space.shape
    own = {
        "policy": ImitationTD3Policy,
        "learning_rate": LEARNING_RATE,
        "batch_size": 32 if has_images(space) else 128,
        "gamma": 0.97,
        "tau": 0.02,
        "n_steps": 1 if is_dict else 3,  # SB3 has no n-step buffer for a Dict.
        "train_freq": train_freq,
        "gradient_steps": train_freq * env.num_envs // 2,
        "action_noise": NormalActionNoise(np.zeros(shape), np.full(shape, ACTION_NOISE)),
        "target_policy_noise": 0.1,
        "target_noise_clip": 0.3,
        "policy_kwargs": {"net_arch": [256, 256], "n_critics": 1},
    }
    return merged(replay_kwargs(space), own)


def replay_kwargs(space: spaces.Space) -> Kwargs:
    """Those of an off-policy model's arguments that follow from the observations."""
    device = get_device("auto" if has_images(space) else "cpu")  # A small MLP is slower on a GPU.
    row_bytes = sum(math.prod(part.shape) * part.dtype.itemsize for part in leaves(space).values())
    plain_extractor = NatureCNN if is_image(space) else FlattenExtractor
    return {
        "buffer_size": min(_MOST_BUFFER_BYTES // (2 * row_bytes), 1_000_000),
        "device": device,
        "policy_kwargs": {
            "features_extractor_class": CombinedExtractor if isinstance(space, spaces.Dict) else plain_extractor,
            "optimizer_kwargs": {"fused": has_fused_adam(device) or None},
            **extractor_kwargs(space),
        },
    }


def _make_td3(env: VecEnv, seed: int | None, kwargs: Kwargs, own_policy_kwargs: Kwargs) -> BaseAlgorithm:
    if kwargs["policy"] is ImitationTD3Policy:
        kwargs["policy_kwargs"] = own_policy_kwargs | kwargs["policy_kwargs"]
    if (n_steps := kwargs.pop("n_steps")) > 1 and "replay_buffer_class" not in kwargs:
        # SB3 would build the same from n_steps, but then warns whenever the model is loaded.
        buffer_kwargs = {"n_steps": n_steps, "gamma": kwargs["gamma"], **(kwargs.get("replay_buffer_kwargs") or {})}
        kwargs |= {"replay_buffer_class": NStepReplayBuffer, "replay_buffer_kwargs": buffer_kwargs}
    return make_model(OffPolicyPreset.algorithm, env, seed, kwargs)


def vector_statistics(sample: Obs, space: spaces.Space, for_constants: float) -> Statistics:
    """:param for_constants: The deviation of a column that is constant in ``sample``."""
    statistics = {}
    for key, part in leaves(space).items():
        if isinstance(part, spaces.Box) and not is_pixels(part):
            columns = leaves(sample)[key].reshape(-1, math.prod(part.shape))
            spread = [value or for_constants for value in deviations(columns).tolist()]
            statistics[key] = (columns.mean(axis=0, dtype=np.float64).tolist(), spread)
    return statistics
