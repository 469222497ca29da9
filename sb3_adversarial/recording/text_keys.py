"""Parts of a Dict observation that are no arrays, such as MiniGrid's mission. They are shown but not recorded."""

from collections.abc import Mapping

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_adversarial.core.observations import Nested, Obs, leaves, map_obs, take


class TextKeys:
    def __init__(self, space: spaces.Space):
        parts = leaves(space)
        plain = {key: part for key, part in parts.items() if not isinstance(part, spaces.Dict | spaces.Tuple)}
        keys = [key for key, part in plain.items() if part.shape is None]
        self.keys = keys if len(keys) < len(parts) else []
        #: The space of what is recorded.
        self.space = spaces.Dict(list(self.without(parts).items())) if self.keys else space
        self._latest: Mapping[str, Nested] = {}

    def without(self, obs: Nested) -> Nested:
        return {key: part for key, part in obs.items() if key not in self.keys} if self.keys else obs

    def set_aside(self, obs: Nested) -> Obs:
        """A batch without the text, which is remembered for ``restored``."""
        self._latest = {key: obs[key] for key in self.keys}
        return self.without(obs)

    def restored(self, obs: Obs, index: int) -> Nested:
        """One environment's row of the latest batch, whole."""
        row = take(obs, index)
        return leaves(row) | {key: part[index] for key, part in self._latest.items()} if self.keys else row


class ArraysOnly(gym.ObservationWrapper):
    """Sets the text aside, and copies the arrays, which an environment may overwrite when it resets."""

    def __init__(self, env: gym.Env):
        super().__init__(env)
        self.text_keys = TextKeys(env.observation_space)
        self.observation_space = self.text_keys.space

    def observation(self, observation: Nested) -> Obs:
        self.text_keys.set_aside({key: [observation[key]] for key in self.text_keys.keys})
        return map_obs(np.array, self.text_keys.without(observation))
