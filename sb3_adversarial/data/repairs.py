"""Corrections of how whole episodes were recorded: what the hints of the same names do, and the replay tries."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

import gymnasium as gym
import numpy as np
import torch as th

from sb3_adversarial.core.observations import Obs, leaves, map_obs, take
from sb3_adversarial.data import continuity, storage
from sb3_adversarial.data.episodes import Episodes
from sb3_adversarial.data.simulator import Simulator

#: An environment or its id. The replay passes the simulator that it has made of one.
Environment: TypeAlias = gym.Env | str | Simulator


def cut_after(episodes: Episodes, last_steps: np.ndarray) -> Episodes:
    """More episodes, where each of ``last_steps`` ends one, in a way that is still to be inferred."""
    ends = np.union1d(last_steps, episodes.last_steps)
    origins = np.searchsorted(episodes.last_steps, ends)
    is_old = np.isin(ends, episodes.last_steps) & episodes.marked
    return replace(
        episodes,
        lengths=np.diff(ends, prepend=-1),
        has_final=episodes.has_final[origins] & is_old,
        terminated=episodes.terminated[origins] & is_old,
        inferred=episodes.inferred[origins] | ~is_old,
        contexts=take(episodes.contexts, origins),
        successes=take(episodes.successes, origins),
        marked=True,
        settled=False,
    )


def _simulator(hint: str, env: Environment, episodes: Episodes) -> Simulator:
    if isinstance(env, Simulator):
        return env
    simulator = Simulator.of(gym.make(env) if isinstance(env, str) else env, episodes)
    if simulator is None or episodes.actions is None:
        raise ValueError(
            f"{hint}={env} needs actions, and an environment with these observations, whose next step they determine."
        )
    return simulator


def cut_at_resets(episodes: Episodes, env: Environment | bool, action_shift: int = 0) -> Episodes:
    """Cut where the observation jumps back to a start. With an environment, the steps that it cannot take tell."""
    steps = np.flatnonzero(replace(episodes, marked=True).has_next())
    rows = episodes.obs_rows()[steps]
    if isinstance(env, bool):
        is_reset = np.isin(rows, continuity.Sample(episodes, is_whole=True).resets())
    else:
        simulator = _simulator("cut_at_resets", env, episodes)
        is_reset = simulator.replay(episodes, steps, action_shift).differs
        is_reset &= simulator.could_start(np.asarray(episodes.observations)[rows + 1])
    if not is_reset.any() and not episodes.marked:
        raise ValueError(
            "cut_at_resets found no reset. Give it the environment's id in place of True, or pass single_episode=True."
        )
    return cut_after(episodes, steps[is_reset]).noting(f"The episodes were cut at {is_reset.sum()} resets.")


def shift_actions(episodes: Episodes, shift: int) -> Episodes:
    """The action taken at the observation in row t stands in row t + shift, and so does its reward."""
    episodes.require_marked("action_shift")
    obs_lengths = episodes.obs_lengths - max(-shift, 0)
    lengths = np.minimum(episodes.lengths - max(shift, 0), obs_lengths)
    if episodes.actions is None or not (kept := lengths > 0).any():
        raise ValueError(f"action_shift={shift} needs actions, and episodes of more than {abs(shift)} steps.")
    if episodes.used is not None:  # A gap lies between two observations, so its mark must not move with the actions.
        episodes = replace(episodes, used=np.roll(episodes.used, shift))
    shifted = episodes.excerpt(kept, lengths[kept], (obs_lengths > lengths)[kept], shift)
    return shifted if kept.all() else shifted.noting(f"{(~kept).sum()} episodes were too short to shift.")


def with_ends(episodes: Episodes, ends: object) -> Episodes:
    episodes.require_marked("Saying how episodes end")
    count = len(episodes.lengths)
    terminated = np.full(count, ends == "terminated") if isinstance(ends, str) else np.asarray(ends)
    if terminated.shape != (count,) or terminated.dtype != bool:
        raise ValueError(
            f"ends must be 'terminated', 'timeout', or one bool (terminated?) for each of {count} episodes."
        )
    return replace(episodes, terminated=terminated, inferred=np.zeros(count, bool))


def cut_at_terminations(episodes: Episodes, terminal_when: Callable[[Obs], np.ndarray] | Environment) -> Episodes:
    """End each episode at its first terminal state."""
    n_rows = episodes.obs_lengths.sum()
    if isinstance(terminal_when, Environment):
        steps = np.arange(episodes.n_steps)
        terminates = _simulator("terminal_when", terminal_when, episodes).replay(episodes, steps).terminated
    else:
        is_terminal = np.array(terminal_when(episodes.observations)) if callable(terminal_when) else None
        if is_terminal is None or is_terminal.shape != (n_rows,) or is_terminal.dtype != bool:
            raise ValueError(
                "terminal_when must be an environment, its id, or a function from a batch of observations to one bool "
                "for each."
            )
        terminates = is_terminal[np.minimum(episodes.obs_rows() + 1, n_rows - 1)] & episodes.has_next()
    hits = np.append(np.flatnonzero(terminates), episodes.n_steps)
    steps_to_hit = hits[np.searchsorted(hits, episodes.first_steps)] - episodes.first_steps + 1
    return replace(episodes.up_to(steps_to_hit), terminated=episodes.terminated | (steps_to_hit <= episodes.lengths))


def _are_frames(values: np.ndarray) -> bool:
    return values.ndim == 4 or (values.ndim == 3 and values.dtype == np.uint8)


def resized(frames: np.ndarray, size: tuple[int, int] | None) -> np.ndarray:
    """Each new pixel is the mean of the area that it covers. Values that are no images come back as they are."""
    if size is None or not _are_frames(frames) or frames.shape[1:3] == size:
        return frames
    if frames.ndim == 3:
        return resized(frames[..., None], size)[..., 0]
    channels = 1 if frames.shape[1] < frames.shape[3] else 3

    def resized_piece(piece: slice) -> np.ndarray:
        pixels = th.from_numpy(frames[piece].astype(np.float32)).movedim(channels, 1)
        result = th.nn.functional.interpolate(pixels, size, mode="area").movedim(1, channels).numpy()
        return (result if frames.dtype.kind == "f" else result.round()).astype(frames.dtype)

    return storage.collect(map(resized_piece, storage.pieces(frames, len(frames))))


def with_image_size(episodes: Episodes, size: tuple[int, int]) -> Episodes:
    if not any(map(_are_frames, leaves(episodes.observations).values())):
        raise ValueError("resize needs images, and the observations have none. Name a camera with observations=...")
    return replace(episodes, observations=map_obs(lambda part: resized(part, size), episodes.observations))


def successful(episodes: Episodes) -> Episodes:
    if episodes.successes is None:
        raise ValueError("successful_only needs to know which episodes succeeded. Name that column with successes=...")
    if not episodes.successes.any():
        raise ValueError("successful_only would leave nothing: no episode is recorded as a success.")
    return episodes.select(episodes.successes).noting(f"{(~episodes.successes).sum()} failed episodes were left out.")
