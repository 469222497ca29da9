"""An inverse dynamics model, which tells the action from the change that it made (Torabi et al., 2018)."""

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import create_mlp
from torch import nn
from torch.nn import functional as F

from sb3_adversarial.core.quick_fit import QuickFit
from sb3_adversarial.core.spaces import value_range
from sb3_adversarial.core.state_features import FARTHEST, StateFeatures
from sb3_adversarial.core.transitions import Transitions

_GRADIENT_STEPS = 800
_BATCH_SIZE = 256
_LEARNING_RATE = 5e-3


class InverseModel:
    """It is small, so it stays on the CPU.

    Where two discrete actions make the same change, a plain classifier names the one that the policy takes more often,
    and a clone of that label then confirms it. So a second network learns the policy's choice from the state alone. Its
    logits are added to the first one's in the fit, and left out of the labels (Menon et al., 2021).

    :param expert: Steps of the demonstrations, whose mean change is the unit of change.
    """

    def __init__(self, features: StateFeatures, expert: Transitions, action_space: spaces.Space):
        self._features = features
        self._space = action_space
        _, changes = self._states_and_changes(expert)
        self._mean_change = np.abs(changes).mean(axis=0) + 1e-3
        low, high = (np.broadcast_to(bound, action_space.shape or ()).ravel() for bound in value_range(action_space))
        self._middle = (low + high) / 2
        self._unit = np.where(high > low, (high - low) / 2, 1)
        #: For discrete actions: how many values each has.
        self._counts = None if isinstance(action_space, spaces.Box) else (high + 1).astype(int).tolist()
        n_outputs = len(low) if self._counts is None else sum(self._counts)
        self._network = nn.Sequential(*create_mlp(2 * len(self._mean_change), n_outputs, [128, 128]))
        prior_layers = [] if self._counts is None else create_mlp(len(self._mean_change), n_outputs, [64, 64])
        self._prior = nn.Sequential(*prior_layers)

    def inputs(self, steps: Transitions) -> th.Tensor:
        """asinh keeps the expert's small changes apart, and the learner's large ones in range."""
        states, changes = self._states_and_changes(steps)
        return th.from_numpy(np.hstack([states.clip(-FARTHEST, FARTHEST), np.arcsinh(changes / self._mean_change)]))

    def fit(self, inputs: th.Tensor, actions: np.ndarray) -> None:
        actions = actions.reshape(len(actions), -1)
        is_box = self._counts is None
        targets = th.tensor((actions - self._middle) / self._unit).float() if is_box else th.tensor(actions).long()
        optimizer = None
        for step in range(_GRADIENT_STEPS):
            rows = th.randint(len(inputs), (_BATCH_SIZE,))
            self._loss(inputs[rows], targets[rows]).backward()
            optimizer = optimizer or QuickFit(nn.ModuleList([self._prior, self._network]), with_muon=False)
            optimizer.step(_LEARNING_RATE * (1 - step / _GRADIENT_STEPS))

    @th.no_grad()
    def predict(self, inputs: th.Tensor) -> np.ndarray:
        outputs = self._network(inputs)
        if self._counts is None:
            actions = self._middle + self._unit * outputs.clamp(-1, 1).numpy()
        else:
            actions = np.stack([logits.argmax(dim=1).numpy() for logits in outputs.split(self._counts, 1)], axis=1)
        return actions.reshape(-1, *self._space.shape or ()).astype(self._space.dtype)

    def _loss(self, inputs: th.Tensor, targets: th.Tensor) -> th.Tensor:
        outputs = self._network(inputs)
        if self._counts is None:
            return F.smooth_l1_loss(outputs, targets, beta=0.1)
        states, _ = inputs.chunk(2, dim=1)
        priors = self._prior(states).split(self._counts, 1)
        losses = [
            F.cross_entropy(logits + prior.detach(), values) + F.cross_entropy(prior, values)
            for logits, prior, values in zip(outputs.split(self._counts, 1), priors, targets.T, strict=True)
        ]
        return th.stack(losses).mean()

    def _states_and_changes(self, steps: Transitions) -> tuple[np.ndarray, np.ndarray]:
        assert steps.next_obs is not None
        states = self._features.unclipped(steps.obs)
        return states, self._features.unclipped(steps.next_obs) - states
