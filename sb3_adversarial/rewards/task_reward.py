"""What ``fit_reward`` gives; docs/rewards.md has the equations. Saved files name this module, so it cannot move."""

from typing import Any

import torch as th
from torch import nn

from sb3_adversarial.core.goals import N_GOAL_COLUMNS
from sb3_adversarial.discriminators.inputs import Batch
from sb3_adversarial.rewards.fitted_base import FittedReward

#: How many states and endings it keeps. Fewer are repeated, which changes neither a minimum nor a maximum.
N_STATES = 1024
N_ENDINGS = 64


def distances(first: th.Tensor, second: th.Tensor) -> th.Tensor:
    """The root mean square gap between each pair of rows. The floor keeps the root from magnifying rounding errors."""
    squares = first.square().sum(dim=1, keepdim=True) + second.square().sum(dim=1) - 2 * first @ second.T
    return (squares.clamp(min=0) / second.shape[1] + 1e-3).sqrt()


class Peak(nn.Module):
    """``−log(1 + ‖weights ⊙ (x − target)‖²)``: steep near the target, and flat far away, so a detour costs little."""

    def __init__(self, size: int):
        super().__init__()
        self.target = nn.Parameter(th.zeros(size))
        self.weights = nn.Parameter(th.full((size,), size**-0.5))

    def forward(self, states: th.Tensor) -> th.Tensor:
        return -((states - self.target).square() @ self.weights.square()).log1p()


class TaskReward(FittedReward):
    """A value of states, from 0 for the worst policy to 1 for the expert, less a bounded penalty on actions."""

    #: A column that follows a goal is measured from it: ``slopes`` times the goal's columns is subtracted.
    goal_columns: th.Tensor
    slopes: th.Tensor
    expert_states: th.Tensor
    #: For each of those, how late in an episode the expert is there, up to 1.
    progress: th.Tensor
    peak_scale: th.Tensor
    progress_scale: th.Tensor
    value_offset: th.Tensor
    #: The states from which the expert and the worst policy terminate.
    good_endings: th.Tensor
    bad_endings: th.Tensor
    #: The reward of each step after either kind of termination.
    success_reward: th.Tensor
    failure_reward: th.Tensor
    #: The mean error of a random action. That error, and any greater one, costs ``action_weight``.
    random_error: th.Tensor
    action_weight: th.Tensor
    #: Of a fit to a part of the episodes: the value of the others, then that of mostly random play. NaN if unknown.
    held_out_values: th.Tensor

    def __init__(self, *args: Any, **kwargs: Any):
        super().__init__(*args, **kwargs)
        size = self.preprocessor.obs_encoder.size
        self.peak = Peak(size)
        self.register_buffer("goal_columns", th.zeros(N_GOAL_COLUMNS, dtype=th.long))
        self.register_buffer("slopes", th.zeros(N_GOAL_COLUMNS, size))
        self.register_buffer("expert_states", th.zeros(N_STATES, size))
        self.register_buffer("progress", th.ones(N_STATES))
        self.register_buffer("good_endings", th.zeros(N_ENDINGS, size))
        self.register_buffer("bad_endings", th.zeros(N_ENDINGS, size))
        self.register_buffer("random_error", th.ones(()))
        self.register_buffer("held_out_values", th.full((2,), th.nan))
        for name in ("peak_scale", "progress_scale", "value_offset", "success_reward", "failure_reward"):
            self.register_buffer(name, th.zeros(()))
        self.register_buffer("action_weight", th.zeros(()))

    def rewards(self, batch: Batch) -> th.Tensor:
        states = self.states(batch.columns("obs")[0])
        if self.action_model is None:
            return self.value(states)
        errors = self.action_error(states, batch.columns("action")[0]) / self.random_error
        return self.value(states) - self.action_weight * errors.clamp(max=1)

    def relative(self, obs: th.Tensor) -> th.Tensor:
        return obs - obs.index_select(1, self.goal_columns) @ self.slopes

    def states(self, obs: th.Tensor) -> th.Tensor:
        return (self.relative(obs) - self.state_mean) / self.state_spread

    def value(self, states: th.Tensor) -> th.Tensor:
        return (
            self.peak_scale * self.peak(states) + self.progress_scale * self.progress_near(states) + self.value_offset
        )

    def progress_near(self, states: th.Tensor) -> th.Tensor:
        return (self.progress / (1 + 2 * distances(states, self.expert_states))).amax(dim=1)

    def success(self, states: th.Tensor) -> th.Tensor:
        """From 0 where a bad ending is the nearest, to 1 where a good one is twice as near."""
        good, bad = (distances(states, endings).amin(dim=1) for endings in (self.good_endings, self.bad_endings))
        return (bad / good - 1).clamp(0, 1)

    def absorbing_reward(self) -> th.Tensor:
        """That of the expert's endings."""
        return self._after_termination(self.good_endings).mean()

    def absorbing_rewards(self, obs: th.Tensor) -> th.Tensor:
        return self._after_termination(self.states(obs))

    def judges_actions(self) -> bool:
        return bool(self.action_weight > 0)

    def ending_is_the_goal(self) -> bool:
        return bool(self.success_reward > self.failure_reward)

    def state_only_weights(self) -> dict[str, th.Tensor]:
        return super().state_only_weights() | {"action_weight": th.zeros(())}

    def _after_termination(self, states: th.Tensor) -> th.Tensor:
        """A failure costs the whole action penalty too, or a beginner would end its episodes to escape that."""
        failure = self.failure_reward - self.action_weight
        can_succeed = (self.success_reward > self.failure_reward).float()
        return failure + can_succeed * self.success(states) * (self.success_reward - failure)
