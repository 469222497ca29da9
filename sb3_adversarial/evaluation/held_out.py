"""How well a clone predicts episodes that it has not seen, beside predictions that need no learning."""

from dataclasses import dataclass

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_adversarial.cloning.chunks import chunk_steps, find_positions, position_values
from sb3_adversarial.core.coordinates import Coordinates
from sb3_adversarial.core.observations import spread_rows
from sb3_adversarial.data.expert import ExpertData
from sb3_adversarial.sb3.chunked_policy import ChunkedPolicy

_MOST_ROWS = 2048
_ROWS_PER_PASS = 128


@dataclass(frozen=True)
class HeldOutErrors:
    """Mean absolute errors in the actions' units, or for discrete actions the share that is wrong.

    They cover the ``chunk_length`` actions that the clone commits to at once. Each baseline holds one action so long.

    :param episodes: The numbers of the held-out episodes.
    """

    episodes: list[int]
    chunk_length: int
    held_out_error: float
    baselines: dict[str, float]

    @property
    def baseline_error(self) -> float:
        return min(self.baselines.values())

    @property
    def beats_baselines(self) -> bool:
        return self.held_out_error < self.baseline_error

    def to_data(self) -> dict[str, object]:
        return vars(self) | {"baseline_error": self.baseline_error, "beats_baselines": self.beats_baselines}

    def verdict(self) -> str:
        best = min(self.baselines, key=self.baselines.__getitem__)
        figures = f"its error is {self.held_out_error:.3g}, and that of holding the {best} is {self.baseline_error:.3g}"
        if self.beats_baselines:
            return f"On {len(self.episodes)} held-out episodes, the clone beats every baseline: {figures}."
        return (
            f"On {len(self.episodes)} held-out episodes, the clone does not beat a trivial baseline: {figures}. It may "
            "not see what the expert saw, such as a camera (--hint observations=...), or may need more episodes."
        )

    def text(self) -> str:
        errors = {"clone": self.held_out_error, **self.baselines}
        return "\n".join([self.verdict(), *(f"  {name:<18}{error:.4g}" for name, error in errors.items())])


def chunk_length_of(model: BaseAlgorithm) -> int:
    return model.policy.chunk_length if isinstance(model.policy, ChunkedPolicy) else 1


@th.no_grad()
def predicted_chunks(model: BaseAlgorithm, expert: ExpertData, rows: np.ndarray) -> np.ndarray:
    """What it would play from each of ``rows`` on, as ``(n, chunk length, action size)``."""
    policy = model.policy
    coordinates = Coordinates(model.get_env())  # type: ignore[arg-type]
    chunks = []
    for part in np.split(rows, range(_ROWS_PER_PASS, len(rows), _ROWS_PER_PASS)):
        steps = expert.take(part)
        seen = coordinates.to_policy(steps.obs, steps.episode_steps)
        if isinstance(policy, ChunkedPolicy):
            chunks.append(
                policy.plan(policy.obs_to_tensor(seen)[0], th.tensor(part, device=model.device)).cpu().numpy()
            )
        else:
            chunks.append(model.predict(seen, deterministic=True)[0])
    return np.concatenate(chunks).reshape(len(rows), chunk_length_of(model), -1)


def held_out_errors(model: BaseAlgorithm, expert: ExpertData, episodes: list[int]) -> HeldOutErrors:
    """:param episodes: Those of ``expert`` that ``model`` was not fitted to."""
    is_held_out = np.isin(expert.episode_ids, episodes)
    rows, fitted = (_thinned(np.flatnonzero(flags)) for flags in (is_held_out, ~is_held_out))
    actions = expert.episodes.actions.reshape(expert.episodes.n_steps, -1)
    length = chunk_length_of(model)
    steps = chunk_steps(expert, rows, length)
    is_recorded = steps == rows[:, None] + np.arange(length)
    is_discrete = isinstance(model.action_space, spaces.Discrete)

    def error(chunks: np.ndarray) -> float:
        gaps = chunks != actions[steps] if is_discrete else np.abs(chunks - actions[steps])
        return float(gaps[is_recorded].mean())

    usual = np.bincount(actions[fitted, 0]).argmax() if is_discrete else actions[fitted].mean(axis=0)
    is_first = np.isin(rows, expert.episodes.first_steps)
    held = {
        "commonest action" if is_discrete else "mean action": np.broadcast_to(usual, actions[rows].shape),
        "last action": np.where(is_first[:, None], usual, actions[rows - 1]),
    }
    space = Coordinates(model.get_env()).observation_space  # type: ignore[arg-type]
    if not is_discrete and any(positions := find_positions(expert.take(fitted).obs, actions[fitted], space)):
        held["present position"] = position_values(expert.take(rows).obs, positions, held["last action"].T)
    baselines = {name: error(values[:, None]) for name, values in held.items()}
    return HeldOutErrors(episodes, length, error(predicted_chunks(model, expert, rows)), baselines)


def _thinned(rows: np.ndarray) -> np.ndarray:
    return rows if len(rows) <= _MOST_ROWS else rows[spread_rows(len(rows), _MOST_ROWS)]
