"""Verifies, as a run goes, that the steps which we rebuild are the ones that the environment took."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sb3_adversarial.core import episode_ends
from sb3_adversarial.core.coordinates import Coordinates
from sb3_adversarial.core.episode_ends import TERMINAL, TRUNCATED, FinalObservations, TimeOuts
from sb3_adversarial.core.errors import NotFiniteError
from sb3_adversarial.core.observations import Obs, as_batch, leaves, map_obs, take
from sb3_adversarial.core.vec_envs import time_limit
from sb3_adversarial.sb3.learners.replay import ReplayReader

# A wrong wrapper or buffer shows at once, so only the first steps of each learn() are compared.
_COMPARED_STEPS = 16
KEPT_STARTS = 16
_ADVICE = "Or use GAIL with inputs=['obs', 'action'], which does without it."


@dataclass(frozen=True)
class ExpertEnds:
    """What the demonstrations show about episodes: the arguments of ``TimeOuts``, and ``never_repeats``."""

    limits: set[int]
    longest_known: int
    is_continuous: bool


class StepAudit:
    """It also fills in time-outs that the VecEnv left out, in the ``infos`` that SB3 goes on to read.

    :param reader: The replay buffer, if the model has one.
    """

    def __init__(self, model: Any, coordinates: Coordinates, expert: ExpertEnds, reader: ReplayReader | None):
        self._model = model
        self._coordinates = coordinates
        self._reader = reader
        self._env = env = model.get_env()
        # An environment with Gymnasium's TimeLimit may terminate at that very step, as its expert does.
        limit = time_limit(env)
        limits = {limit} if limit and limit != expert.longest_known else expert.limits
        self._time_outs = TimeOuts(model.n_envs, limits, expert.longest_known)
        self._finals = FinalObservations(env, coordinates)
        self._is_continuous = expert.is_continuous
        self.needs_next_obs = False
        self.needs_time_out_obs = False
        self.needs_terminal_obs = False
        self.needs_terminations = False
        #: The raw observations with which the first few episodes began.
        self.starts: list[Obs] = []
        self._steps_to_compare = _COMPARED_STEPS
        self._has_needed_final = False
        self._raw_obs: Obs | None = None
        self._stored: tuple[int, dict[str, Obs]] | None = None

    def go_on_from(self, previous: "StepAudit") -> None:
        """A second ``learn()`` may begin in the middle of episodes."""
        if previous._env is self._env:
            self._time_outs = previous._time_outs
            if self._model.num_timesteps == 0:
                self._time_outs.restart()

    def check_step(self, step: dict[str, Any]) -> None:
        """``step`` is SB3's ``locals``."""
        self._time_outs.steps += 1
        if not self._finals.is_settled:
            self._finals.after_step()
            self._require_true_finals()
        if self._steps_to_compare:
            self._steps_to_compare -= 1
            self._compare_observations(step["new_obs"])
        if True in step["dones"].tolist():  # On a few values, several times quicker than any().
            for index in np.flatnonzero(step["dones"]).tolist():
                self._check_end(index, step)
        if self._reader is not None and self._steps_to_compare:
            self._compare_stored_step()
            self._remember_for_comparison(step)

    def is_usable(self, final: Obs | None) -> bool:
        """Whether an episode's last observation can be believed. Where it must be, ``check_step`` has raised."""
        return final is not None and not self._finals.are_overwritten and _is_finite(final)

    def _check_end(self, index: int, step: dict[str, Any]) -> None:
        info = step["infos"][index]
        if (labelled := self._time_outs.label(index, info)) is not info:
            step["infos"][index] = info = labelled
        if self.needs_terminations:
            self._time_outs.require_no_hidden_limit()
        if len(self.starts) < KEPT_STARTS:
            self.starts.append(take(self._coordinates.current(step["new_obs"]), [index]))
        timed_out = bool(info.get(TRUNCATED, False))
        final = info.get(TERMINAL)
        if self.needs_terminal_obs or (timed_out and self.needs_time_out_obs):
            self._has_needed_final = True
            episode_ends.require_final_observation(info, _ADVICE)
        if final is None:
            return
        is_read = self._reader is not None or timed_out or self.needs_time_out_obs
        if is_read and not _is_finite(final):
            raise NotFiniteError(
                "The last observation of an episode is not finite, and training stopped before the model saw it. "
                "Make the environment return finite values when it ends, for example with numpy.nan_to_num."
            )
        if self.needs_next_obs and not self._finals.is_settled:
            self._finals.after_end(index, final, self._model._last_obs, step["new_obs"], self._is_continuous)
        self._require_true_finals()

    def _require_true_finals(self) -> None:
        if self._has_needed_final and self._finals.are_overwritten:
            raise ValueError(f"{episode_ends.OVERWRITTEN} {_ADVICE}")

    def _compare_observations(self, seen: Obs) -> None:
        coordinates = self._coordinates
        if coordinates.normalizer is None:  # Then raw observations are read straight from what the policy sees.
            return
        rebuilt = coordinates.to_policy(coordinates.current(seen))
        if not _are_close(coordinates.newest_frame(rebuilt), coordinates.newest_frame(seen), 1e-5):
            raise ValueError(
                "The policy's observations are not those of VecNormalize, so raw ones cannot be recovered: a wrapper "
                "outside VecNormalize changes them, or another callback steps the training environment. Apply that "
                "wrapper before VecNormalize, and give the callback an environment of its own."
            )

    def _remember_for_comparison(self, step: dict[str, Any]) -> None:
        if self._raw_obs is not None:
            actions = as_batch(np.array(step["actions"]), self._model.action_space)
            self._stored = self._model.replay_buffer.pos, {"obs": self._raw_obs, "actions": actions}
        self._raw_obs = self._coordinates.current(step["new_obs"])

    def _compare_stored_step(self) -> None:
        buffer = self._model.replay_buffer
        n_envs = self._model.n_envs
        if self._reader is None or self._stored is None or buffer.pos != (self._stored[0] + 1) % buffer.buffer_size:
            return
        position, expected = self._stored
        stored = self._reader.at(np.full(n_envs, position), np.arange(n_envs), with_next_obs=False)
        for name, values in expected.items():
            if not _are_close(getattr(stored, name), values, 1e-3):  # A buffer may hold float16.
                raise ValueError(
                    f"The replay buffer's {name} are not those of the environment, so the discriminator would tell "
                    "the policy from the expert by that alone. Have the VecEnv return a new array at each step, and "
                    "use a buffer that stores steps as they come; transform them in a wrapper of the environment."
                )


def _is_finite(obs: Obs) -> bool:
    return all(np.isfinite(part).all() for part in leaves(obs).values())


def _are_close(found: Obs, expected: Obs, tolerance: float) -> bool:
    def is_close(first: np.ndarray, second: np.ndarray) -> bool:
        reach = np.abs(second[np.isfinite(second)].astype(float)).max(initial=1)
        return np.allclose(first, second, rtol=0, atol=tolerance * reach, equal_nan=True)

    return all(leaves(map_obs(is_close, found, expected)).values())
