"""Puts an environment into recorded states, where an observation determines its state, and takes recorded actions."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_adversarial.data.episodes import Episodes

_MUJOCO_CLIP = 10
#: Of the spread of a feature's change in one step. Rounding and a solver's warm start stay well below it.
_TOLERANCE = 0.1

_Restore = Callable[[Any, np.ndarray], None]


def _restore_state(env: Any, obs: np.ndarray) -> None:
    env.state = obs.astype(float)


def _restore_angles(env: Any, obs: np.ndarray) -> None:
    """Pendulum and Acrobot show each angle as its cosine and sine, and then the velocities."""
    joints = len(obs) // 3
    env.state = np.append(np.arctan2(obs[1 : 2 * joints : 2], obs[: 2 * joints : 2]), obs[2 * joints :]).astype(float)


def _restore_number(env: Any, obs: np.ndarray) -> None:
    env.s = int(obs)


def _is_mujoco(env: gym.Env) -> bool:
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


class Outcomes(NamedTuple):
    """For each step: whether the environment went elsewhere than the recording, and whether it terminated."""

    differs: np.ndarray
    terminated: np.ndarray


class Simulator:
    """Replays single steps from their recorded states. It steps and resets the environment that it is given."""

    def __init__(self, env: gym.Env, restore: _Restore):
        self.env = env
        self._restore = restore

    @classmethod
    def of(cls, env: gym.Env, episodes: Episodes) -> "Simulator | None":
        """One that reproduces the environment's own steps. That rules out chance, hidden state and most wrappers."""
        recorded = episodes.observations
        shape = env.observation_space.shape
        if not isinstance(recorded, np.ndarray) or recorded.ndim > 2 or recorded[0].size != np.prod(shape or ()):
            return None
        env.action_space.seed(0)
        steps = []
        obs = np.array(env.reset(seed=0)[0])
        for _ in range(40):
            next_obs, _, terminated, truncated, _ = env.step(action := env.action_space.sample())
            steps.append((obs, action, np.array(next_obs)))
            obs = np.array(env.reset()[0] if terminated or truncated else next_obs)
        for restore in _restores(env.unwrapped):
            with suppress(ValueError, TypeError, IndexError, AssertionError):
                if cls(env, restore)._outcomes(*map(np.array, zip(*steps, strict=True))).differs.mean() <= 0.05:
                    return cls(env, restore)
        return None

    def restore(self, obs: np.ndarray) -> None:
        self._restore(self.env.unwrapped, obs.reshape(self.env.observation_space.shape or ()))

    def replay(self, episodes: Episodes, steps: np.ndarray, action_shift: int = 0) -> Outcomes:
        """``differs`` means nothing for a step that has no next observation."""
        recorded = np.asarray(episodes.observations)
        rows = episodes.obs_rows()[steps]
        actions = episodes.actions[np.clip(steps + action_shift, 0, episodes.n_steps - 1)]
        differs, terminated = self._outcomes(recorded[rows], actions, recorded[np.minimum(rows + 1, len(recorded) - 1)])
        if _is_mujoco(self.env.unwrapped):
            # Hopper and Walker2d clip the velocities that they show, so those states are lost.
            shown = len(self.env.get_wrapper_attr("state_vector")()) - 1
            differs &= ~(np.abs(recorded[rows, :shown]) == _MUJOCO_CLIP).any(axis=1)
        return Outcomes(differs, terminated)

    def could_start(self, observations: np.ndarray) -> np.ndarray:
        """Whether each is about where the environment is after a reset, or a step later."""
        self.env.reset(seed=0)
        pairs = [
            (np.array(self.env.reset()[0]), np.array(self.env.step(self.env.action_space.sample())[0]))
            for _ in range(100)
        ]
        starts = np.array(pairs, float).reshape(200, -1)
        margin = 0.25 * np.ptp(starts, axis=0) + 1e-6
        values = observations.reshape(len(observations), starts.shape[1])
        return ((starts.min(axis=0) - margin <= values) & (values <= starts.max(axis=0) + margin)).all(axis=1)

    def _outcomes(self, obs: np.ndarray, actions: np.ndarray, next_obs: np.ndarray) -> Outcomes:
        env = self.env.unwrapped
        space = self.env.action_space
        actions = actions.reshape(len(actions), *space.shape or ())
        actions = actions.clip(space.low, space.high) if isinstance(space, spaces.Box) else actions.astype(int)
        reached = []
        terminated = []
        for state, action in zip(obs, actions, strict=True):
            env.reset()
            self.restore(state)
            result = env.step(action if action.ndim else action.item())
            reached.append(np.array(result[0], float))
            terminated.append(bool(result[2]))
        found, obs, next_obs = (np.reshape(values, (len(obs), -1)).astype(float) for values in (reached, obs, next_obs))
        is_exact = isinstance(self.env.observation_space, spaces.Discrete)
        allowed = 0 if is_exact else _TOLERANCE * (found - obs).std(axis=0) + 1e-5 * (1 + np.abs(next_obs))
        return Outcomes((np.abs(found - next_obs) > allowed).any(axis=1), np.array(terminated))
