"""Demonstrations played by a person, from a keyboard or a gamepad."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_adversarial.core import options
from sb3_adversarial.core.archive import PathLike
from sb3_adversarial.core.observations import Obs, leaves, map_obs, stack
from sb3_adversarial.core.spaces import is_channels_last, is_image, require_supported
from sb3_adversarial.data.demonstrations import Demonstrations
from sb3_adversarial.data.episodes import one_episode
from sb3_adversarial.recording.controls import COMMANDS, NO_KEY, Controls, default_keys
from sb3_adversarial.recording.growing_file import GrowingFile, wrapper_attribute
from sb3_adversarial.recording.window import CLOSED, Window

_WAITING_FPS = 30
_DEFAULT_FPS = 30
_SPEED_STEP = 2**0.5
_SLOWEST = 1 / 64


def record_human(
    env: gym.Env | str,
    path: PathLike,
    n_episodes: int | None = None,
    seed: int | None = None,
    *,
    keys: Mapping[str, object] | None = None,
    speed: float = 1.0,
    append: bool = False,
) -> Demonstrations | None:
    """Play in a window, and save after each episode. Returns all that the file holds; ``None`` if there is none.

    :param env: An id, or an environment made with ``render_mode="rgb_array"``.
    :param n_episodes: How many to keep. By default it goes on until the window is closed.
    :param keys: An action or a command for each key, as in ``{"left": 1, "left+up": 4, "none": 0, "x": "discard"}``.
    :param speed: 0.5 is half speed. At 0, the environment waits for a key at every step.
    :param append: Add to ``path`` if it exists.
    """
    wanted = np.inf if n_episodes is None else options.integer("n_episodes", n_episodes, 1)
    speed = options.number("speed", speed, 0)
    with ExitStack() as cleanup:
        env = cleanup.enter_context(make_watchable(env, {})) if isinstance(env, str) else env
        if not isinstance(env, gym.Env):
            raise ValueError(f"env must be one Gymnasium environment or its id, not {env!r}.")
        require_supported(env.observation_space, env.action_space)
        screen = _Screen(env)
        file = GrowingFile(path, env, append)
        cleanup.callback((window := Window()).close)
        controls = Controls(env.action_space, _with_defaults(keys or {}, env), window.known_name)
        print(controls, flush=True)
        _Sitting(env, screen, window, controls, file, speed).play(wanted, seed)
    return file.content


def make_watchable(env_id: str, kwargs: Mapping[str, Any]) -> gym.Env:
    """With ``render_mode="rgb_array"``, if the environment has that."""
    try:
        env = gym.make(env_id, **kwargs)
        if env.render_mode is not None or "rgb_array" not in env.metadata.get("render_modes", ()):
            return env
        env.close()
        return gym.make(env_id, **{**kwargs, "render_mode": "rgb_array"})
    except TypeError as error:
        raise ValueError(f"{env_id} does not take these arguments: {error}") from error


def _with_defaults(keys: Mapping[str, object], env: gym.Env) -> dict[str, object]:
    """Giving any key an action removes the default keys of all actions."""
    if any(key != NO_KEY and not (isinstance(x, str) and x in COMMANDS) for key, x in keys.items()):
        return dict(keys)
    own_keys = wrapper_attribute(env, "get_keys_to_action") or dict
    return default_keys(env.action_space, own_keys()) | dict(keys)


class _Screen:
    """What the person sees: the environment's rendering, or else an image that it observes."""

    def __init__(self, env: gym.Env):
        self._env = env
        self._images = {key: part for key, part in leaves(env.observation_space).items() if is_image(part)}
        if env.render_mode != "rgb_array" and (env.render_mode is not None or not self._images):
            raise ValueError(
                f"There is nothing to show: the environment's render_mode is {env.render_mode!r}. It must list "
                "'rgb_array' in metadata['render_modes'], and be made with render_mode='rgb_array'."
            )

    def frame(self, obs: Obs) -> np.ndarray:
        if self._env.render_mode == "rgb_array":
            return np.asarray(self._env.render())
        key, space = next(iter(self._images.items()))
        image = leaves(obs)[key] if is_channels_last(space) else np.moveaxis(leaves(obs)[key], 0, -1)
        return image if image.shape[-1] == 3 else image[..., -1:].repeat(3, -1)


class _Attempt:
    """The episode that is being played."""

    def __init__(self, env: gym.Env, seed: int | None):
        self._env = env
        self._get_masks = wrapper_attribute(env, "action_masks")
        self.observations = [self._kept(env.reset(seed=seed)[0])]
        self.terminated = False
        self.is_over = False
        self._success = None
        self.rewards: list[float] = []
        self._actions: list[np.ndarray] = []
        self._masks: list[np.ndarray] = []

    def step(self, action: np.ndarray) -> None:
        if self._get_masks:
            self._masks.append(np.array(self._get_masks()))
        obs, reward, self.terminated, truncated, info = self._env.step(action.copy() if action.ndim else action.item())
        self.observations.append(self._kept(obs))
        self._actions.append(action)
        self.rewards.append(float(reward))
        self.is_over = self.terminated or truncated
        self._success = info.get("is_success")

    def demonstration(self) -> Demonstrations:
        columns = {"actions": stack(self._actions), "rewards": np.array(self.rewards, np.float32)}
        columns |= {"action_masks": stack(self._masks)} if self._masks else {}
        episode = one_episode(stack(self.observations), bool(self.terminated), **columns)
        successes = None if self._success is None else np.array([np.all(self._success)])
        return Demonstrations(replace(episode, successes=successes).checked(), "recording")

    def _kept(self, obs: Obs) -> Obs:
        """A copy, because an environment may update one array in place."""
        return map_obs(lambda space, part: np.array(part, space.dtype), self._env.observation_space, obs)


@dataclass
class _Sitting:
    """:param _just_saved: The episode that can still be taken back."""

    _env: gym.Env
    _screen: _Screen
    _window: Window
    _controls: Controls
    _file: GrowingFile
    _speed: float
    _n_kept: int = 0
    _just_saved: Demonstrations | None = None
    _news: str = ""

    def play(self, n_episodes: float, seed: int | None) -> None:
        while self._n_kept < n_episodes:
            attempt = _Attempt(self._env, seed)
            seed = None
            if (ending := self._play_out(attempt)) == "quit":
                if attempt.rewards:
                    self._tell("The unfinished episode was not saved.")
                return
            episode = attempt.demonstration()
            if ending == "discard":
                self._discard(episode, was_added=False)
                continue
            self._file.add(episode)
            self._just_saved = episode
            self._n_kept += 1
            rewards = attempt.rewards
            self._tell(f"Saved episode {self._file.n_episodes}: {len(rewards)} steps, return {sum(rewards):.1f}.")

    def _discard(self, episode: Demonstrations, was_added: bool) -> None:
        self._file.discard(episode, was_added)
        self._just_saved = None
        self._tell(f"Moved the {'last saved ' if was_added else ''}episode to {self._file.discarded_path.name}.")

    def _play_out(self, attempt: _Attempt) -> str:
        """Returns the command that ended it, which is "finish" if the environment did."""
        is_running = False
        fps = self._env.metadata.get("render_fps") or _DEFAULT_FPS
        frame = self._screen.frame(attempt.observations[-1])
        while not attempt.is_over:
            pace = fps * self._speed if is_running and self._speed else _WAITING_FPS
            self._window.show(frame, self._status(attempt, is_running), pace)
            pressed, held = self._window.read()
            for command in ("quit" if name == CLOSED else self._controls.commands.get(name) for name in pressed):
                if command == "start":
                    is_running = not is_running
                elif command in ("slower", "faster") and self._speed:
                    self._speed = max(self._speed * _SPEED_STEP ** (1 if command == "faster" else -1), _SLOWEST)
                elif command == "discard" and self._just_saved is not None and not attempt.rewards:
                    # An episode that goes wrong often ends before the key can be pressed.
                    self._n_kept -= 1
                    self._discard(self._just_saved, was_added=True)
                elif command == "quit" or (command in ("discard", "finish") and attempt.rewards):
                    return command
            if is_running and (self._speed or any(map(self._controls.is_action_key, pressed))):
                attempt.step(self._controls.action(held))
                frame = self._screen.frame(attempt.observations[-1])
        return "finish"

    def _status(self, attempt: _Attempt, is_running: bool) -> str:
        if is_running:
            progress = f"step {len(attempt.rewards)}, return {sum(attempt.rewards):.1f}, speed {self._speed:.2g}"
            return f"Episode {self._file.n_episodes + 1}: {progress}"
        keys = {command: name.title() for name, command in reversed(self._controls.commands.items())}
        news = "Paused." if attempt.rewards else self._news
        return f"{news} {keys['start']} plays, {keys['discard']} discards.".strip()

    def _tell(self, news: str) -> None:
        self._news = news
        print(news, flush=True)
