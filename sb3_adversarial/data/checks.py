"""Demonstrations against an environment: errors for what is certainly wrong, messages for what is suspicious."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np
from gymnasium import spaces

from sb3_adversarial.core.observations import Obs, leaves, map_obs, row_shapes, space_shapes
from sb3_adversarial.core.spaces import is_image, value_range
from sb3_adversarial.data import storage
from sb3_adversarial.data.episodes import Episodes
from sb3_adversarial.data.names import fitting
from sb3_adversarial.data.normalized import ENOUGH_ROWS, columns_outside, looks_normalized

_ONE_HOT = "The demonstrations' {} look one-hot, and were read as the position of the 1."


def _reshaped(values: np.ndarray, space: spaces.Space) -> np.ndarray | None:
    """A view of ``values`` with the shape of ``space``, if they differ only in channel order or in axes of length 1."""
    candidates = [values]
    shape = space.shape or ()
    if is_image(space) and values.ndim == 4:
        candidates += [np.moveaxis(values, 1, -1), np.moveaxis(values, -1, 1)]
    for candidate in candidates:
        if [size for size in candidate.shape[1:] if size != 1] == [size for size in shape if size != 1]:
            return candidate.reshape(len(candidate), *shape)
    return None


def fits(observations: Obs, space: spaces.Space) -> bool:
    parts = leaves(observations)
    subspaces = leaves(space)
    return parts.keys() == subspaces.keys() and all(_reshaped(parts[key], subspaces[key]) is not None for key in parts)


def _as_pixels(name: str, values: np.ndarray) -> np.ndarray:
    if values.min() < 0 or values.max() > 255 or (values.dtype.kind == "f" and (values % 1).any()):
        raise ValueError(f"The demonstrations' {name} are not whole numbers from 0 to 255. Give raw uint8 images.")
    return values.astype(np.uint8)


def _require_valid_values(name: str, values: np.ndarray, space: spaces.Space) -> np.ndarray:
    if isinstance(space, spaces.Box):
        needs_casting = is_image(space) and values.dtype != np.uint8
        return storage.converted(values, partial(_as_pixels, name)) if needs_casting else values
    low, high = value_range(space)
    wrong = (values < low) | (values > high) | (values != np.rint(values))
    if wrong.any():
        row = np.argwhere(wrong)[0][0]
        raise ValueError(
            f"The demonstrations' {name} hold {values[row]} in row {row}, which is not in {space}. Check that they "
            f"come from this environment, and count from {np.min(low)}."
        )
    return values.astype(np.int64, copy=False)


def _is_one_hot(rows: np.ndarray) -> bool:
    return rows.ndim == 2 and rows.shape[1] > 1 and bool(np.isin(rows, (0, 1)).all() and (rows.sum(axis=1) == 1).all())


def _from_one_hot(values: np.ndarray, space: spaces.Space) -> np.ndarray:
    """Discrete values from their one-hot codes, as ``gymnasium.spaces.flatten`` writes them. Others are kept."""
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete) or _reshaped(values, space) is not None:
        return values
    low, high = value_range(space)
    ends = np.cumsum(np.ravel(high - low + 1))
    if values.shape[1:] != (ends[-1],) or not all(map(_is_one_hot, codes := np.split(values, ends[:-1], axis=1))):
        return values
    return np.stack([code.argmax(axis=1) for code in codes], axis=1).reshape(-1, *np.shape(high)) + low


def without_one_hot(episodes: Episodes, space: spaces.Space) -> tuple[Episodes, list[str]]:
    """The episodes with one-hot observations of a discrete space decoded, and a message if there were any."""
    if leaves(episodes.observations).keys() != leaves(space).keys():
        return episodes, []
    decoded = map_obs(_from_one_hot, episodes.observations, space)
    if row_shapes(decoded) == row_shapes(episodes.observations):
        return episodes, []
    return replace(episodes, observations=decoded), [_ONE_HOT.format("observations")]


def _observation_warnings(
    name: str, values: np.ndarray, space: spaces.Space, normalized_env: bool, may_be_constant: slice
) -> list[str]:
    if not isinstance(space, spaces.Box) or is_image(space):
        return []
    warnings = []
    outside = columns_outside(values, space)
    varies = np.ravel(values.min(axis=0) != values.max(axis=0))
    varies[may_be_constant] = True
    if looks_normalized(values, has_normalizer=normalized_env, leave_space=len(outside) > 0):
        warnings.append(
            f"The demonstrations' {name} look normalised already. Give raw ones, as the environment returns them "
            "inside VecNormalize; Demonstrations.record does."
        )
    elif len(outside):
        warnings.append(
            f"The demonstrations' {name} leave the observation space in columns {outside[:10].tolist()}. Check the "
            "units, the column order, and that they are not normalised."
        )
    if len(values) >= ENOUGH_ROWS and not varies.all():
        warnings.append(
            f"The demonstrations' {name} are constant in columns {np.flatnonzero(~varies)[:10].tolist()}. If the "
            "environment varies them, the discriminator wins on that alone: leave them out with its features option."
        )
    return warnings


def _action_warnings(actions: np.ndarray, space: spaces.Space) -> list[str]:
    if not isinstance(space, spaces.Box):
        return []
    if len(actions) >= ENOUGH_ROWS and _is_one_hot(actions):
        return [f"The demonstrations' actions look one-hot, but the action space is {space}."]
    outside = columns_outside(actions, space)
    reach = max(np.abs(space.low).max(), np.abs(space.high).max())
    fills_unit_range = len(actions) >= ENOUGH_ROWS and np.abs(actions).max() > 0.95 and 1.2 < reach < np.inf
    if np.abs(actions).max() <= 1 + 1e-6 and (fills_unit_range or len(outside)):
        return [
            f"The demonstrations' actions look scaled to [-1, 1], but the action space is {space}. Give them in the "
            "environment's units; a replay buffer needs Demonstrations.load, which unscales them."
        ]
    if len(outside):
        return [
            f"The demonstrations' actions leave {space} in columns {outside[:10].tolist()}, and will be clipped as "
            "SB3 clips them. If the expert did not overshoot, check their units."
        ]
    return []


def _conform_actions(actions: np.ndarray, space: spaces.Space) -> tuple[np.ndarray, list[str]]:
    decoded = _from_one_hot(actions, space)
    warnings = [] if decoded is actions else [_ONE_HOT.format("actions")]
    reshaped = _reshaped(decoded, space)
    if reshaped is None:
        raise ValueError(
            f"The demonstrations' actions have shape {actions.shape[1:]}, but the action space {space} has shape "
            f"{space.shape}. Use demonstrations from this environment, or pick the right columns with actions=[...]."
        )
    return _require_valid_values("actions", reshaped, space), warnings + _action_warnings(reshaped, space)


def conform(
    episodes: Episodes,
    observation_space: spaces.Space,
    action_space: spaces.Space,
    normalized_env: bool,
    may_be_constant: Mapping[str, slice],
) -> tuple[Episodes, list[str]]:
    """The episodes in the shapes of the spaces, and what is suspicious about them.

    :param may_be_constant: By the observation's key, the flat columns that need no warning if they never vary.
    """
    if not fits(episodes.observations, observation_space):
        raise ValueError(
            f"The demonstrations' observations have shape {row_shapes(episodes.observations)}, but the environment's "
            f"have shape {space_shapes(observation_space)}. Use demonstrations from this environment, with the same "
            "wrappers, or pick the right keys or columns with the hint observations=..."
        )
    warnings: list[str] = []
    checked = {}
    for key, values in leaves(map_obs(_reshaped, episodes.observations, observation_space)).items():
        name = f"observations[{key!r}]" if key else "observations"
        space = leaves(observation_space)[key]
        checked[key] = _require_valid_values(name, values, space)
        warnings += _observation_warnings(name, values, space, normalized_env, may_be_constant.get(key, slice(0)))
    actions = episodes.actions
    if actions is not None:
        actions, action_warnings = _conform_actions(actions, action_space)
        warnings += action_warnings
    observations = checked.get("", checked)
    return replace(
        episodes,
        observations=observations,
        actions=actions,
        observation_names=fitting(episodes.observation_names, observations),
        action_names=fitting(episodes.action_names, actions),
    ), warnings
