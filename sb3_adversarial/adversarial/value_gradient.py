"""A term of an on-policy actor's loss that follows the value's slope through a dynamics model (Heess et al., 2015).

A policy gradient estimates that slope from one rollout's action noise, which takes many steps. The two models here
learn from every rollout in the history.
"""

import numpy as np
import torch as th

from sb3_adversarial.adversarial.policy_reward import PolicyReward
from sb3_adversarial.adversarial.state import Adversary
from sb3_adversarial.adversarial.value_model import ValueModel, lambda_returns
from sb3_adversarial.core.observations import take
from sb3_adversarial.core.tensors import own_torch_random
from sb3_adversarial.sb3.density import PolicyDensity
from sb3_adversarial.sb3.learners.base import Learner

_GRADIENT_STEPS = 60
_BATCH_SIZE = 256


class ValueGradient:
    """Lasts for one ``learn()``. The models themselves are the adversary's."""

    def __init__(self, weight: float, adversary: Adversary, learner: Learner, reward: PolicyReward):
        self._weight = weight
        self._adversary = adversary
        self._learner = learner
        self._reward = reward
        self._density = PolicyDensity(learner.model.policy, learner.coordinates, use_masks=False)

    def fit(self) -> None:
        """Brings both models up to date with the history, and with the newest reward."""
        adversary = self._adversary
        history = adversary.history
        rows = np.arange(len(history))
        steps = history.take(rows)
        selected = adversary.trainer.discriminator.preprocessor.select(steps)
        assert selected.next_obs is not None and steps.actions is not None
        states = th.from_numpy(self._reward.features.unclipped(selected.obs))
        next_states = th.from_numpy(self._reward.features.unclipped(selected.next_obs))
        actions = th.tensor(steps.actions, dtype=th.float32).flatten(1)
        rewards = self._reward(history, rows, self._learner.progress_remaining)

        gamma = adversary.spec.gamma
        model = adversary.value_model
        if model is None or model.sizes != (states.shape[1], actions.shape[1]):  # Other demonstrations, other states.
            with own_torch_random(adversary.rng, th.device("cpu")):
                model = ValueModel(states.shape[1], actions.shape[1], float(rewards.mean()) / (1 - gamma))
            adversary.value_model = model
        returns = lambda_returns(rewards, model.values(next_states), steps.terminated, history.episode_ids, gamma)
        drawn = adversary.rng.integers(len(rows), size=_GRADIENT_STEPS * _BATCH_SIZE)
        model.fit(states[drawn], actions[drawn], next_states[drawn], th.from_numpy(returns[drawn]), _GRADIENT_STEPS)
        self._policy_obs = self._density.tensors(steps.obs, steps.episode_steps)
        self._states = states

    def actor_loss(self) -> th.Tensor:
        """Scaled as PPO scales its own: the advantages that the slopes predict have a deviation of 1."""
        rng = self._adversary.rng
        actor = self._learner.actor
        model = self._adversary.value_model
        noise = actor.noise
        assert model is not None and noise is not None
        rows = rng.integers(len(self._states), size=_BATCH_SIZE)
        means = actor.mode(take(self._policy_obs, rows))
        samples = means.detach() + noise * means.new_tensor(rng.standard_normal(means.shape))
        actions = samples.clamp(*actor.action_range).requires_grad_()
        (slopes,) = th.autograd.grad(model(self._states[rows], actions.cpu()).sum(), actions)
        # SB3 clips actions. One that is beyond a bound may come back, and gains nothing by going further.
        slopes = slopes.masked_fill(slopes * (samples - actions) > 0, 0)
        deviation = (slopes * noise).square().sum(dim=1).mean().sqrt()
        return -self._weight * (slopes * means).sum(dim=1).mean() / (deviation + 1e-12)
