"""The loop that plays a VecEnv outside ``learn()``."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_adversarial.core.coordinates import Coordinates
from sb3_adversarial.core.observations import Obs
from sb3_adversarial.core.vec_envs import has_env_attribute


class Situation(NamedTuple):
    """What a policy acts on, with a row for each environment.

    :param seen: The observations as the VecEnv returned them; ``raw`` has its normalising and transposing undone.
    :param starts: Whether each is the first of its episode.
    """

    seen: Obs
    raw: Obs
    starts: np.ndarray
    masks: np.ndarray | None


class Step(NamedTuple):
    """One step of all environments. The rewards are not normalised."""

    before: Situation
    actions: np.ndarray
    rewards: np.ndarray
    dones: np.ndarray
    infos: list[dict[str, Any]]
    next_seen: Obs


def rollout(env: VecEnv, coordinates: Coordinates, act: Callable[[Situation], np.ndarray]) -> Iterator[Step]:
    """Reset ``env``, and take a step whenever the next is asked for."""
    normalizer = unwrap_vec_normalize(env)
    has_masks = has_env_attribute(env, "action_masks")
    seen: Any = env.reset()
    raw = coordinates.current(seen)
    dones = np.ones(env.num_envs, bool)
    while True:
        before = Situation(seen, raw, dones, np.stack(env.env_method("action_masks")) if has_masks else None)
        actions = act(before)
        seen, rewards, dones, infos = env.step(actions.copy())
        dones = dones.astype(bool)
        yield Step(
            before, actions, rewards if normalizer is None else normalizer.get_original_reward(), dones, infos, seen
        )
        raw = coordinates.after_step(seen, raw, dones)


class Predictor:
    """Calls a model's ``predict``, with its recurrent state, and with action masks if it takes them."""

    def __init__(self, model: Any, deterministic: bool):
        self._model = model
        self._deterministic = deterministic
        self._takes_masks = "action_masks" in inspect.signature(model.predict).parameters
        self._state = None

    def __call__(self, now: Situation) -> np.ndarray:
        masks = {"action_masks": now.masks} if self._takes_masks else {}
        actions, self._state = self._model.predict(
            now.seen, state=self._state, episode_start=now.starts, deterministic=self._deterministic, **masks
        )
        return actions


@contextmanager
def frozen_statistics(env: VecEnv) -> Iterator[None]:
    """Keep the VecNormalize of ``env``, if it has one, from learning."""
    normalizer = unwrap_vec_normalize(env)
    if normalizer is None or not normalizer.training:
        yield
        return
    normalizer.training = False
    try:
        yield
    finally:
        normalizer.training = True
