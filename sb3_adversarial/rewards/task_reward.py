"""What ``fit_reward`` gives; docs/rewards.md has the equations. Saved files name this module, so it cannot move."""

from collections.abc import Mapping, Sequence

import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import create_mlp
from torch import nn

from sb3_adversarial.discriminators.encoders import Features
from sb3_adversarial.discriminators.inputs import Batch, Preprocessor
from sb3_adversarial.rewards.model import RewardModel

#: How many states and endings it keeps. Fewer are repeated, which changes neither a minimum nor a maximum.
N_STATES = 1024
N_ENDINGS = 64
N_GOAL_COLUMNS = 16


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


class TaskReward(nn.Module, RewardModel):
    """A value of states, from 0 for the worst policy to 1 for the expert, less a bounded penalty on actions.

    The penalty exists only if ``inputs`` holds "action". The options are as in ``Discriminator``.
    """

    reads_last_state = True

    #: A column that follows a goal is measured from it: ``slopes`` times the goal's columns is subtracted.
    goal_columns: th.Tensor
    slopes: th.Tensor
    state_mean: th.Tensor
    state_spread: th.Tensor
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
    action_bounds: th.Tensor
    #: The mean error of a random action. That error, and any greater one, costs ``action_weight``.
    random_error: th.Tensor
    action_weight: th.Tensor
    #: Of a fit to a part of the episodes: the value of the others, then that of mostly random play. NaN if unknown.
    held_out_values: th.Tensor

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        gamma: float,
        *,
        inputs: Sequence[str] = ("obs", "action"),
        obs_keys: Sequence[str] | None = None,
        features: Features = None,
        features_extractor_class: type[nn.Module] | None = None,
        features_extractor_kwargs: Mapping[str, object] | None = None,
    ):
        super().__init__()
        self.gamma = gamma
        self.preprocessor = Preprocessor.inside(
            self,
            observation_space,
            action_space,
            inputs,
            obs_keys=obs_keys,
            features=features,
            extractor_class=features_extractor_class,
            extractor_kwargs=features_extractor_kwargs,
        )
        size = self.preprocessor.obs_encoder.size
        action_size = self.preprocessor.action_encoder.size
        self.peak = Peak(size)
        self.action_model = nn.Sequential(*create_mlp(size, action_size, [96, 96])) if "action" in inputs else None
        self.register_buffer("goal_columns", th.zeros(N_GOAL_COLUMNS, dtype=th.long))
        self.register_buffer("slopes", th.zeros(N_GOAL_COLUMNS, size))
        self.register_buffer("state_mean", th.zeros(size))
        self.register_buffer("state_spread", th.ones(size))
        self.register_buffer("expert_states", th.zeros(N_STATES, size))
        self.register_buffer("progress", th.ones(N_STATES))
        self.register_buffer("good_endings", th.zeros(N_ENDINGS, size))
        self.register_buffer("bad_endings", th.zeros(N_ENDINGS, size))
        self.register_buffer("action_bounds", th.zeros(2, action_size))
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

    def action_error(self, states: th.Tensor, actions: th.Tensor) -> th.Tensor:
        assert self.action_model is not None
        predicted = self.action_model(states).clamp(self.action_bounds[0], self.action_bounds[1])
        return (actions - predicted).square().mean(dim=1).sqrt()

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
        weights = {name: value for name, value in self.state_dict().items() if not name.startswith("action_model.")}
        return weights | {"action_weight": th.zeros(())}

    def _after_termination(self, states: th.Tensor) -> th.Tensor:
        """A failure pays the whole action penalty too, or a beginner would end its episodes to escape that."""
        failure = self.failure_reward - self.action_weight
        can_succeed = (self.success_reward > self.failure_reward).float()
        return failure + can_succeed * self.success(states) * (self.success_reward - failure)
