"""Writes demonstrations as a local Minari dataset."""

import inspect
from types import ModuleType

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from sb3_adversarial.core.extras import import_extra
from sb3_adversarial.core.observations import leaves, map_obs
from sb3_adversarial.core.vec_envs import as_vec_env
from sb3_adversarial.data.episodes import Episodes
from sb3_adversarial.data.expert import ExpertData


def _lossless_options(minari: ModuleType, observation_space: gym.Space) -> dict[str, bool]:
    if "jpeg_encoding" in inspect.signature(minari.create_dataset_from_buffers).parameters:
        return {"jpeg_encoding": False}
    # Python 3.10 gets no later version than 0.5.3.
    if any(map(minari.dataset.minari_storage.is_image_space, leaves(observation_space).values())):
        raise ValueError(
            "This version of Minari would store the images as lossy JPEG. "
            "Install minari>=0.5.4, which needs Python 3.11, or use Demonstrations.save."
        )
    return {}


def write(episodes: Episodes, dataset_id: str, env: VecEnv | gym.Env | str) -> object:
    minari = import_extra("minari", "minari", "Exporting to Minari")
    episodes.require_marked("Exporting to Minari")
    if episodes.actions is None or episodes.rewards is None or episodes.used is not None:
        raise ValueError(
            "Minari holds whole episodes with actions and rewards. These lack some, are subsampled, or skip steps."
        )
    vec_env = as_vec_env(env)
    lossless = _lossless_options(minari, vec_env.observation_space)
    episodes = ExpertData(episodes, vec_env).episodes
    buffers = []
    for index in range(len(episodes.lengths)):
        episode = episodes.select(np.array([index]))
        # Without its final observation, an episode is cut off a step early.
        steps = int(episode.obs_lengths[0]) - 1
        is_last = np.arange(steps) == steps - 1
        terminated = bool(episode.terminated[0] and episode.has_final[0])
        if steps:
            buffer = minari.data_collector.EpisodeBuffer(
                observations=map_obs(
                    lambda part, space: part.astype(space.dtype), episode.observations, vec_env.observation_space
                ),
                actions=episode.actions[:steps].astype(vec_env.action_space.dtype),
                rewards=episode.rewards[:steps],
                terminations=is_last & terminated,
                truncations=is_last & (not terminated),
                infos={},
            )
            buffers.append(buffer)
    spaces = {"observation_space": vec_env.observation_space, "action_space": vec_env.action_space}
    spec = vec_env.get_attr("spec", [0])[0]
    return minari.create_dataset_from_buffers(dataset_id, buffers, env=spec, **lossless, **spaces)
