"""log π(a|s) of raw transitions, by one path for expert and policy."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.distributions import DiagGaussianDistribution, StateDependentNoiseDistribution

from sb3_adversarial.core.coordinates import Coordinates
from sb3_adversarial.core.observations import Nested, Obs, TensorObs, map_obs, passes
from sb3_adversarial.core.spaces import value_range
from sb3_adversarial.core.transitions import Transitions
from sb3_adversarial.data.episodes import Episodes
from sb3_adversarial.sb3.actor import Actor, evaluation_mode

# tanh never reaches ±1, so an action on the bound is scored as one just inside it.
_SQUASH_LIMIT = 1 - 1e-3
_FLOOR_PER_DIMENSION = -10.0


class PolicyDensity:
    """Scores actions in the environment's units.

    :param use_masks: Whether expert and policy both have action masks. If one lacks them, neither may use them.
    """

    def __init__(self, policy: Any, coordinates: Coordinates, use_masks: bool):
        self.policy = policy
        self._actor = Actor(policy)
        self.coordinates = coordinates
        self.use_masks = use_masks and self._actor.is_maskable
        self.floor = _FLOOR_PER_DIMENSION * (1 + np.prod(policy.action_space.shape))

    @th.no_grad()
    def __call__(self, source: Any, rows: np.ndarray, transitions: Transitions) -> np.ndarray:
        """``transitions`` are ``source.take(rows)``; a recurrent policy reads their episodes from ``source``."""
        with evaluation_mode(self.policy):
            if self._actor.is_recurrent:
                log_probs = self.replayed_log_prob(source, rows)
            else:
                parts = passes(len(transitions), self.policy.observation_space)
                log_probs = th.cat([self.log_prob(transitions.take(part)) for part in parts])
        return log_probs.clamp(min=self.floor).cpu().numpy()

    def tensors(self, raw: Obs, episode_steps: np.ndarray | None = None) -> TensorObs:
        def tensor(part: np.ndarray) -> th.Tensor:
            lacks_dtype = part.dtype == np.float64 and self.policy.device.type == "mps"
            dtype = np.float32 if lacks_dtype else part.dtype
            return th.tensor(np.ascontiguousarray(part, dtype), device=self.policy.device)

        return map_obs(tensor, self.coordinates.to_policy(raw, episode_steps))

    def log_prob(self, transitions: Transitions) -> th.Tensor:
        """Differentiable, with no floor."""
        masks = transitions.action_masks if self.use_masks else None
        obs = self.tensors(transitions.obs, transitions.episode_steps)
        return self._score(self._actor.distribution(obs, masks), transitions.actions)

    def replayed_log_prob(self, source: Any, rows: np.ndarray) -> th.Tensor:
        """For a recurrent policy: replay each episode that ``rows`` touch, from a zero state at its first row."""
        ids = source.episode_ids
        needed = np.flatnonzero(np.isin(ids, ids[rows]))
        needed = needed[np.argsort(ids[needed], kind="stable")]
        log_probs = []
        for episode_rows in np.split(needed, np.flatnonzero(np.diff(ids[needed])) + 1):
            episode = source.take(episode_rows)
            obs = self.tensors(episode.obs, episode.episode_steps)
            log_probs.append(self._score(self._actor.episode_distribution(obs), episode.actions))
        positions = np.empty(len(ids), np.int64)
        positions[needed] = np.arange(len(needed))
        return th.cat(log_probs)[th.as_tensor(positions[rows])]

    def _score(self, distribution: Any, actions: Nested) -> th.Tensor:
        space = self.policy.action_space
        device = self.policy.device
        values = th.tensor(actions.reshape(len(actions), -1), dtype=th.float32, device=device)
        if not isinstance(space, spaces.Box):
            return distribution.log_prob(values[:, 0] if isinstance(space, spaces.Discrete) else values)
        low, high = self._actor.action_range
        if self.policy.squash_output:
            scaled = (2 * (values - low) / (high - low) - 1).clamp(-_SQUASH_LIMIT, _SQUASH_LIMIT)
            return distribution.log_prob(scaled) - ((high - low) / 2).log().sum()
        values = values.clamp(low, high)
        if type(distribution) not in (DiagGaussianDistribution, StateDependentNoiseDistribution):
            return distribution.log_prob(values)
        # SB3 clips a Gaussian's samples, so an action on a bound has the probability of the whole tail beyond it.
        normal = distribution.distribution
        log_probs = normal.log_prob(values)
        side = (values >= high).float() - (values <= low).float()
        on_bound = side != 0
        beyond = (side * (normal.loc - values) / normal.scale)[on_bound]
        log_probs[on_bound] = th.special.log_ndtr(beyond.cpu()).to(device)  # Apple's MPS has no log_ndtr.
        return log_probs.sum(dim=1)


def require_valid_masks(episodes: Episodes, space: Any) -> None:
    """Masks must have MaskablePPO's layout, and allow what the expert did."""
    actions = episodes.actions.reshape(episodes.n_steps, -1)
    counts = (
        np.full(actions.shape[1], 2) if isinstance(space, spaces.MultiBinary) else np.ravel(value_range(space)[1]) + 1
    )
    masks = episodes.action_masks.reshape(episodes.n_steps, -1)
    if masks.shape[1] != counts.sum():
        raise ValueError(
            f"The demonstrations' action_masks have {masks.shape[1]} columns, but {space} needs {counts.sum()}."
        )
    allowed = np.take_along_axis(masks, actions + np.cumsum(counts) - counts, axis=1).all(axis=1)
    if not allowed.all():
        raise ValueError(
            f"The demonstrations' action in row {allowed.argmin()} is forbidden by its own mask. A mask belongs to the "
            "observation before the action, and True means allowed."
        )
