"""A trained policy, played with more and more noise: every level of skill, down to random play."""

import copy
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_adversarial.core.coordinates import Coordinates
from sb3_adversarial.core.episode_ends import TRUNCATED
from sb3_adversarial.core.observations import Obs, concatenate, take
from sb3_adversarial.core.samples import Sample, affordable_rows
from sb3_adversarial.core.vec_envs import has_env_attribute
from sb3_adversarial.sb3.actor import evaluation_mode

#: The share of steps that take a random action.
NOISE = np.array([0, 0.15, 0.3, 0.5, 0.75, 1])
#: In some episodes a choice is held for about this many steps, because a jitter alone goes nowhere.
_HELD_STEPS = 10


def play_with_noise(
    model: BaseAlgorithm, steps: int, select: Callable[[Obs], Obs], rng: np.random.Generator
) -> list[Sample]:
    """A sample for each level of ``NOISE``, from ``steps`` steps of the model's environment at most."""
    env = model.get_env()
    assert env is not None
    n_turns = -(-len(NOISE) // env.num_envs)
    if not (length := steps // (n_turns * env.num_envs)):
        return []
    levels = np.arange(n_turns * env.num_envs).reshape(n_turns, -1) % len(NOISE)
    normalizer: Any = model.get_vec_normalize_env()
    was_training = getattr(normalizer, "training", False)
    try:
        if was_training:
            normalizer.training = False
        model._last_obs = None  # Should the play be interrupted, the next learn() starts with a reset.
        was_in_training_mode = model.policy.training
        with evaluation_mode(model.policy):
            turns = [_play(model, env, turn, length, n_turns, select, rng) for turn in levels]
        model.policy.set_training_mode(was_in_training_mode)
        _restart_episodes(model, env)
    finally:
        if was_training:
            normalizer.training = True
    obs, advice, obs_levels, endings, ending_levels = (concatenate(parts) for parts in zip(*turns, strict=True))
    return [
        Sample(
            take(obs, obs_levels == level),
            take(endings, ending_levels == level),
            np.sum(ending_levels == level) / (length * np.sum(levels == level)),
            advice[obs_levels == level],
        )
        for level in range(len(NOISE))
    ]


def _play(
    model: BaseAlgorithm,
    env: VecEnv,
    levels: np.ndarray,
    length: int,
    n_turns: int,
    select: Callable[[Obs], Obs],
    rng: np.random.Generator,
) -> list[Any]:
    coordinates = Coordinates(env)
    space = copy.deepcopy(env.action_space)
    count = env.num_envs
    space.seed(int(rng.integers(2**31)))
    has_masks = has_env_attribute(env, "action_masks")
    takes_masks = "action_masks" in inspect.signature(model.predict).parameters
    seen: Any = env.reset()
    raw = coordinates.current(seen)
    state = None
    dones = np.ones(count, bool)
    stride = -(-length * count * n_turns // affordable_rows(select(raw)))
    holds = np.ones(count)
    is_random = np.zeros(count, bool)
    random = np.array([space.sample()] * count)
    kept = []
    endings = [(take(select(raw), slice(0)), levels[:0])]
    for step in range(length):
        masks = np.stack(env.env_method("action_masks")) if has_masks else None
        masking: dict[str, Any] = {"action_masks": masks} if takes_masks else {}
        advice, state = model.predict(seen, state, dones, deterministic=True, **masking)
        holds[dones] = rng.choice([1, _HELD_STEPS], dones.sum())
        chooses = dones | (rng.random(count) * holds < 1)
        is_random[chooses] = (rng.random(count) < NOISE[levels])[chooses]
        for index in np.flatnonzero(is_random & (chooses | has_masks)):
            random[index] = _random_action(space, None if masks is None else masks[index])
        actions = advice.copy()
        actions[is_random] = random[is_random]
        seen, _, dones, infos = env.step(actions)
        dones = dones.astype(bool)
        if step % stride == 0:
            kept.append((select(raw), advice, levels))
        if ended := [index for index in np.flatnonzero(dones) if not infos[index].get(TRUNCATED)]:
            endings.append((select(take(raw, ended)), levels[ended]))
        raw = coordinates.after_step(seen, raw, dones)
    return [concatenate(column) for rows in (kept, endings) for column in zip(*rows, strict=True)]


def _random_action(space: spaces.Space, mask: np.ndarray | None) -> np.ndarray:
    if mask is None or isinstance(space, spaces.Box):
        return space.sample()
    allowed = mask.ravel().astype(np.int8)
    if isinstance(space, spaces.MultiDiscrete):
        return space.sample(tuple(np.split(allowed, np.cumsum(space.nvec)[:-1])))
    # Gymnasium's mask for a bit is 0 or 1 for that value, and 2 for either.
    return space.sample(allowed[1::2] * (1 + allowed[::2]) if isinstance(space, spaces.MultiBinary) else allowed)


def _restart_episodes(model: Any, env: VecEnv) -> None:
    model._last_obs = env.reset()
    model._last_episode_starts = np.ones(env.num_envs, bool)
    if (normalizer := model.get_vec_normalize_env()) is not None:
        model._last_original_obs = normalizer.get_original_obs()
