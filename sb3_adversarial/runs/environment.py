"""The environment that a run or a command names."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack

from sb3_adversarial.core.observations import leaves, map_obs, map_space
from sb3_adversarial.core.spaces import reshaped_box
from sb3_adversarial.core.vec_envs import as_vec_env
from sb3_adversarial.data.demonstrations import Demonstrations, episodes_of
from sb3_adversarial.data.repairs import resized
from sb3_adversarial.presets.base import Kwargs
from sb3_adversarial.runs.contexts import RunContexts
from sb3_adversarial.runs.playback import Playback
from sb3_adversarial.runs.settings import NO_ENV
from sb3_adversarial.sb3.models import make_env, vectorize


@dataclass(frozen=True)
class Environment:
    """:param kwargs: For ``gymnasium.make``."""

    id: str
    kwargs: Kwargs
    contexts: RunContexts | None = None
    resize: list[int] | None = None
    frame_stack: int | None = None

    def changed(self, env_id: str | None, kwargs: Kwargs) -> "Environment":
        """With another id, the old arguments no longer apply."""
        kept = self.kwargs if env_id in (None, self.id) else {}
        return replace(self, id=env_id or self.id, kwargs=kept | kwargs)

    def wrap(self, env: gym.Env) -> gym.Env:
        """Resize its images and add the run's contexts, where the run does so."""
        return self._wrapper()(env)

    def make(self, n_envs: int = 1, seed: int | None = None, vec_env: str = "dummy") -> VecEnv:
        if self.id == NO_ENV:
            raise ValueError("A folder that clone made has no environment to play in. Give evaluate --env ID.")
        if self.contexts is None and self.resize is None:
            return _stacked(make_env(self.id, self.kwargs, n_envs, seed, vec_env), self.frame_stack)
        make_env(self.id, self.kwargs).close()  # For its error, if the arguments are wrong.
        # Locals, so that a worker process is not sent ``self`` and its encoder.
        wrap = self._wrapper()
        env_id = self.id
        kwargs = self.kwargs
        return _stacked(vectorize(lambda: wrap(gym.make(env_id, **kwargs)), n_envs, seed, vec_env), self.frame_stack)

    def _wrapper(self) -> Callable[[gym.Env], gym.Env]:
        size = self.resize
        add_contexts = (lambda env: env) if self.contexts is None else self.contexts.wrapper()
        return add_contexts if size is None else lambda env: add_contexts(_with_image_size(env, (size[0], size[1])))


def playback_env(demonstrations: Demonstrations, frame_stack: int | None) -> VecEnv:
    return _stacked(as_vec_env(Playback(episodes_of(demonstrations))), frame_stack)


def _stacked(env: VecEnv, n_frames: int | None) -> VecEnv:
    if n_frames is None:
        return env
    if not all(isinstance(part, spaces.Box) for part in leaves(env.observation_space).values()):
        raise ValueError(f"--frame-stack needs observations that are Boxes, not {env.observation_space}. Leave it out.")
    return VecFrameStack(env, n_frames)


def _with_image_size(env: gym.Env, size: tuple[int, int]) -> gym.Env:
    """Just as the loader resizes the demonstrations' images."""

    def resize(part: np.ndarray) -> np.ndarray:
        return resized(np.asarray(part)[None], size)[0]

    def resize_space(part: spaces.Space) -> spaces.Space:
        return reshaped_box(part, resize) if isinstance(part, spaces.Box) else part

    space = map_space(resize_space, env.observation_space)
    return gym.wrappers.TransformObservation(env, lambda obs: map_obs(resize, obs), space)
