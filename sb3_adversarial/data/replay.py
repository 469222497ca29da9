"""Puts an environment into the demonstrations' states, and sees whether their actions lead where they say."""

from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_adversarial.core.observations import Obs, leaves, take
from sb3_adversarial.data.episodes import Episodes

_MOST_STEPS = 1000
_MUJOCO_CLIP = 10
#: Of the spread of a feature's change in one step. Rounding and a solver's warm start stay well below it.
_TOLERANCE = 0.1
#: Files do not say which seed an episode began with, but its first observation tells whether a guess is right.
_USUAL_SEEDS = (*range(10), 42, 100, 123, 1000, 1234, 10_000)

_Restore = Callable[[Any, np.ndarray], None]


def _restore_state(env: Any, obs: np.ndarray) -> None:
    env.state = obs.astype(float)


def _restore_angles(env: Any, obs: np.ndarray) -> None:
    """Pendulum and Acrobot show each angle as its cosine and sine, and then the velocities."""
    joints = len(obs) // 3
    env.state = np.append(np.arctan2(obs[1 : 2 * joints : 2], obs[: 2 * joints : 2]), obs[2 * joints :]).astype(float)


def _restore_number(env: Any, obs: np.ndarray) -> None:
    env.s = int(obs)


def _is_mujoco(env: Any) -> bool:
    return hasattr(env, "set_state") and hasattr(env, "state_vector")


def _restores(env: Any) -> Iterator[_Restore]:
    """The ways in which an observation might determine this environment's state."""
    if _is_mujoco(env):
        # MuJoCo's tasks leave up to two coordinates of the robot's position out.
        for hidden in range(3):

            def restore(env: Any, obs: np.ndarray, hidden: int = hidden) -> None:
                shown = env.model.nq - hidden
                env.set_state(np.append(np.zeros(hidden), obs[:shown]), obs[shown : shown + env.model.nv])

            yield restore
    elif hasattr(env, "state"):
        yield from (_restore_state, _restore_angles)
    elif hasattr(env, "s"):
        yield _restore_number


def _outcomes(env: Any, restore: _Restore, obs: np.ndarray, actions: np.ndarray) -> np.ndarray:
    outcomes = []
    for state, action in zip(obs, actions, strict=True):
        env.reset()
        restore(env, state)
        outcomes.append(np.array(env.step(action if action.ndim else action.item())[0], float))
    return np.array(outcomes)


def _mismatches(outcomes: np.ndarray, obs: np.ndarray, next_obs: np.ndarray, exact: bool) -> np.ndarray:
    outcomes, obs, next_obs = (values.reshape(len(obs), -1).astype(float) for values in (outcomes, obs, next_obs))
    allowed = 0 if exact else _TOLERANCE * (outcomes - obs).std(axis=0) + 1e-5 * (1 + np.abs(next_obs))
    return (np.abs(outcomes - next_obs) > allowed).any(axis=1)


def _working_restore(wrapped: Any, exact: bool) -> _Restore | None:
    """One that reproduces the environment's own steps. That rules out chance, hidden state and most wrappers."""
    wrapped.action_space.seed(0)
    steps = []
    obs = np.array(wrapped.reset(seed=0)[0])
    for _ in range(40):
        next_obs, _, terminated, truncated, _ = wrapped.step(action := wrapped.action_space.sample())
        steps.append((obs, action, np.array(next_obs)))
        obs = np.array(wrapped.reset()[0] if terminated or truncated else next_obs)
    before, actions, after = map(np.array, zip(*steps, strict=True))
    for restore in _restores(wrapped.unwrapped):
        try:
            outcomes = _outcomes(wrapped.unwrapped, restore, before, actions)
        except (ValueError, TypeError, IndexError, AssertionError):
            continue
        if outcomes.shape == after.shape and _mismatches(outcomes, before, after, exact).mean() <= 0.05:
            return restore
    return None


def reenact(episodes: Episodes, env: gym.Env, n_steps: int) -> Iterator[None]:
    """Put ``env`` in each state of the first episode in turn, for as long as that is possible."""
    if not episodes.marked:
        return
    n_steps = min(n_steps, int(episodes.lengths[0]))
    obs = episodes.observations
    is_plain = isinstance(obs, np.ndarray) and obs.ndim <= 2 and obs.shape[1:] == env.observation_space.shape
    if is_plain and (restore := _working_restore(env, isinstance(env.observation_space, spaces.Discrete))):
        for step in range(n_steps):
            restore(env.unwrapped, np.asarray(obs)[step])
            yield
    elif episodes.actions is not None and any(_matches(env.reset(seed=seed)[0], take(obs, 0)) for seed in _USUAL_SEEDS):
        yield
        for step, action in enumerate(episodes.actions[: n_steps - 1]):
            if not _matches(env.step(action if action.ndim else action.item())[0], take(obs, step + 1)):
                return
            yield


def _matches(found: Obs, recorded: Obs) -> bool:
    return leaves(found).keys() == leaves(recorded).keys() and all(
        np.shape(part) == np.shape(leaves(recorded)[key]) and np.allclose(part, leaves(recorded)[key], atol=1e-3)
        for key, part in leaves(found).items()
    )


def replay(episodes: Episodes, env: VecEnv) -> str:
    """A line on how many transitions the environment reproduces. It is stepped and reset.

    :param episodes: Already in the shapes of the environment's spaces.
    """
    steps = np.flatnonzero(episodes.has_next())
    if episodes.actions is None or not len(steps):
        return "not possible without actions and next observations"
    inner = env.unwrapped
    exact = isinstance(env.observation_space, spaces.Discrete)
    restore = None
    if isinstance(inner, DummyVecEnv) and isinstance(episodes.observations, np.ndarray):
        wrapped: Any = inner.envs[0]
        is_whole = episodes.observations.shape[1:] == wrapped.observation_space.shape
        restore = _working_restore(wrapped, exact) if is_whole and episodes.observations.ndim <= 2 else None
    if restore is None or not isinstance(episodes.observations, np.ndarray):
        return "not possible, because an observation does not determine this environment's next step"
    if _is_mujoco(wrapped.unwrapped):
        # Hopper and Walker2d clip the velocities that they show, so those states are lost.
        shown = slice(len(wrapped.unwrapped.state_vector()) - 1)
        states = take(episodes.observations, (episodes.obs_rows()[steps], shown))
        is_clipped = (np.abs(states) == _MUJOCO_CLIP).any(axis=1)
        steps = steps if is_clipped.all() else steps[~is_clipped]
    steps = np.sort(np.random.default_rng(0).permutation(steps)[:_MOST_STEPS])
    rows = episodes.obs_rows()[steps]
    space = env.action_space
    obs = take(episodes.observations, rows)
    next_obs = take(episodes.observations, rows + 1)

    def mismatches(shift: int) -> np.ndarray:
        actions = episodes.actions[np.clip(steps + shift, 0, episodes.n_steps - 1)]
        actions = actions.clip(space.low, space.high) if isinstance(space, spaces.Box) else actions
        return _mismatches(_outcomes(wrapped.unwrapped, restore, obs, actions), obs, next_obs, exact)

    if not (wrong := mismatches(0)).any():
        return f"all {len(steps)} transitions tried match the environment"
    episode = int(np.searchsorted(episodes.first_steps, steps[wrong][0], side="right")) - 1
    found = (
        f"{wrong.sum()} of {len(steps)} transitions tried do not match the environment, first at step "
        f"{steps[wrong][0] - episodes.first_steps[episode]} of episode {episode}."
    )
    for shift in (1, -1) if wrong.mean() > 0.02 else ():
        if (left := mismatches(shift).sum()) < wrong.sum() / 3:
            return f"{found} With the hint action_shift={shift}, only {left} do not."
    return f"{found} Check where episodes end, the order of the columns, and the environment's version."
