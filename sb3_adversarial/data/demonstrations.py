"""Expert episodes: making, inspecting, reshaping and saving them."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from sb3_adversarial.core import options
from sb3_adversarial.core.archive import PathLike
from sb3_adversarial.core.observations import leaves, map_obs, take
from sb3_adversarial.core.transitions import Transitions
from sb3_adversarial.core.vec_envs import as_vec_env
from sb3_adversarial.data import continuity, minari_export, storage
from sb3_adversarial.data.episodes import NAMED_COLUMNS, Episodes, as_contexts, join_episodes
from sb3_adversarial.data.expert import ExpertData
from sb3_adversarial.data.loading import Loaded, read_source
from sb3_adversarial.data.loading.arrays import as_arrays
from sb3_adversarial.data.loading.cutting import cut
from sb3_adversarial.data.loading.formats import native
from sb3_adversarial.data.loading.hints import Hints
from sb3_adversarial.data.loading.log import Log
from sb3_adversarial.data.names import checked_names
from sb3_adversarial.data.replay import replay
from sb3_adversarial.data.terminations import infer_terminations

Arrays: TypeAlias = ArrayLike | Mapping[str, ArrayLike]
_MOST_NOTES = 12
_MOST_NAMES = 24


class Demonstrations:
    """Expert episodes, as the environment sees them. Make them with ``load``, ``from_arrays`` or ``record``.

    No method changes them in place.
    """

    def __init__(self, episodes: Episodes, source_format: str = "arrays"):
        if not isinstance(episodes, Episodes):
            raise TypeError("Use Demonstrations.load, Demonstrations.from_arrays or Demonstrations.record.")
        self._episodes = episodes
        self._format = source_format

    @classmethod
    def load(cls, source: "DemonstrationSource", **hints: object) -> "Demonstrations":
        """Read any supported format, recognised by its content.

        :param source: A file, a folder, a list of either, a mapping of arrays, a DataFrame, a list of steps or of
            episodes, a Minari dataset or its id, an SB3 replay buffer, or objects with ``.obs`` and ``.acts``.
        :param hints: What the source cannot say for itself; ``docs/demonstrations.md`` lists them.
        """
        if isinstance(source, Demonstrations) and not hints:
            return source
        return cls(*read_source(_unwrapped(source), Hints.from_keywords(hints)))

    @classmethod
    def from_arrays(
        cls,
        observations: Arrays,
        actions: ArrayLike | None = None,
        *,
        next_observations: Arrays | None = None,
        terminals: ArrayLike | None = None,
        timeouts: ArrayLike | None = None,
        episode_starts: ArrayLike | None = None,
        rewards: ArrayLike | None = None,
        action_masks: ArrayLike | None = None,
        contexts: ArrayLike | None = None,
    ) -> "Demonstrations":
        """From flat arrays with one row a step. Observations may be a dict of such arrays.

        :param terminals: True where a step ended the task.
        :param timeouts: True where a step ended its episode without ending the task.
        :param contexts: A label or vector a step, constant within each episode.
        """
        given = {
            "observations": observations,
            "actions": actions,
            "next_observations": next_observations,
            "rewards": rewards,
            "terminals": terminals,
            "timeouts": timeouts,
            "episode_starts": episode_starts,
            "action_masks": action_masks,
            "contexts": contexts,
        }
        log = Log.of({name: as_arrays(name, values) for name, values in given.items() if values is not None})
        episodes = infer_terminations(cut(log.with_boolean_flags()))
        # Selecting copies, so that the caller's arrays can be reused.
        episodes = episodes.select(slice(None))
        if leaked := episodes.coinciding_ends().sum():
            episodes = episodes.noting(
                f"In {leaked} episodes the last next observation equals the following episode's first. If the "
                "environment had already reset, use info['terminal_observation'] there."
            )
        return cls(episodes)

    @classmethod
    def record(
        cls,
        policy: object,
        env: gym.Env | str | VecEnv | gym.vector.VectorEnv,
        n_episodes: int,
        seed: int | None = None,
        *,
        deterministic: bool = True,
        progress_bar: bool = False,
        vecnormalize: VecNormalize | PathLike | None = None,
    ) -> "Demonstrations":
        """Run a policy for whole episodes.

        :param policy: An SB3 model, which brings its VecNormalize along, or a function of one observation.
        :param env: A Gymnasium environment, its id, or a vector environment.
        :param deterministic: Whether a model takes its most likely action, or samples one.
        :param vecnormalize: For a loaded model: the VecNormalize that it was trained under, or its file.
        """
        # Late, because recording/ is built on this package.
        from sb3_adversarial.recording.policy import record

        n_episodes = options.integer("n_episodes", n_episodes, 1)
        episodes = record(policy, env, n_episodes, seed, deterministic, progress_bar, vecnormalize)
        return cls(episodes, "recording")

    @classmethod
    def join(cls, parts: Iterable["Demonstrations"]) -> "Demonstrations":
        """The episodes of all ``parts``, in order."""
        return cls(join_episodes([part._episodes for part in parts]), "joined")

    def save(self, path: PathLike) -> None:
        """Write one versioned .npz file, at exactly ``path``."""
        native.write(path, self._episodes)

    def to_minari(self, dataset_id: str, env: VecEnv | gym.Env | str) -> Any:
        """Create a local Minari dataset for ``env``, an environment or its id, and return it."""
        return minari_export.write(self._episodes, dataset_id, env)

    @property
    def has_actions(self) -> bool:
        return self._episodes.actions is not None

    def __len__(self) -> int:
        """The number of rows in ``transitions()``."""
        return len(self._transition_rows())

    @property
    def n_episodes(self) -> int:
        return len(self._episodes.lengths)

    @property
    def episode_lengths(self) -> np.ndarray:
        return self._episodes.lengths.copy()

    @property
    def returns(self) -> np.ndarray | None:
        """The sum of each episode's rewards, or ``None`` if that is unknown."""
        episodes = self._episodes
        if episodes.rewards is None or not episodes.marked:
            return None
        return np.add.reduceat(episodes.rewards.astype(float), episodes.first_steps)

    @property
    def successes(self) -> np.ndarray | None:
        """Whether each episode achieved the task, or ``None`` if that was not recorded."""
        return map_obs(np.copy, self._episodes.successes)

    @property
    def contexts(self) -> np.ndarray | None:
        """The label or vector of each episode."""
        return map_obs(np.copy, self._episodes.contexts)

    def transitions(self) -> Transitions:
        """Each step whose next observation is known. With unmarked episode ends: all, with no ``next_obs``."""
        episodes = self._episodes
        rows = self._transition_rows()
        obs_rows = episodes.obs_rows()[rows]
        return Transitions(
            obs=storage.gather(episodes.observations, obs_rows),
            actions=take(episodes.actions, rows),
            next_obs=storage.gather(episodes.observations, obs_rows + 1) if episodes.marked else None,
            terminated=episodes.at_last_steps(episodes.terminated)[rows],
            rewards=take(episodes.rewards, rows),
            action_masks=take(episodes.action_masks, rows),
        )

    def select(self, episodes: int | slice | Sequence[int] | np.ndarray) -> "Demonstrations":
        """Some episodes, by index, slice, list of indices or boolean mask."""
        self._episodes.require_marked("Selecting episodes")
        chosen = np.arange(self.n_episodes)[episodes].reshape(-1)
        if len(chosen) == 0:
            raise ValueError(f"The selection holds none of the {self.n_episodes} episodes.")
        return self._with(self._episodes.select(chosen))

    def split(self, fraction: float, seed: int | None = 0) -> tuple["Demonstrations", "Demonstrations"]:
        """Deal whole episodes at random into a part of about ``fraction`` and the rest. Neither is empty."""
        self._episodes.require_marked("Splitting")
        if self.n_episodes < 2:
            raise ValueError("Splitting needs at least two episodes.")
        count = np.clip(round(options.number("fraction", fraction, 0, 1) * self.n_episodes), 1, self.n_episodes - 1)
        chosen = np.random.default_rng(seed).permutation(self.n_episodes) < count
        return self.select(chosen), self.select(~chosen)

    def subsample(self, n_transitions: int, seed: int | None = 0) -> "Demonstrations":
        """Train on only ``n_transitions`` random transitions. Episode lengths and returns stay as they are."""
        rows = self._transition_rows()
        count = options.integer("n_transitions", n_transitions, 1)
        if count > len(rows):
            raise ValueError(f"n_transitions={count} is more than the {len(rows)} that there are.")
        used = np.zeros(self._episodes.n_steps, bool)
        used[np.random.default_rng(seed).choice(rows, count, replace=False)] = True
        return self._with(replace(self._episodes, used=used))

    def filter_by_return(self, minimum: float = -np.inf, maximum: float = np.inf) -> "Demonstrations":
        """The episodes whose return is within the bounds, inclusive."""
        self._episodes.require_marked("Filtering by return")
        if (returns := self.returns) is None:
            raise ValueError("Filtering by return needs rewards, and these demonstrations have none.")
        if not (kept := (minimum <= returns) & (returns <= maximum)).any():
            raise ValueError(
                f"No return is in [{minimum}, {maximum}]: they span [{returns.min():g}, {returns.max():g}]."
            )
        return self.select(kept)

    def with_contexts(self, contexts: object) -> "Demonstrations":
        """Give each episode a label or a vector. A single label goes to all of them."""
        contexts = [contexts] * self.n_episodes if np.isscalar(contexts) else contexts
        return self._with(replace(self._episodes, contexts=as_contexts(contexts)))

    def with_names(
        self, observations: Sequence[str] | None = None, actions: Sequence[str] | None = None
    ) -> "Demonstrations":
        """Name each number of an observation, and of an action. A Dict's parts count in order, without its images."""
        changes: dict[str, Any] = {}
        for (role, attribute), names in zip(NAMED_COLUMNS.items(), (observations, actions), strict=True):
            if names is not None:
                changes[attribute] = checked_names(role, names, getattr(self._episodes, role))
        return self._with(replace(self._episodes, **changes))

    def check(self, env: VecEnv | gym.Env | str) -> list[str]:
        """Raise ``ValueError`` if they cannot be from ``env``; warn of, and return, whatever is suspicious."""
        expert = ExpertData(self._episodes, as_vec_env(env))
        expert.warn()
        return expert.warnings

    def summary(self) -> str:
        """The format, episodes, shapes and returns, and whatever was inferred in loading."""
        episodes = self._episodes
        lengths = self._episodes.lengths
        ends = (
            f"{self.n_episodes} ({episodes.terminated.sum()} terminated), of {lengths.min()} to {lengths.max()} steps"
            if episodes.marked
            else "not marked, so nothing that needs next observations will work"
        )
        lines = {"format": self._format, "episodes": ends, "transitions": str(len(self))}
        for name, attribute in NAMED_COLUMNS.items():
            for key, part in leaves(getattr(episodes, name)).items():
                lines[f"{name}[{key!r}]" if key else name] = (
                    "none" if part is None else f"{part.shape[1:]} {part.dtype}"
                )
            if names := getattr(episodes, attribute):
                lines[attribute.replace("_", " ")] = ", ".join(names[:_MOST_NAMES]) + ", …" * (len(names) > _MOST_NAMES)
        if (returns := self.returns) is not None:
            lines["returns"] = (
                f"{returns.mean():.1f} ± {returns.std():.1f}, from {returns.min():.1f} to {returns.max():.1f}"
            )
        if episodes.successes is not None:
            lines["successes"] = f"{episodes.successes.sum()} of {self.n_episodes}"
        if episodes.contexts is not None:
            lines["contexts"] = f"{len(np.unique(episodes.contexts, axis=0))} different"
        notes = list(episodes.notes[:_MOST_NOTES])
        if len(episodes.notes) > _MOST_NOTES:
            notes.append(f"… and {len(episodes.notes) - _MOST_NOTES} more.")
        if episodes.marked and (missing := (~episodes.has_final).sum()):
            notes.append(f"{missing} episodes have no final observation, so their last step is not a whole transition.")
        if not (suspicions := continuity.suspicions(episodes)) and continuity.looks_shuffled(episodes):
            notes.append("Consecutive observations are no more alike than any two. Check that the rows are in order.")
        labelled = [*lines.items(), *(("note", note) for note in notes), *(("suspicious", x) for x in suspicions)]
        return "\n".join(f"{label}: {text}" for label, text in labelled)

    __str__ = summary

    def __repr__(self) -> str:
        return f"<Demonstrations: {self.n_episodes} episodes, {len(self)} transitions>"

    def _with(self, episodes: Episodes) -> "Demonstrations":
        return type(self)(episodes, self._format)

    def _transition_rows(self) -> np.ndarray:
        episodes = self._episodes
        return np.flatnonzero(episodes.used_steps() & (episodes.has_next() | (not episodes.marked)))


def expert_data(demonstrations: Demonstrations, env: VecEnv, partial_space: spaces.Space | None = None) -> ExpertData:
    """The demonstrations checked against ``env``, in the form in which training reads them."""
    return ExpertData(demonstrations._episodes, env, partial_space)


def episodes_of(demonstrations: Demonstrations) -> Episodes:
    return demonstrations._episodes


def examine(demonstrations: Demonstrations, env: VecEnv, env_name: str) -> list[str]:
    """What ``env`` adds to the summary: the checks, and a replay of the actions. It is stepped and reset."""
    expert = expert_data(demonstrations, env)
    in_summary = continuity.suspicions(demonstrations._episodes)
    lines = [f"suspicious: {message}" for message in expert.warnings if message not in in_summary]
    lines = lines or [f"check: they fit {env_name}"]
    terminated = expert.episodes.terminated
    if (terminated != demonstrations._episodes.terminated).any():
        lines.append(f"ends: by the time limit of {env_name}, {terminated.sum()} of {len(terminated)} terminated")
    return [*lines, f"replay: {replay(expert.episodes, env, env_name)}"]


def fingerprint(demonstrations: Demonstrations) -> str:
    """Saved callbacks hold it, so it is part of their format."""
    episodes = demonstrations._episodes
    digest = hashlib.sha256()
    observations = [part for _, part in sorted(leaves(episodes.observations).items())]
    others = episodes.actions, episodes.lengths, episodes.terminated, episodes.used, episodes.contexts
    for array in (*observations, *others):
        for start in range(0, 0 if array is None else len(array), 1024):
            digest.update(array[start : start + 1024].tobytes())
    return digest.hexdigest()


#: What ``Demonstrations.load`` takes. DataFrames and Minari datasets are iterables.
DemonstrationSource: TypeAlias = Demonstrations | PathLike | Mapping[str, object] | Iterable[object] | ReplayBuffer


def _unwrapped(source: object) -> object:
    if isinstance(source, Demonstrations):
        return Loaded(source._episodes, source._format)
    # Only a list that holds some is copied: one of steps may be long.
    if isinstance(source, list | tuple) and any(isinstance(item, Demonstrations) for item in source):
        return [_unwrapped(item) for item in source]
    return source
