"""One policy for several behaviours: each episode has a context, which the observation carries."""

from collections.abc import Sequence
from typing import SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_adversarial.contexts.belief import Belief
from sb3_adversarial.contexts.labels import ContextCode
from sb3_adversarial.core.observations import Obs, leaves, map_obs, stack, take
from sb3_adversarial.core.transitions import Transitions
from sb3_adversarial.data.episodes import as_contexts


class ContextWrapper(gym.Wrapper):
    """Draws a context at each reset, holds it for the episode, and adds it to the observation.

    A float vector gets it appended. Any other observation becomes a Dict with the key "context". To ask for one
    behaviour, call ``reset(options={"context": ...})``, or ``set_context`` for all later episodes.

    :param contexts: The labels or vectors to draw from, usually ``demonstrations.contexts``.
    """

    def __init__(self, env: gym.Env, contexts: Sequence[object] | np.ndarray):
        super().__init__(env)
        contexts = as_contexts(contexts)
        space = env.observation_space
        if "context" in leaves(space):
            raise ValueError("The observation already has a key 'context'. Rename it, or wrap only once.")
        flat = isinstance(space, spaces.Box) and len(space.shape) == 1 and np.dtype(space.dtype).kind == "f"
        #: Read by the callback, through any VecEnv, to give the demonstrations their contexts.
        self.context_code = code = ContextCode(contexts, flat)
        self._vectors = code(contexts)
        self._fixed: np.ndarray | Belief | None = None
        self._episodes: list[tuple[Transitions, np.ndarray]] | None = None
        self._observations: list[Obs] = []
        self._actions: list[np.ndarray] = []
        self._rng = np.random.default_rng()
        low, high = (np.full(code.size, bound, np.float32) for bound in ((0, 1) if code.labels else (-np.inf, np.inf)))
        if isinstance(space, spaces.Box) and flat:
            bounds = (np.append(space.low, low).astype(space.dtype), np.append(space.high, high).astype(space.dtype))
            self.observation_space = spaces.Box(*bounds, dtype=space.dtype)
        else:
            parts = dict(space.items()) if isinstance(space, spaces.Dict) else {"observation": space}
            self.observation_space = spaces.Dict({**parts, "context": spaces.Box(low, high)})

    def set_context(self, context: object) -> None:
        """Use ``context`` from the next reset on. ``None`` goes back to drawing.

        A belief, from ``encoder.belief``, is drawn from at once and at each reset.
        """
        vector = context.mean if isinstance(context, Belief) else context
        self.context_code.in_use = self._vectors if context is None else self.context_code([vector])
        self._fixed = None if context is None else self.context_code.in_use[0]
        if isinstance(context, Belief):
            self._fixed = context
            self._context = context.sample(self._rng)
            self._observations = []

    def take_episodes(self, keep_recording: bool = True) -> list[tuple[Transitions, np.ndarray]]:
        """For ``TrainEncoderCallback``: the episodes that have ended since the last call, each with its context."""
        episodes = self._episodes or []
        self._episodes = [] if keep_recording else None
        return episodes

    def reset(
        self, *, seed: int | None = None, options: dict[str, object] | None = None
    ) -> tuple[Obs, dict[str, object]]:
        if seed is not None:
            # Not the environment's own stream, or the context would be tied to the start state.
            self._rng = np.random.default_rng([seed, 1])
        options = dict(options or {})
        if "context" in options:
            self._context = self.context_code([options.pop("context")])[0]
        elif isinstance(self._fixed, Belief):
            self._context = self._fixed.sample(self._rng)
        else:
            self._context = self._rng.choice(self._vectors) if self._fixed is None else self._fixed
        obs, info = self.env.reset(seed=seed, options=options or None)
        self._observations = [] if self._episodes is None else [map_obs(np.array, obs)]
        self._actions = []
        return self._observe(obs), info

    def step(self, action: np.ndarray) -> tuple[Obs, SupportsFloat, bool, bool, dict[str, object]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        if self._observations:
            self._record(action, obs, terminated, truncated)
        return self._observe(obs), reward, terminated, truncated, info

    def _record(self, action: np.ndarray, obs: Obs, terminated: bool, truncated: bool) -> None:
        self._observations.append(map_obs(np.array, obs))
        self._actions.append(np.array(action))
        if (terminated or truncated) and self._episodes is not None:
            seen = stack(self._observations)
            ends = np.append(np.zeros(len(self._actions) - 1, bool), terminated)
            steps = Transitions(take(seen, slice(-1)), np.array(self._actions), take(seen, slice(1, None)), ends)
            self._episodes.append((steps, self._context))

    def _observe(self, obs: Obs) -> Obs:
        if self.context_code.flat and not isinstance(obs, dict):
            return np.concatenate([np.ravel(obs), self._context]).astype(self.observation_space.dtype)
        return take(self.context_code.join(stack([obs]), self._context[None].copy()), 0)
