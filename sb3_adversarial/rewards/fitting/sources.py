"""Gathers what a reward is fitted to: the expert, the run's past policies, and noisy play."""

import copy
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv
from torch.nn.utils import parametrize

from sb3_adversarial.core import options
from sb3_adversarial.core.coordinates import Coordinates
from sb3_adversarial.core.observations import at_most, n_rows, take
from sb3_adversarial.core.samples import ExpertSample, Sample, affordable_rows, example_observations
from sb3_adversarial.core.spaces import same_layout
from sb3_adversarial.core.tensors import own_torch_random
from sb3_adversarial.core.vec_envs import as_vec_env
from sb3_adversarial.data.demonstrations import Demonstrations, expert_data
from sb3_adversarial.data.expert import ExpertData
from sb3_adversarial.discriminators.base import Discriminator
from sb3_adversarial.discriminators.encoders import ObservationSelector
from sb3_adversarial.discriminators.spec import DiscriminatorSpec, ModuleSpec
from sb3_adversarial.rewards.fitting.fit import fit
from sb3_adversarial.rewards.fitting.noisy_play import play_with_noise
from sb3_adversarial.rewards.learned import LearnedReward
from sb3_adversarial.rewards.task_reward import TaskReward

# By default noisy play takes this share of the run's steps, within these limits.
_PLAY_SHARE = 0.5
_LEAST_PLAY = 1_000
_MOST_PLAY = 20_000
_MOST_EPISODES = 256
_NEARLY_LASTED = 0.75


@dataclass(frozen=True)
class TrainedRun:
    """What a fit reads of an adversarial run. It changes none of it.

    :param past: Samples of the run's policies, oldest first.
    :param n_steps: The environment steps that the run took.
    """

    spec: DiscriminatorSpec
    discriminator: Discriminator
    demonstrations: Demonstrations
    past: Sequence[Sample]
    n_steps: int
    rng: np.random.Generator


class _Spaces(gym.Env):
    """Stands in for the environment where only its spaces are needed."""

    def __init__(self, spec: DiscriminatorSpec):
        self.observation_space = spec.observation_space
        self.action_space = spec.action_space


def fit_reward(run: TrainedRun, model: BaseAlgorithm | None, steps: int | None) -> LearnedReward:
    """As ``TrainDiscriminatorCallback.fit_reward``."""
    env = None if model is None else model.get_env()
    steps = _play_steps(run, env, steps)
    select = run.discriminator.selector
    expert = expert_data(run.demonstrations, env or as_vec_env(_Spaces(run.spec)), select.space)
    spec = _fitted_spec(run, has_actions=expert.episodes.actions is not None)
    rng = copy.deepcopy(run.rng)  # So that training goes on as it would have.
    with own_torch_random(rng, run.discriminator.preprocessor.device), th.enable_grad():
        network = _new_network(spec, run.discriminator)
        noisy = play_with_noise(model, steps, select, rng) if model is not None and env is not None else []
        past = [_selected(each, select) for each in run.past]
        if not noisy and not past:
            raise ValueError("There is no policy's step to fit a reward to. Train first, or raise steps.")
        space = copy.deepcopy(spec.action_space)
        space.seed(int(rng.integers(2**31)))
        random_actions = np.array([space.sample() for _ in range(256)])
        fit(network, _expert_sample(expert, select), noisy, past, random_actions)
    return LearnedReward(spec, network, absorbing=True, examples=example_observations(run.past))


def _play_steps(run: TrainedRun, env: VecEnv | None, steps: int | None) -> int:
    """The steps of noisy play, once ``env`` is known to suit the run."""
    if env is not None:
        found = (Coordinates(env).observation_space, env.action_space)
        if not all(map(same_layout, (run.spec.observation_space, run.spec.action_space), found)):
            raise ValueError(f"This callback has not trained on the spaces {found}. Pass the model that it trained.")
    elif steps != 0:
        advice = "Pass model=..., loaded with its environment, or steps=0 to fit on the run's past policies alone."
        if steps is not None or not run.past:
            raise ValueError(f"fit_reward has no environment to play in. {advice}")
        warnings.warn(
            f"fit_reward has no environment to play in, so it may not teach a beginner. {advice}", stacklevel=4
        )
    if steps is None:
        return int(np.clip(_PLAY_SHARE * run.n_steps, _LEAST_PLAY, _MOST_PLAY))
    return options.integer("steps", steps, 0)


def _fitted_spec(run: TrainedRun, has_actions: bool) -> ModuleSpec[TaskReward]:
    """The reward sees the same part of an observation as the discriminator."""
    selector = run.discriminator.selector
    inputs = run.discriminator.inputs
    is_style_reward = selector.features is not None and "action" not in inputs  # As in AMP.
    states_only = not has_actions or is_style_reward or inputs == ("obs",)
    kwargs = {name: value for name, value in run.spec.kwargs.items() if name.startswith("features_extractor")}
    kwargs |= {"obs_keys": selector.obs_keys, "features": selector.features}
    kwargs["inputs"] = ["obs"] if states_only else ["obs", "action"]
    gamma = run.spec.gamma if run.spec.gamma < 1 else 0.99  # The reward of terminating must be finite.
    return ModuleSpec(TaskReward, kwargs, run.spec.observation_space, run.spec.action_space, gamma)


def _new_network(spec: ModuleSpec[TaskReward], discriminator: Discriminator) -> TaskReward:
    """A trainable extractor starts as the discriminator's, with its statistics and any spectral norm applied."""
    trained = discriminator.obs_encoder
    network = spec.build().to(discriminator.preprocessor.device).eval()
    if trained.is_trainable:
        weights = trained.state_dict()
        for name, layer in trained.named_modules():
            if parametrize.is_parametrized(layer, "weight"):
                weights[f"{name}.weight"] = layer.weight
        network.preprocessor.obs_encoder.load_state_dict(weights, strict=False)
    return network


def _expert_sample(expert: ExpertData, select: ObservationSelector) -> ExpertSample:
    episodes = expert.episodes
    rows = expert.usable_rows(needs_next_obs=False, needs_terminal_obs=False)
    most = affordable_rows(expert.take(rows[:1]).obs)
    chosen = at_most(np.arange(len(episodes.lengths)), min(most // 4, _MOST_EPISODES))
    rows = np.union1d(at_most(rows, most), [episodes.first_steps[chosen], episodes.last_steps[chosen]])
    steps = expert.take(rows)
    ids = expert.episode_ids[rows]
    progress = (rows - episodes.first_steps[ids]) / np.maximum(episodes.lengths[ids] - 1, 1)
    return ExpertSample(
        steps.obs if expert.is_partial else select(steps.obs),
        steps.actions,
        np.where(episodes.marked, progress, 0.5).astype(np.float32),
        steps.terminated.astype(bool),
        ids,
        means_to_end(episodes.terminated, episodes.lengths),
        expert.termination_rate,
    )


def means_to_end(terminated: np.ndarray, lengths: np.ndarray) -> bool:
    """An expert that terminates only shortly before others time out was trying to last."""
    if terminated.mean() < 0.5:
        return False
    return bool(terminated.all() or np.median(lengths[terminated]) < _NEARLY_LASTED * lengths[~terminated].max())


def _selected(sample: Sample, select: ObservationSelector) -> Sample:
    obs = select(sample.obs)
    # A user's features function may fail on an empty batch.
    return replace(sample, obs=obs, endings=select(sample.endings) if n_rows(sample.endings) else take(obs, slice(0)))
