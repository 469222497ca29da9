"""The environment that a run or a command names."""

from dataclasses import dataclass, replace

import gymnasium as gym
from stable_baselines3.common.vec_env import VecEnv

from sb3_adversarial.presets.base import Kwargs
from sb3_adversarial.runs.contexts import RunContexts
from sb3_adversarial.sb3.models import make_env, vectorize


@dataclass(frozen=True)
class Environment:
    """:param kwargs: For ``gymnasium.make``."""

    id: str
    kwargs: Kwargs
    contexts: RunContexts | None = None

    def changed(self, env_id: str | None, kwargs: Kwargs) -> "Environment":
        """With another id, the old arguments no longer apply."""
        kept = self.kwargs if env_id in (None, self.id) else {}
        return replace(self, id=env_id or self.id, kwargs=kept | kwargs)

    def wrap(self, env: gym.Env) -> gym.Env:
        """Add the run's contexts, if it has any."""
        return env if self.contexts is None else self.contexts.wrapper()(env)

    def make(self, n_envs: int = 1, seed: int | None = None, vec_env: str = "dummy") -> VecEnv:
        if self.contexts is None:
            return make_env(self.id, self.kwargs, n_envs, seed, vec_env)
        make_env(self.id, self.kwargs).close()  # For its error, if the arguments are wrong.
        # Locals, so that a worker process is not sent ``self`` and its encoder.
        wrap = self.contexts.wrapper()
        env_id = self.id
        kwargs = self.kwargs
        return vectorize(lambda: wrap(gym.make(env_id, **kwargs)), n_envs, seed, vec_env)
