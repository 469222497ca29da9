"""Observations that a model has really met, to check a file against. Its training is not disturbed."""

import math
from itertools import islice
from typing import NamedTuple

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_adversarial.core.coordinates import Coordinates
from sb3_adversarial.core.observations import Obs, as_batch, concatenate, leaves, map_obs, spread_rows, take
from sb3_adversarial.recording.rollout import Predictor, Situation, frozen_statistics, rollout

_ROWS = 64
_LEAST_STEPS = 8


class RealObservations(NamedTuple):
    """The same rows, as the environment gave them and as the policy sees them."""

    raw: Obs
    seen: Obs


def real_observations(model: BaseAlgorithm) -> RealObservations | None:
    """From the model's buffer if it has episodes under way, else from a short play. ``None`` if it has neither."""
    env = model.get_env()
    last = model._last_obs
    if env is None:
        return None if last is None else RealObservations(last, last)
    coordinates = Coordinates(env)
    if last is None:
        return _played(model, env, coordinates)
    seen = last
    raw = coordinates.current(last)
    if (stored := _stored(model, "rollout_buffer")) is not None:
        seen = concatenate([seen, stored])
        raw = concatenate([raw, coordinates.to_raw(stored)])
    elif (stored := _stored(model, "replay_buffer")) is not None:  # It holds them before normalisation.
        raw = concatenate([raw, coordinates.untranspose(stored)])
    raw = map_obs(lambda part, space: part.astype(space.dtype), raw, coordinates.observation_space)
    # Normalised again, because the statistics have moved since.
    return RealObservations(raw, coordinates.to_policy(raw, coordinates.episode_steps(seen)))


def _played(model: BaseAlgorithm, env: VecEnv, coordinates: Coordinates) -> RealObservations:
    predict = Predictor(model, deterministic=True)
    raw: list[Obs] = []
    seen: list[Obs] = []

    def act(now: Situation) -> np.ndarray:
        raw.append(now.raw)
        seen.append(map_obs(np.array, now.seen))  # The next step may overwrite it.
        return predict(now)

    with frozen_statistics(env):
        for _ in islice(rollout(env, coordinates, act), max(_ROWS // env.num_envs, _LEAST_STEPS)):
            pass
    return RealObservations(concatenate(raw), concatenate(seen))


def _stored(model: BaseAlgorithm, name: str) -> Obs | None:
    """Rows from all over one of the model's buffers, if it has that one and keeps plain arrays in it."""
    buffer = getattr(model, name, None)
    if buffer is None or not buffer.size():
        return None
    capacity = buffer.buffer_size * buffer.n_envs
    for key, space in leaves(model.observation_space).items():
        if leaves(buffer.observations)[key].size != capacity * math.prod(space.shape):
            return None
    rows = spread_rows(buffer.size() * buffer.n_envs, _ROWS)
    return take(as_batch(buffer.observations, model.observation_space), rows)
