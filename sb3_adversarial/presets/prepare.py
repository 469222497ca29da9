"""A model and a callback, set up for a task."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import gymnasium as gym
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_adversarial.adversarial.callback import TrainDiscriminatorCallback
from sb3_adversarial.core.coordinates import Coordinates
from sb3_adversarial.data.demonstrations import Demonstrations, DemonstrationSource, expert_data
from sb3_adversarial.discriminators.base import Discriminator
from sb3_adversarial.discriminators.catalog import resolve_class, resolve_kwargs
from sb3_adversarial.discriminators.encoders import ObservationSelector
from sb3_adversarial.presets.base import Preset, Task, extractor_kwargs, merged
from sb3_adversarial.presets.catalog import find_preset
from sb3_adversarial.sb3.models import make_env, seedable, vectorize

EnvSource: TypeAlias = str | Callable[[], gym.Env] | gym.Env | VecEnv


def prepare(
    env: EnvSource,
    demonstrations: DemonstrationSource,
    *,
    preset: str = "fast",
    discriminator: str | type[Discriminator] | None = None,
    seed: int | None = None,
    model_kwargs: Mapping[str, Any] | None = None,
    callback_kwargs: Mapping[str, Any] | None = None,
    progress_bar: bool = False,
) -> tuple[BaseAlgorithm, TrainDiscriminatorCallback]:
    """A plain SB3 model that has cloned the demonstrations, and its callback: ``model.learn(n, callback=callback)``.

    It takes no environment step. Under PPO, vectors are standardised by ``model.get_vec_normalize_env()``.

    :param env: An id or a function, of which the preset makes as many as it likes, or an environment or a VecEnv.
    :param demonstrations: A ``Demonstrations``, or anything that ``Demonstrations.load`` takes.
    :param preset: "off-policy" takes the fewest steps, with continuous actions. "fast" is a PPO
        that takes the least wall time, and "frugal" one that takes fewer steps. "chunked" is for
        people's demonstrations of manipulation.
    :param discriminator: "GAIL" by default.
    :param model_kwargs: Arguments for the model that replace the preset's; ``policy_kwargs`` key by key.
    :param callback_kwargs: The same for the callback, and its ``discriminator_kwargs``.
    :param progress_bar: Show one while cloning.
    """
    chosen = find_preset(preset)
    model, callback, task = set_up(chosen, env, demonstrations, discriminator, seed, model_kwargs, callback_kwargs)
    if task.can_clone:
        chosen.clone(model, task, progress_bar=progress_bar or bool(callback.verbose))
    return model, callback


def set_up(
    chosen: Preset,
    env: EnvSource,
    demonstrations: DemonstrationSource,
    discriminator: str | type[Discriminator] | None,
    seed: int | None,
    model_kwargs: Mapping[str, Any] | None,
    callback_kwargs: Mapping[str, Any] | None,
) -> tuple[BaseAlgorithm, TrainDiscriminatorCallback, Task]:
    """``prepare``, up to the cloning."""
    kind = resolve_class(discriminator or "GAIL")
    demonstrations = Demonstrations.load(demonstrations)
    given = dict(callback_kwargs or {})
    given["discriminator_kwargs"] = selection = resolve_kwargs(kind, given.get("discriminator_kwargs"))
    vec_env = vec_env_of(env, chosen.n_envs, seed)
    space = Coordinates(vec_env).observation_space
    selected = ObservationSelector(space, selection.get("obs_keys"), selection.get("features")).space
    expert = expert_data(demonstrations, vec_env, selected)
    has_env_reward = given.get("env_reward_weight", 0) != 0
    wants_inference = given.get("infer_actions")
    if wants_inference is None:
        wants_inference = not has_env_reward and selection.get("features") is None
    model_kwargs = dict(model_kwargs or {})
    task = Task(vec_env, space, demonstrations, expert, kind, has_env_reward, wants_inference, seed, model_kwargs)
    kwargs = merged(chosen.callback_kwargs(task), given, "discriminator_kwargs")
    kwargs["infer_actions"] = task.can_infer_actions or bool(given.get("infer_actions"))
    kwargs["discriminator_kwargs"] = extractor_kwargs(selected) | kwargs["discriminator_kwargs"]
    callback = TrainDiscriminatorCallback(kind, demonstrations, **kwargs)
    return chosen.make_model(task), callback, task


def vec_env_of(env: EnvSource, n_envs: int, seed: int | None) -> VecEnv:
    if isinstance(env, VecEnv):
        return env if seed is None else seedable(env, seed)
    if isinstance(env, str):
        return make_env(env, {}, n_envs, seed)
    if isinstance(env, gym.Env):
        return vectorize(lambda: env, 1, seed)
    if not callable(env):
        raise ValueError(f"env must be an id, a function that makes an environment, or an SB3 VecEnv, not {env!r}.")
    return vectorize(env, n_envs, seed)
