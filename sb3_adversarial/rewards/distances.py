"""How alike two rewards are. A reward is any function of batches: ``reward(obs, action, next_obs) -> (n,)``."""

import hashlib
from collections.abc import Callable, Sequence

import numpy as np

from sb3_adversarial.core import options
from sb3_adversarial.core.observations import Obs, concatenate, leaves, spread_rows, take
from sb3_adversarial.core.transitions import Transitions
from sb3_adversarial.data.demonstrations import Demonstrations

Reward = Callable[..., np.ndarray]
_MOST_FEATURES = 256
_ROWS_PER_FEATURE = 10
_MOST_COLUMNS = 512
_POTENTIAL_DRAWS = 8
_FEWEST_ROWS = 50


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
    data = _transitions(transitions)
    gamma = options.number("gamma", gamma, 0, 1)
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


def starc_distance(
    first: Reward, second: Reward, transitions: Demonstrations | Transitions, gamma: float, seed: int = 0
) -> float:
    """STARC (Skalse et al., 2024): 0 for rewards that order policies alike, 1 for opposites.

    ``‖s(R₁) − s(R₂)‖ / 2``, where ``s(R) = c(R) / ‖c(R)‖``, or 0 if ``c(R)`` is 0. The norm is L2 over the transitions,
    and c is the minimal canonicalisation: what is left of ``E[R | s, a]`` once the potential shaping that fits it best
    has been taken away. Unlike EPIC, it is 0 for rewards that differ only on transitions that never happen.

    Where states recur, every potential is considered. Otherwise they are sums of random features of the state.
    """
    data = _transitions(transitions)
    gamma = options.number("gamma", gamma, 0, 1)
    if data.next_obs is None:
        raise ValueError("STARC needs next observations, and these demonstrations do not say where episodes end.")
    count = len(data)
    rewards = (first, second)
    here, there = np.split(_potentials(rewards, data, np.random.default_rng(seed)), 2)
    values = [_evaluate(reward, data.obs, data.actions, data.next_obs, count) for reward in rewards]
    columns = np.column_stack([*values, gamma * there - here])
    if data.actions is not None:
        pairs = _row_ids([*leaves(data.obs).values(), data.actions])
        sums = np.zeros((pairs.max() + 1, columns.shape[1]))
        np.add.at(sums, pairs, columns)
        columns = (sums / np.bincount(pairs)[:, None])[pairs]
    columns = _unit_columns(columns, 0)
    expected = columns[:, :2]
    shapings = columns[:, 2:]
    # A learned reward is float32, so a smaller remainder is rounding.
    standard = _unit_columns(expected - shapings @ np.linalg.lstsq(shapings, expected, rcond=1e-10)[0], 1e-6)
    return float(np.linalg.norm(standard[:, 0] - standard[:, 1]) / 2)


def _unit_columns(columns: np.ndarray, negligible: float) -> np.ndarray:
    norms = np.linalg.norm(columns, axis=0)
    return columns / np.where(norms > negligible, norms, np.inf)


def _row_ids(parts: list[np.ndarray]) -> np.ndarray:
    """Equal rows get the same number."""
    known: dict[bytes, int] = {}
    rows = (b"".join(np.asarray(part, float).tobytes() for part in row) for row in zip(*parts, strict=True))
    return np.array([known.setdefault(hashlib.sha256(row).digest(), len(known)) for row in rows])


def _potentials(rewards: Sequence[Reward], data: Transitions, rng: np.random.Generator) -> np.ndarray:
    """A column for each function of the state, and a row for each observation and then each next observation."""
    count = len(data)
    states = concatenate([data.obs, data.next_obs])
    ids = _row_ids(list(leaves(states).values()))
    if ids.max() < min(count / 2, 2 * _MOST_FEATURES):
        return np.eye(ids.max() + 1)[ids]
    if count < _FEWEST_ROWS:
        raise ValueError(
            f"Any reward looks like shaping on so few transitions. Give {_FEWEST_ROWS}, or better thousands."
        )
    flat = [part.reshape(2 * count, -1) for part in leaves(states).values()]
    narrow = [
        part[:, spread_rows(part.shape[1], _MOST_COLUMNS)] if part.shape[1] > _MOST_COLUMNS else part for part in flat
    ]
    inputs = np.hstack(narrow, dtype=float)
    inputs = _unit_columns(inputs - inputs.mean(axis=0), 0) * np.sqrt(len(inputs) / inputs.shape[1])
    size = min(count // _ROWS_PER_FEATURE, _MOST_FEATURES)
    features = np.tanh(inputs @ rng.normal(size=(inputs.shape[1], size)) + rng.normal(size=size))
    # If two rewards differ by the shaping of Φ, then these two columns differ by Φ, however rough it is.
    rows = [np.full(2 * count, row) for row in rng.integers(count, size=_POTENTIAL_DRAWS)]
    own = [
        sum(_evaluate(reward, states, take(data.actions, row), take(data.next_obs, row), 2 * count) for row in rows)
        for reward in rewards
    ]
    return np.column_stack([np.ones(2 * count), *own, features])
