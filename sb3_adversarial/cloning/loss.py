"""How far an SB3 policy's actions are from the expert's."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from torch.nn import functional as F

from sb3_adversarial.core.action_range import action_range
from sb3_adversarial.core.coordinates import Coordinates
from sb3_adversarial.core.observations import TensorObs
from sb3_adversarial.core.spaces import has_images, value_range
from sb3_adversarial.core.transitions import Transitions
from sb3_adversarial.data.expert import ExpertData
from sb3_adversarial.sb3.actor import Actor
from sb3_adversarial.sb3.checks.support import require_counting_from_zero, require_torch_policy
from sb3_adversarial.sb3.chunked import ChunkedIQL
from sb3_adversarial.sb3.density import PolicyDensity, require_valid_masks

_NOISE_PER_SQUARED_ERROR = 4.0
_RANDOM_SHARE = 0.3
NOISE_RANGE = (0.05, 0.3)
# The noise that the cloning term assumes of an off-policy actor, whose own may be anything or nothing.
_OFF_POLICY_NOISE = 0.1


class CloningLoss:
    """Continuous actions are measured in halves of their ``action_range``.

    :param rows: The steps to clone. By default all.
    """

    def __init__(self, model: Any, expert: ExpertData, coordinates: Coordinates, rows: np.ndarray | None = None):
        self._policy = model.policy
        self._expert = expert
        episodes = expert.episodes
        require_torch_policy(model, "Cloning", "Use one of SB3's own algorithms.")
        if isinstance(model, ChunkedIQL):
            raise ValueError("A chunked policy is not cloned step by step. prepare(preset='chunked') clones it.")
        require_counting_from_zero(model.observation_space, model.action_space)
        if episodes.actions is None or expert.is_partial:
            raise ValueError(
                "Cloning needs actions and whole observations, and these demonstrations lack them. Use GAIL or AMP "
                "without it."
            )
        self.actor = Actor(model.policy)
        self.is_recurrent = self.actor.is_recurrent
        if self.is_recurrent:
            episodes.require_marked("Cloning a recurrent policy")
        self._density = PolicyDensity(self._policy, coordinates, episodes.action_masks is not None)
        if self._density.use_masks:
            require_valid_masks(episodes, model.action_space)
        self.rows = expert.usable_rows(needs_next_obs=False, needs_terminal_obs=False) if rows is None else rows
        self.has_images = has_images(coordinates.observation_space)
        self.batch_size = 64 if self.has_images else 256
        self.fits_means = isinstance(model.action_space, spaces.Box) and not self.is_recurrent
        #: For continuous actions: the middle of their range, and half its width.
        self.middle = self.unit = th.ones((), device=model.device)
        if self.actor.is_continuous:
            low, high = (
                th.tensor(end, dtype=th.float32, device=model.device)
                for end in action_range(model.action_space, episodes.actions)
            )
            self.middle = (low + high) / 2
            self.unit = th.where(high > low, (high - low) / 2, 1)
        # The first steps of an episode are few, and every later one depends on them.
        early = 1 / (self.rows - episodes.first_steps[expert.episode_ids[self.rows]] + 10.0)
        self._cumulative = np.cumsum(early / early.sum() + 1 / len(early) if episodes.marked else np.ones(len(early)))

    def draw(self, rng: np.random.Generator, size: int) -> np.ndarray:
        """Half of the rows favour the starts of episodes. A recurrent policy gets neighbours, which replay together."""
        if self.is_recurrent:
            return np.roll(self.rows, -rng.integers(len(self.rows)))[:size]
        return self.rows[np.searchsorted(self._cumulative, rng.random(size) * self._cumulative[-1])]

    def observations(self, rows: np.ndarray) -> TensorObs:
        batch = self._expert.take(rows)
        return self._density.tensors(batch.obs, batch.episode_steps)

    def fit_loss(self, rows: np.ndarray) -> th.Tensor:
        """Near the absolute error, which a few wild actions cannot dominate; or the negative log likelihood."""
        if not self.fits_means:
            return self._negative_log_likelihood(rows)
        errors = self._errors(rows)
        return F.smooth_l1_loss(errors, th.zeros_like(errors), beta=0.1)

    def smoothed_loss(self, rows: np.ndarray, rng: np.random.Generator) -> th.Tensor:
        """``fit_loss`` with a share of discrete actions drawn at random, so that the policy goes on trying them all."""
        if self.actor.is_continuous or self.is_recurrent or self._density.use_masks:
            return self.fit_loss(rows)
        batch = self._expert.take(rows)
        assert batch.actions is not None
        random = batch.actions[: int(_RANDOM_SHARE * len(rows))]
        random[:] = rng.integers(value_range(self._policy.action_space)[1] + 1, size=random.shape)
        return self._batch_loss(batch)

    def term(self, rows: np.ndarray) -> th.Tensor:
        """The negative log likelihood, up to a constant. It leaves a continuous policy's noise alone.

        Off-policy it grows only linearly with large errors, so that a few steps cannot outweigh the critic.
        """
        if not self.fits_means:
            return self._negative_log_likelihood(rows)
        if (noise := self.actor.noise) is not None:
            return (self._errors(rows) * (self.unit / noise)).square().sum(dim=1).mean() / 2
        errors = self._errors(rows) / _OFF_POLICY_NOISE
        return F.smooth_l1_loss(errors, th.zeros_like(errors), reduction="sum") / len(rows)

    @th.no_grad()
    def noise_for(self, rows: np.ndarray) -> th.Tensor:
        """Training sees sampled actions, so a clone that is exact on ``rows`` gets little noise."""
        return _NOISE_PER_SQUARED_ERROR * self._errors(rows).square().mean(dim=0)

    def set_noise(self, noise: th.Tensor, limits: tuple[float, float] = NOISE_RANGE) -> None:
        noise = noise.clamp(*limits) * self.unit
        low, high = self.actor.action_range
        self.actor.set_noise(noise / ((high - low) / 2) if self._policy.squash_output else noise)

    def _errors(self, rows: np.ndarray) -> th.Tensor:
        batch = self._expert.take(rows)
        predicted = self.actor.mode(self._density.tensors(batch.obs, batch.episode_steps))
        low, high = self.actor.action_range
        actions = th.tensor(batch.actions, dtype=th.float32, device=low.device).flatten(1).clamp(low, high)
        if self._policy.squash_output:
            return (th.lerp(low, high, (predicted + 1) / 2) - actions) / self.unit
        # SB3 clips, so overshooting a bound that the expert is at or near costs nothing.
        margin = 0.1 * self.unit
        beyond = (predicted > high) & (actions > high - margin) | (predicted < low) & (actions < low + margin)
        return (predicted - actions).masked_fill(beyond, 0) / self.unit

    def _negative_log_likelihood(self, rows: np.ndarray) -> th.Tensor:
        if self.is_recurrent:
            return -self._density.replayed_log_prob(self._expert, rows).mean()
        return self._batch_loss(self._expert.take(rows))

    def _batch_loss(self, batch: Transitions) -> th.Tensor:
        if self.actor.has_density:
            return -self._density.log_prob(batch).mean()
        values = self.actor.action_values(self._density.tensors(batch.obs, batch.episode_steps))
        return F.cross_entropy(values, th.tensor(batch.actions, device=values.device))
