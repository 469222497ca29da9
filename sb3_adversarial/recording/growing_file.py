"""A file of demonstrations that gains an episode at a time, and is whole after each."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock
import gymnasium as gym
import numpy as np

from sb3_adversarial.core.archive import PathLike
from sb3_adversarial.core.files import real_path
from sb3_adversarial.core.observations import leaves, map_obs
from sb3_adversarial.core.vec_envs import as_vec_env
from sb3_adversarial.data.demonstrations import Demonstrations, episodes_of
from sb3_adversarial.data.episodes import Episodes
from sb3_adversarial.data.expert import ExpertData
from sb3_adversarial.data.loading.formats import native


def wrapper_attribute(env: gym.Env, name: str) -> Callable | None:
    """Gymnasium 0.29 has no ``has_wrapper_attr``."""
    try:
        return env.get_wrapper_attr(name)
    except AttributeError:
        return None


def _append(path: Path, episode: Demonstrations) -> Demonstrations:
    grown = Demonstrations.join([Demonstrations.load(path), episode]) if path.exists() else episode
    grown.save(path)
    return grown


class GrowingFile:
    """Each change reads the file afresh under a lock, so that several people can add to it at once.

    Whatever would keep an episode from being saved is raised at the start, before anyone has played it.
    """

    def __init__(self, path: PathLike, env: gym.Env, append: bool):
        self.path = real_path(path)
        #: Where discarded episodes go. Loading a folder passes it over.
        self.discarded_path = self.path.with_name(f"{self.path.name}.discarded")
        self.content: Demonstrations | None = None
        if self.path.exists():
            if not append:
                raise FileExistsError(f"{path} already exists. Add to it with --append, or choose another file.")
            self.content = _extendable(self.path, env)
            self.content.check(env)
        if self.discarded_path.exists():
            _extendable(self.discarded_path, env)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=self.path.parent).close()

    @property
    def n_episodes(self) -> int:
        return 0 if self.content is None else self.content.n_episodes

    def add(self, episode: Demonstrations) -> None:
        with self._locked():
            self.content = _append(self.path, episode)

    def discard(self, episode: Demonstrations, was_added: bool) -> None:
        with self._locked():
            _append(self.discarded_path, episode)
            if was_added:
                self._remove(episode)

    def _remove(self, episode: Demonstrations) -> None:
        """Others may have added episodes after it."""
        content = Demonstrations.load(self.path)
        kept = np.ones(content.n_episodes, bool)
        for index in reversed(range(content.n_episodes)):
            if _is_same(episodes_of(content.select(index)), episodes_of(episode)):
                kept[index] = False
                break
        self.content = content.select(kept) if kept.any() else None
        if self.content is None:
            self.path.unlink()
        else:
            self.content.save(self.path)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with filelock.FileLock(path := self.path.with_name(f".{self.path.name}.lock")):
            try:
                yield
            finally:
                with suppress(OSError):  # Windows cannot delete an open file; there, filelock does on release.
                    path.unlink()


def _is_same(one: Episodes, other: Episodes) -> bool:
    """By value, because joining may have changed the dtypes."""
    same_observations = leaves(map_obs(np.array_equal, one.observations, other.observations)).values()
    return np.array_equal(one.actions, other.actions) and all(same_observations)


def _extendable(path: Path, env: gym.Env) -> Demonstrations:
    advice = "Record into a new file: Demonstrations.load takes a list of files."
    if not native.matches(path):
        raise ValueError(f"{path} is not in this package's own format, so it cannot be added to. {advice}")
    content = Demonstrations.load(path)
    episodes = ExpertData(episodes_of(content), as_vec_env(env)).episodes
    obstacles = {
        "no actions": episodes.actions is None,
        "no episode ends": not episodes.marked,
        "contexts": episodes.contexts is not None,
        "action masks": episodes.action_masks is not None and wrapper_attribute(env, "action_masks") is None,
    }
    if found := [name for name, is_there in obstacles.items() if is_there]:
        raise ValueError(f"{path} has {' and '.join(found)}, unlike the episodes to be added. {advice}")
    return content
