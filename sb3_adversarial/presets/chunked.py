"""The ``chunked`` preset: a generative clone of action chunks, which a critic then improves. For people's data."""

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import unwrap_vec_normalize

from sb3_adversarial.cloning.chunks import chunk_steps, clone_chunks, find_positions, position_values
from sb3_adversarial.core import options
from sb3_adversarial.core.action_range import action_range
from sb3_adversarial.core.samples import affordable
from sb3_adversarial.core.spaces import has_images
from sb3_adversarial.discriminators.gail import GAIL
from sb3_adversarial.presets.base import Kwargs, Preset, Task, merged
from sb3_adversarial.presets.off_policy import replay_kwargs, vector_statistics
from sb3_adversarial.sb3.chunked import ChunkedIQL
from sb3_adversarial.sb3.chunked_policy import ChunkedPolicy
from sb3_adversarial.sb3.keypoints import Keypoints
from sb3_adversarial.sb3.models import make_model

_CHUNK_LENGTH = 8
_STEPS_PER_ROLLOUT = 256
_STEPS_PER_UPDATE = 8
_STEPS_PER_ROUND = 1024


class ChunkedPreset(Preset):
    algorithm = "CHUNKEDIQL"
    n_envs = 16

    def make_model(self, task: Task) -> BaseAlgorithm:
        env = task.env
        if not isinstance(env.action_space, spaces.Box):
            raise ValueError(f"preset='chunked' needs continuous actions, not {env.action_space}. Use preset='fast'.")
        if not task.can_clone:
            raise ValueError("preset='chunked' needs actions and whole observations. Use preset='off-policy'.")
        if unwrap_vec_normalize(env) is not None:
            raise ValueError(
                "preset='chunked' standardises raw observations itself. Remove VecNormalize (--normalize)."
            )
        task.expert.episodes.require_marked("preset='chunked'")
        train_freq = max(_STEPS_PER_ROLLOUT // env.num_envs, 1)
        own: Kwargs = replay_kwargs(task.observation_space) | {
            "policy": ChunkedPolicy,
            "learning_rate": LinearSchedule(1.5e-3, 1e-4, 1),
            "batch_size": 64 if has_images(task.observation_space) else 256,
            "train_freq": train_freq,
            "gradient_steps": train_freq * env.num_envs // _STEPS_PER_UPDATE,
        }
        if has_images(task.observation_space):
            own["policy_kwargs"]["features_extractor_class"] = Keypoints
        length = (task.model_kwargs.get("policy_kwargs") or {}).get("chunk_length", _CHUNK_LENGTH)
        own["policy_kwargs"] |= _units(task, options.integer("chunk_length", length, 1))
        own["policy_kwargs"]["action_range"] = [
            end.tolist() for end in action_range(env.action_space, task.expert.episodes.actions)
        ]
        return make_model(self.algorithm, env, task.seed, merged(own, task.model_kwargs))

    def callback_kwargs(self, task: Task) -> Kwargs:
        discriminator: Kwargs = {"gradient_penalty": 1.0}
        kwargs: Kwargs = {
            "discriminator_kwargs": discriminator,
            "batch_size": 32 if has_images(task.observation_space) else 128,
            "train_freq": _STEPS_PER_ROUND,
            "history": 20_000 // _STEPS_PER_ROUND,
            "warmup_steps": 10_000,
            "cloning_weight": 2.0,
            "goal_weight": 1.0,
        }
        if task.discriminator is GAIL:
            discriminator |= {"reward": "D", "inputs": ["obs", "next_obs"]}
            kwargs |= {"normalize_reward": False, "absorbing": False, "reward_weight": 0.2, "ending_weight": 0.2}
        return kwargs

    def clone(self, model: BaseAlgorithm, task: Task, progress_bar: bool) -> None:
        assert isinstance(model, ChunkedIQL)
        clone_chunks(model, task.expert, progress_bar)


def _units(task: Task, chunk_length: int) -> Kwargs:
    """Actions that are targets for a position are learned as offsets from it, which are far smaller."""
    rows = affordable(np.arange(task.expert.episodes.n_steps), task.expert)
    sample = task.expert.take(rows)
    assert sample.actions is not None
    positions = find_positions(sample.obs, sample.actions, task.observation_space)
    chunks = task.expert.episodes.actions[chunk_steps(task.expert, rows, chunk_length)]
    origins = position_values(sample.obs, positions, np.zeros(len(positions)))
    offsets = chunks.reshape(len(rows), chunk_length, -1) - origins[:, None]
    return {
        "statistics": vector_statistics(sample.obs, task.observation_space, for_constants=0),
        "positions": positions,
        "action_mean": offsets.mean(axis=(0, 1)).tolist(),
        "action_unit": np.maximum(offsets.std(axis=(0, 1)), 1e-4 * np.abs(offsets).max(axis=(0, 1)) + 1e-8).tolist(),
        "chunk_length": chunk_length,
    }
