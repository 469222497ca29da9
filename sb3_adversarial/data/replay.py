"""Replays demonstrations in their environment: to film them, or to find what is wrong with them."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_adversarial.core.observations import Obs, leaves, take
from sb3_adversarial.data.episodes import Episodes
from sb3_adversarial.data.loading.hints import Hints
from sb3_adversarial.data.simulator import Simulator

_MOST_STEPS = 1000
#: Repairs are tried on consecutive steps, about this many.
_EXCERPT_STEPS = 2000
#: Files do not say which seed an episode began with, but its first observation tells whether a guess is right.
_USUAL_SEEDS = (*range(10), 42, 100, 123, 1000, 1234, 10_000)


def reenact(episodes: Episodes, env: gym.Env, n_steps: int) -> Iterator[None]:
    """Put ``env`` in each state of the first episode in turn, for as long as that is possible."""
    if not episodes.marked:
        return
    n_steps = min(n_steps, int(episodes.lengths[0]))
    obs = episodes.observations
    if simulator := Simulator.of(env, episodes):
        for step in range(n_steps):
            simulator.restore(np.asarray(obs)[step])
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


class _Trial:
    """A replay of up to ``most_steps`` random transitions, and the steps at which it contradicts the recording."""

    def __init__(self, simulator: Simulator, episodes: Episodes, most_steps: int):
        self.episodes = episodes
        transitions = np.flatnonzero(episodes.has_next() & episodes.used_steps())
        self.steps = np.sort(np.random.default_rng(0).permutation(transitions)[:most_steps])
        differs, terminated = simulator.replay(episodes, self.steps)
        self.mismatches = self.steps[differs]
        self.overruns = self.steps[terminated & ~differs & ~np.isin(self.steps, episodes.last_steps)]

    def episode_of(self, step: int) -> int:
        return int(np.searchsorted(self.episodes.first_steps, step, side="right")) - 1

    def place(self, step: int) -> str:
        episode = self.episode_of(step)
        return f"step {step - self.episodes.first_steps[episode]} of episode {episode}"


def _best_repair(simulator: Simulator, episodes: Episodes, first: int, env_name: str) -> tuple[dict, _Trial]:
    """The hints under which the fewest transitions mismatch from episode ``first`` on, and the replay under them."""
    offsets = episodes.first_steps - episodes.first_steps[first]
    excerpt = episodes.select((offsets >= 0) & (offsets < _EXCERPT_STEPS)).up_to(2 * _EXCERPT_STEPS)

    def trial(hints: dict[str, Any]) -> _Trial:
        given: dict[str, Any] = {name: simulator if value == env_name else value for name, value in hints.items()}
        return _Trial(simulator, Hints({}, **given).apply(excerpt), excerpt.n_steps)

    hints: dict[str, Any] = {}
    best = trial(hints)
    shifts: list[dict[str, Any]] = [{"action_shift": 1}, {"action_shift": -1}]
    cuts: list[dict[str, Any]] = [{"cut_at_resets": True}, {"cut_at_resets": env_name}]
    # Shifts come twice, because unmarked resets can hide what they gain.
    for change in shifts + cuts + shifts:
        with suppress(ValueError):  # The episodes may be too short to shift.
            tried = trial(hints | change) if len(best.mismatches) else best
            # Any repair leaves out some steps, and so hides a few mismatches by chance.
            if len(tried.mismatches) < len(best.mismatches) * (1 if change.keys() <= hints.keys() else 0.5):
                best = tried
                hints |= change
    if len(best.overruns):
        best = trial(hints := hints | {"terminal_when": env_name})
    return hints, best


def replay(episodes: Episodes, env: VecEnv, env_name: str) -> str:
    """A line on how many transitions the environment reproduces, and on the hints that would repair the rest.

    :param episodes: Already in the shapes of the environment's spaces.
    """
    joined = replace(episodes, marked=True)
    if episodes.actions is None or not joined.has_next().any():
        return "not possible without actions and next observations"
    inner = env.unwrapped
    if not isinstance(inner, DummyVecEnv) or (simulator := Simulator.of(inner.envs[0], episodes)) is None:
        return "not possible, because an observation does not determine this environment's next step"
    found = _Trial(simulator, joined, _MOST_STEPS if episodes.marked else _EXCERPT_STEPS)
    if not len(found.mismatches) and not len(found.overruns):
        advice = "" if episodes.marked else ". If the rows are one episode, pass single_episode=True"
        return f"all {len(found.steps)} transitions tried match the environment{advice}"
    first = found.episode_of(min([*found.mismatches, *found.overruns]))
    hints, best = _best_repair(simulator, joined, first, env_name)
    faults = []
    if len(found.mismatches):
        faults.append(
            f"{len(found.mismatches)} of {len(found.steps)} transitions tried do not match the environment, first at "
            f"{found.place(found.mismatches[0])}."
        )
    # Actions that are a row out of step can make the environment terminate a step early.
    if len(found.overruns) and (not hints or "terminal_when" in hints):
        faults.append(f"The environment terminates by {found.place(found.overruns[0])}, but the recording goes on.")
    if hints and not episodes.marked and "cut_at_resets" not in hints:
        hints["single_episode"] = True
    left = len(best.mismatches)
    if hints:
        named = " and ".join(f"{name}={value}" for name, value in hints.items())
        outcome = f"only {left} of {len(best.steps)} do not match" if left else f"all {len(best.steps)} tried match"
        faults.append(f"With the hint{'s' if len(hints) > 1 else ''} {named}, {outcome}.")
    if left or not hints:
        faults.append("Check where episodes end, the order of the columns, and the environment's version.")
    return " ".join(faults)
