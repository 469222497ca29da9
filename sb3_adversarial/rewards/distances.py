"""How alike two rewards are. A reward is any function of batches: ``reward(obs, action, next_obs) -> (n,)``."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sb3_adversarial.core import options
from sb3_adversarial.core.observations import Obs, take
from sb3_adversarial.core.transitions import Transitions
from sb3_adversarial.data.demonstrations import Demonstrations

Reward = Callable[[Any, Any, Any], np.ndarray]


def _transitions(data: Demonstrations | Transitions) -> Transitions:
    return data.transitions() if isinstance(data, Demonstrations) else data


def _evaluate(
    reward: Reward, obs: Obs | None, actions: np.ndarray | None, next_obs: Obs | None, count: int
) -> np.ndarray:
    values = np.asarray(reward(obs, actions, next_obs), np.float64)
    if values.size != count or not np.isfinite(values).all():
        raise ValueError(
            f"A reward must give one finite value for each of {count} rows, but gave shape {values.shape}."
        )
    return values.ravel()


def _pearson(first: np.ndarray, second: np.ndarray) -> float:
    if any(np.ptp(values) <= 1e-12 * max(np.abs(values).max(), 1) for values in (first, second)):
        raise ValueError("One reward is constant on these transitions, so the correlation is undefined.")
    return float(np.corrcoef(first, second)[0, 1])


def reward_correlation(first: Reward, second: Reward, transitions: Demonstrations | Transitions) -> float:
    """Pearson's correlation over the transitions. It ignores positive affine changes, but not shaping."""
    data = _transitions(transitions)
    return _pearson(
        *(_evaluate(reward, data.obs, data.actions, data.next_obs, len(data)) for reward in (first, second))
    )


def epic_distance(
    first: Reward,
    second: Reward,
    transitions: Demonstrations | Transitions,
    gamma: float,
    n_samples: int = 256,
    seed: int = 0,
) -> float:
    """EPIC (Gleave et al., 2021): 0 for rewards that differ by shaping and a positive affine change, 1 for opposites.

    ``sqrt((1 − ρ) / 2)``, where ρ correlates ``R(s, a, s′) + E[γ R(s′, A, S′) − R(s, A, S′)]`` of the two rewards.
    The definition's last term is a constant, which ρ ignores.

    :param n_samples: How many independent draws of A and S′ from the transitions estimate the expectation.
    """
    data, gamma = _transitions(transitions), options.number("gamma", gamma, 0, 1)
    if data.next_obs is None:
        raise ValueError("EPIC needs next observations, and these demonstrations do not say where episodes end.")
    count = len(data)
    draws = np.random.default_rng(seed).integers(count, size=(options.integer("n_samples", n_samples, 1), 2))

    def canonical(reward: Reward) -> np.ndarray:
        values = _evaluate(reward, data.obs, data.actions, data.next_obs, count)
        for action_row, state_row in draws:
            drawn = take(data.actions, np.full(count, action_row)), take(data.next_obs, np.full(count, state_row))
            from_next, from_here = (_evaluate(reward, obs, *drawn, count) for obs in (data.next_obs, data.obs))
            values = values + (gamma * from_next - from_here) / len(draws)
        return values

    return float(np.sqrt(max(1 - _pearson(canonical(first), canonical(second)), 0) / 2))
