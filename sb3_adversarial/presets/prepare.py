"""A model and a callback, set up for a task."""

from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_adversarial.adversarial.callback import TrainDiscriminatorCallback
from sb3_adversarial.cloning.behavior_cloning import behavior_clone
from sb3_adversarial.core import options
from sb3_adversarial.core.coordinates import Coordinates
from sb3_adversarial.data.demonstrations import Demonstrations, expert_data
from sb3_adversarial.discriminators.base import Discriminator
from sb3_adversarial.discriminators.catalog import resolve_class, resolve_kwargs
from sb3_adversarial.discriminators.encoders import ObservationSelector
from sb3_adversarial.presets.ppo import PRESETS, extractor_arguments
from sb3_adversarial.sb3.models import make_env, make_model, vectorize
from sb3_adversarial.sb3.normalization import with_fixed_statistics


def prepare(
    env: str | Callable[[], gym.Env] | gym.Env | VecEnv,
    demonstrations: object,
    *,
    preset: str = "fast",
    discriminator: str | type[Discriminator] | None = None,
    seed: int | None = None,
    model_kwargs: Mapping[str, Any] | None = None,
    callback_kwargs: Mapping[str, Any] | None = None,
) -> tuple[BaseAlgorithm, TrainDiscriminatorCallback]:
    """A plain SB3 model that has cloned the demonstrations, and its callback: ``model.learn(n, callback=callback)``.

    It takes no environment step. Vector observations are standardised by ``model.get_vec_normalize_env()``.

    :param env: An id or a function, of which the preset makes as many as it likes, or an environment or a VecEnv.
    :param demonstrations: A ``Demonstrations``, or anything that ``Demonstrations.load`` takes.
    :param preset: "fast" takes the least wall time, and "frugal" the fewest environment steps.
    :param discriminator: "GAIL" by default.
    :param model_kwargs: Arguments for the model that replace the preset's; ``policy_kwargs`` key by key.
    :param callback_kwargs: The same for the callback, and its ``discriminator_kwargs``.
    """
    options.require_known("preset", [preset], PRESETS)
    kind, demonstrations = resolve_class(discriminator or "GAIL"), Demonstrations.load(demonstrations)
    callback_kwargs = dict(callback_kwargs or {})
    given = resolve_kwargs(kind, callback_kwargs.pop("discriminator_kwargs", None))
    vec_env = vec_env_of(env, PRESETS[preset].n_envs, seed)
    space = Coordinates(vec_env).observation_space
    selected = ObservationSelector(space, given.get("obs_keys"), given.get("features")).space
    expert, given = expert_data(demonstrations, vec_env, selected), extractor_arguments(selected) | given
    clones = demonstrations.has_actions and not expert.is_partial
    if expert.episodes.marked:  # The presets' inputs include the next observation.
        given = PRESETS[preset].discriminator_kwargs.get(kind, {}) | given
    for_model, for_callback = PRESETS[preset].arguments(space, vec_env.num_envs, clones)
    if clones and callback_kwargs.get("env_reward_weight", 0) != 0:  # The policy is meant to outgrow the expert.
        for_callback |= {"protect_clone": False, "cloning_weight": [for_callback["cloning_weight"], 0]}
    callback = TrainDiscriminatorCallback(
        kind, demonstrations, discriminator_kwargs=given, **for_callback | callback_kwargs
    )
    if unwrap_vec_normalize(vec_env) is None and not expert.is_partial:
        vec_env = with_fixed_statistics(vec_env, expert)
    model_kwargs = dict(model_kwargs or {})
    policy_kwargs = for_model["policy_kwargs"] | (model_kwargs.get("policy_kwargs") or {})
    model = make_model("PPO", vec_env, seed, for_model | model_kwargs | {"policy_kwargs": policy_kwargs})
    if clones:
        behavior_clone(model, demonstrations, progress_bar=bool(callback.verbose))
    return model, callback


def vec_env_of(env: object, n_envs: int, seed: int | None) -> VecEnv:
    if isinstance(env, VecEnv):
        return env
    if isinstance(env, str):
        return make_env(env, {}, n_envs, seed)
    if isinstance(env, gym.Env):
        return vectorize(lambda: env, 1, seed)
    if not callable(env):
        raise ValueError(f"env must be an id, a function that makes an environment, or an SB3 VecEnv, not {env!r}.")
    return vectorize(env, n_envs, seed)
