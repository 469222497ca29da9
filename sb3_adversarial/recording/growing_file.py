"""A file of demonstrations that gains an episode at a time, and is whole after each."""

import tempfile

import gymnasium as gym

from sb3_adversarial.core.archive import PathLike
from sb3_adversarial.core.files import real_path
from sb3_adversarial.data.demonstrations import Demonstrations
from sb3_adversarial.data.loading.formats import native


class GrowingFile:
    """Whatever would keep an episode from being saved is raised at once, before anyone has played it."""

    def __init__(self, path: PathLike, env: gym.Env, append: bool):
        self.path = real_path(path)
        self.content: Demonstrations | None = None
        self._before: Demonstrations | None = None
        if self.path.exists():
            if not append:
                raise FileExistsError(f"{path} already exists. Add to it with --append, or choose another file.")
            self.content = self._extendable(env)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=self.path.parent).close()

    @property
    def n_episodes(self) -> int:
        return 0 if self.content is None else self.content.n_episodes

    def add(self, episode: Demonstrations) -> None:
        grown = episode if self.content is None else Demonstrations.join([self.content, episode])
        grown.save(self.path)
        self._before = self.content
        self.content = grown

    def undo(self) -> None:
        """Take back the last ``add``."""
        if self._before is None:
            self.path.unlink()
        else:
            self._before.save(self.path)
        self.content = self._before

    def _extendable(self, env: gym.Env) -> Demonstrations:
        advice = "Record into a new file: Demonstrations.load takes a list of files."
        if not native.matches(self.path):
            raise ValueError(f"{self.path} is not in this package's own format, so it cannot be added to. {advice}")
        content = Demonstrations.load(self.path)
        content.check(env)
        steps = content.transitions() if content.n_episodes == 1 else content.select(0).transitions()
        obstacles = {
            "no actions": not content.has_actions,
            "no episode ends": steps.next_obs is None,
            "contexts": content.contexts is not None,
            "action masks": steps.action_masks is not None and not env.has_wrapper_attr("action_masks"),
        }
        if found := [name for name, is_there in obstacles.items() if is_there]:
            raise ValueError(f"{self.path} has {' and '.join(found)}, unlike the episodes to be added. {advice}")
        return content
