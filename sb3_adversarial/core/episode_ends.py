"""Time-outs and final observations, which files and third-party VecEnvs often leave out or get wrong."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_adversarial.core.coordinates import Coordinates
from sb3_adversarial.core.observations import Obs, leaves, map_obs, n_rows, rows_equal, stack, take
from sb3_adversarial.core.vec_envs import layers_of

TRUNCATED = "TimeLimit.truncated"
TERMINAL = "terminal_observation"
OVERWRITTEN = (
    f"info[{TERMINAL!r}] is the first observation of the next episode: it was taken after the reset, or is an array "
    "that the reset overwrote. Make the environment hand over a copy, taken before the reset."
)
# How many ends must look alike before chance is ruled out.
_SAME_LENGTHS = 4
_SAME_OBSERVATIONS = 10
_SAMPLE = 64


def timed_out(lengths: np.ndarray, time_limit: int | None = None, shared_by: int = 2) -> np.ndarray:
    """Which episodes timed out, judged by their lengths alone.

    Those that reach ``time_limit`` did. If that is unknown, the longest did, provided that ``shared_by`` are as long.
    """
    if time_limit is not None:
        # Without actions, a final observation may have been counted as a step, so ">=" and not "==".
        return lengths >= time_limit
    is_longest = lengths == lengths.max(initial=0)
    return is_longest & (is_longest.sum() >= shared_by)


class TimeOuts:
    """Fills in the time-outs that a running VecEnv does not report.

    :param limits: The lengths at which episodes are known to time out.
    :param longest_known: A length that episodes are known to reach and terminate at, or to pass.
    """

    def __init__(self, n_envs: int, limits: set[int], longest_known: int = 0):
        self.steps = 0
        self._started_at = np.zeros(n_envs, int)
        self._limits = limits
        self._longest_known = longest_known
        self._is_reported = False
        self._has_timed_out = False
        self._has_inferred = False
        self._has_warned = False
        #: The lengths of the few longest episodes so far, in rising order.
        self._longest = np.zeros(0, int)

    def restart(self) -> None:
        """All environments have been reset."""
        self._started_at[:] = self.steps

    def label(self, index: int, info: dict[str, Any]) -> dict[str, Any]:
        """The ``info`` of an episode that has just ended, with an unreported time-out filled in."""
        length = self.steps - int(self._started_at[index])
        self._started_at[index] = self.steps
        self._longest = np.sort(np.append(self._longest, length))[-_SAME_LENGTHS:]
        self._is_reported |= TRUNCATED in info  # Some set the key only at a time-out.
        self._has_timed_out |= bool(info.get(TRUNCATED))
        if self._has_timed_out or length not in self._limits or self._longest[-1] > max(self._limits):
            return info
        if self._is_reported:
            if length == self._longest[-1] and self._shows_a_limit() and not self._has_warned:
                self._has_warned = True
                warnings.warn(
                    f"The environment terminates its episodes after {length} steps, just where they should time out. "
                    "If that is a time limit, have it return truncated, not terminated. If the task ends there, load "
                    "the demonstrations with ends='terminated'.",
                    stacklevel=2,
                )
            return info
        if not self._has_inferred:
            self._has_inferred = True
            warnings.warn(
                f"The VecEnv does not set info[{TRUNCATED!r}], so episodes of {length} steps, the time limit of the "
                "environment or of the demonstrations, are taken to have timed out. Set that key to decide yourself.",
                stacklevel=2,
            )
        return {**info, TRUNCATED: True}

    def require_no_hidden_limit(self) -> None:
        if self._is_reported or self._has_inferred or not self._shows_a_limit():
            return
        if self._longest[-1] > self._longest_known:
            raise ValueError(
                f"{_SAME_LENGTHS} episodes ended after exactly {self._longest[-1]} steps and none ran longer, but the "
                f"VecEnv never sets info[{TRUNCATED!r}], so time-outs would be learned as terminations. Set that key "
                "at each episode's end, in a VecEnvWrapper if need be: True at a time-out, False if the task ended."
            )

    def _shows_a_limit(self) -> bool:
        return bool(timed_out(self._longest, shared_by=_SAME_LENGTHS).any())


def never_repeats(observations: Obs) -> bool:
    """Whether these consecutive observations vary so freely that two equal ones cannot be chance."""
    count = min(n_rows(observations), _SAMPLE)
    rows = {b"".join(part[row].tobytes() for part in leaves(observations).values()) for row in range(count)}
    has_floats = any(part.dtype.kind == "f" for part in leaves(observations).values())
    return has_floats and count >= _SAMPLE // 4 and len(rows) > 0.9 * count


def _steps_as_sb3_does(layer: object) -> bool:
    return getattr(getattr(layer, "step_wait", None), "__module__", "").startswith("stable_baselines3.")


class FinalObservations:
    """Detects a VecEnv whose terminal observations are those after the reset. One that differs rules that out."""

    def __init__(self, env: VecEnv, coordinates: Coordinates):
        self._coordinates = coordinates
        layers = layers_of(env)
        self._in_process = layers[-1] if type(layers[-1]) is DummyVecEnv else None
        self._is_sb3s = all(map(_steps_as_sb3_does, layers))
        self.are_overwritten = False
        self.is_settled = False
        self._n_equal = 0
        self._held: tuple[Obs, Obs] | None = None

    def after_step(self) -> None:
        if self._held is not None:
            # An array that changes later is one that the environment updates in place, at a reset too.
            array, copy = self._held
            self._held = None
            if not rows_equal(stack([array]), copy).all():
                self.are_overwritten = self.is_settled = True

    def after_end(self, index: int, final: Obs, before: Obs, after: Obs, is_continuous: bool) -> None:
        """All as the VecEnv returned them; ``before`` and ``after`` are the batches on either side of the step.

        :param is_continuous: The result of ``never_repeats`` for this task.
        """
        batches = stack([final]), take(before, [index]), take(after, [index])
        final, before, after = map(self._coordinates.newest_frame, batches)
        final = map_obs(lambda like, part: part.astype(like.dtype).reshape(like.shape), after, final)
        if not rows_equal(final, after).all():
            self.is_settled = True
            return
        self._n_equal += not rows_equal(final, before).all()
        is_environments_own = self._is_sb3s
        if self._in_process is not None and (array := self._in_process.buf_infos[index].get(TERMINAL)) is not None:
            self._held = array, stack([array])
            firsts: dict = self._in_process.buf_obs
            is_environments_own |= all(
                np.allclose(part, firsts[key or None][index]) for key, part in leaves(array).items()
            )
        if self._n_equal >= (1 if is_continuous else _SAME_OBSERVATIONS) and not is_environments_own:
            self.are_overwritten = self.is_settled = True
        elif self._n_equal == _SAME_OBSERVATIONS:
            # SB3's own VecEnvs take it before the reset, so this may be a task whose reset() changes nothing.
            self.is_settled = True
            warnings.warn(f"{OVERWRITTEN} Ignore this if reset() is meant to leave the state as it is.", stacklevel=2)


def require_final_observation(info: Mapping[str, object], advice: str = "") -> None:
    if info.get(TERMINAL) is None:
        raise ValueError(
            f"The VecEnv ended an episode without info[{TERMINAL!r}], which is needed here as the step's next "
            f"observation. Make the VecEnv provide it. {advice}".strip()
        )
