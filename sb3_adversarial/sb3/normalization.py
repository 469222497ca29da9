"""Observation statistics that come from the demonstrations, and a model that needs none."""

import copy
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy, BaseModel
from stable_baselines3.common.preprocessing import get_flattened_obs_dim
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor
from stable_baselines3.common.vec_env import VecEnv, VecNormalize, unwrap_vec_normalize
from stable_baselines3.sac.policies import SACPolicy
from stable_baselines3.td3.policies import TD3Policy
from torch import nn

from sb3_adversarial.core.archive import atomic_write
from sb3_adversarial.core.coordinates import UNCLIPPED, Coordinates
from sb3_adversarial.core.observations import TensorObs, leaves, passes
from sb3_adversarial.core.spaces import has_images, is_image
from sb3_adversarial.data.expert import ExpertData

# As if from this many steps. Otherwise the first rollouts would move the statistics, and the cloned policy with them.
_STATISTICS_WEIGHT = 1e7


def with_fixed_statistics(env: VecEnv, expert: ExpertData) -> VecEnv:
    """``env`` under a frozen VecNormalize, if it has vectors to standardise. That one can be folded into a policy."""
    if not (vectors := _vectors(env.observation_space))["norm_obs"]:
        return env
    env = VecNormalize(env, training=False, norm_reward=False, clip_obs=UNCLIPPED, epsilon=1e-30, **vectors)
    adopt_statistics(Coordinates(env), expert)
    return env


def with_running_statistics(env: VecEnv, gamma: float) -> VecNormalize:
    """For a learner with no demonstrations. A reward for terminating is large, and must not be clipped."""
    vectors = {"norm_obs": False} if unwrap_vec_normalize(env) else _vectors(env.observation_space)
    return VecNormalize(env, clip_obs=UNCLIPPED, clip_reward=UNCLIPPED, gamma=gamma, epsilon=1e-6, **vectors)


def _vectors(space: spaces.Space) -> dict[str, Any]:
    """The arguments with which VecNormalize standardises just those parts."""
    keys = [key for key, part in leaves(space).items() if isinstance(part, spaces.Box) and not is_image(part)]
    return {"norm_obs": bool(keys), "norm_obs_keys": keys if keys and isinstance(space, spaces.Dict) else None}


def adopt_statistics(coordinates: Coordinates, expert: ExpertData) -> None:
    normalizer = coordinates.normalizer
    statistics = {key: RunningMeanStd(1e-30, old.mean.shape) for key, old in leaves(normalizer.obs_rms).items()}
    rows = np.arange(expert.episodes.n_steps)
    for part in passes(len(rows), coordinates.observation_space):
        frames = leaves(coordinates.normalizer_input(expert.take(rows[part]).obs))
        for key, running in statistics.items():
            running.update(frames[key].astype(float))
    for running in statistics.values():
        running.count = max(running.count, _STATISTICS_WEIGHT)
        running.var = _floored(running.var)
    normalizer.obs_rms = statistics.get("", statistics)


def _floored(variance: np.ndarray) -> np.ndarray:
    """A learner strays in columns where the expert is still, and they must not drown the others then."""
    largest = variance.max()
    return np.where(variance <= 1e-12 * largest + 1e-24, 1, np.maximum(variance, 1e-4 * min(largest, 1)))


@contextmanager
def standardized_actor(model: BaseAlgorithm, sample: TensorObs) -> Iterator[None]:
    """For a while the actor's first layer works in the units of ``sample``, where it learns sooner."""
    if not (layers := _first_layers(model)):
        yield
        return
    layer = layers[0]
    actor = getattr(model.policy, "actor", model.policy)
    features = BaseModel.extract_features(actor, sample, actor.features_extractor).cpu().double()
    scale = th.tensor(np.sqrt(_floored(features.var(dim=0, correction=0).numpy())))
    mean = features.mean(dim=0)
    _fold(layer, -mean / scale, 1 / scale)
    shift = mean.float().to(model.device)
    factor = (1 / scale).float().to(model.device)
    hook = layer.register_forward_pre_hook(lambda _, inputs: (inputs[0] - shift) * factor)
    try:
        yield
    finally:
        hook.remove()
        _fold(layer, mean, scale)


def _fold(layer: nn.Linear, mean: th.Tensor, scale: th.Tensor) -> None:
    """The layer then gives for ``x`` what it gave for ``(x − mean) / scale``."""
    weight = layer.weight.data[:, : len(mean)]  # A critic's further inputs are the action.
    exact = weight.cpu().double()  # Apple's MPS has no float64.
    layer.bias.data -= (exact @ (mean / scale)).float().to(weight.device)
    weight.copy_((exact / scale).float())


def save_for_raw_observations(model: BaseAlgorithm, path: Path, statistics_path: Path) -> None:
    """Fold fixed statistics into the first layers where that is exact; else save them at ``statistics_path``."""
    normalizer = model.get_vec_normalize_env()
    layers = _first_layers(model)
    normalizer = normalizer if normalizer is not None and normalizer.norm_obs else None
    if normalizer is None or normalizer.clip_obs < UNCLIPPED or not layers:
        if normalizer is not None:
            with atomic_write(statistics_path) as file:
                pickle.dump(normalizer, file)
        with atomic_write(path) as file:
            model.save(cast(BufferedIOBase, file))
        return
    means = []
    scales = []
    for key, part in leaves(model.observation_space).items():
        running = leaves(normalizer.obs_rms).get(key)
        size = get_flattened_obs_dim(part)
        means.append(np.zeros(size) if running is None else running.mean.ravel())
        scales.append(np.ones(size) if running is None else np.sqrt(running.var + normalizer.epsilon).ravel())
    mean, scale = (th.tensor(np.concatenate(parts)) for parts in (means, scales))
    kept = copy.deepcopy(model.policy.state_dict())
    try:
        for layer in layers:
            _fold(layer, mean, scale)
        with atomic_write(path) as file:
            model.save(cast(BufferedIOBase, file), exclude=["_last_obs", "_last_original_obs"])
    finally:
        model.policy.load_state_dict(kept)


def _first_layers(model: BaseAlgorithm) -> list[nn.Linear]:
    """All that read the flattened observation; none if the policy is not of a kind that we know."""
    policy = model.policy
    if policy.features_extractor_class not in (FlattenExtractor, CombinedExtractor) or hasattr(policy, "lstm_actor"):
        return []
    if isinstance(policy, ActorCriticPolicy):
        networks: list[nn.Module] = [policy.mlp_extractor.policy_net, policy.mlp_extractor.value_net]
    elif isinstance(policy, SACPolicy | TD3Policy):
        actors = (
            [policy.actor.mu, policy.actor_target.mu] if isinstance(policy, TD3Policy) else [policy.actor.latent_pi]
        )
        networks = [*actors, *policy.critic.q_networks, *policy.critic_target.q_networks]
    else:
        return []
    layers = [layer for network in networks if isinstance(layer := next(network.children(), None), nn.Linear)]
    return layers if len(layers) == len(networks) and not has_images(model.observation_space) else []
