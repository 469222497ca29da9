"""Gathers what a reward is fitted to: the expert, the run's past policies, and noisy play."""

import copy
import warnings
from dataclasses import replace

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from torch.nn.utils import parametrize

from sb3_adversarial.adversarial.state import Adversary, CallbackState
from sb3_adversarial.core import options
from sb3_adversarial.core.coordinates import Coordinates
from sb3_adversarial.core.observations import n_rows, spread_rows, take
from sb3_adversarial.core.samples import Sample, affordable_rows
from sb3_adversarial.core.spaces import same_layout
from sb3_adversarial.core.tensors import own_torch_random
from sb3_adversarial.core.vec_envs import as_vec_env
from sb3_adversarial.data.demonstrations import expert_data
from sb3_adversarial.data.expert import ExpertData
from sb3_adversarial.discriminators.base import Discriminator
from sb3_adversarial.discriminators.encoders import ObservationSelector
from sb3_adversarial.discriminators.spec import DiscriminatorSpec
from sb3_adversarial.rewards.fitted import FittedNetwork
from sb3_adversarial.rewards.fitting.fit import fit
from sb3_adversarial.rewards.fitting.noisy_play import play_with_noise
from sb3_adversarial.rewards.learned import LearnedReward

_PLAY_SHARE = 0.5
_LEAST_PLAY = 1_000
_MOST_PLAY = 20_000


class _Spaces(gym.Env):
    """Stands in for the environment where only its spaces are needed."""

    def __init__(self, spec: DiscriminatorSpec):
        self.observation_space = spec.observation_space
        self.action_space = spec.action_space


def fit_reward(state: CallbackState, model: BaseAlgorithm | None, steps: int | None) -> LearnedReward:
    adversary = state.adversary
    source = adversary.spec
    discriminator = adversary.trainer.discriminator
    env = None if model is None else model.get_env()
    if env is None and steps != 0:
        advice = "Pass model=..., loaded with its environment, or steps=0 to fit on the run's past policies alone."
        if steps is not None or not adversary.reservoir.samples:
            raise ValueError(f"fit_reward has no environment to play in. {advice}")
        warnings.warn(
            f"fit_reward has no environment to play in, so it may not teach a beginner. {advice}", stacklevel=3
        )
    if env is not None:
        found = (Coordinates(env).observation_space, env.action_space)
        if not all(map(same_layout, (source.observation_space, source.action_space), found)):
            raise ValueError(f"This callback has not trained on the spaces {found}. Pass the model that it trained.")
    if steps is None:
        steps = int(np.clip(_PLAY_SHARE * adversary.steps_seen, _LEAST_PLAY, _MOST_PLAY))
    steps = options.integer("steps", steps, 0)
    select = discriminator.selector
    expert = expert_data(state.demonstrations, env or as_vec_env(_Spaces(source)), select.space)
    spec = _spec(adversary, expert)
    rng = copy.deepcopy(adversary.rng)  # So that training goes on as it would have.
    with own_torch_random(rng, adversary.trainer.device), th.enable_grad():
        network = spec.build().to(adversary.trainer.device).eval()
        assert isinstance(network, FittedNetwork)
        if any(True for _ in network.obs_encoder.parameters()):
            _adopt_extractor(network, discriminator)
        noisy = play_with_noise(model, steps, select, rng) if model is not None and env is not None else []
        past = [_selected(each, select) for each in adversary.reservoir.samples]
        if not noisy and not past:
            raise ValueError("There is no policy's step to fit a reward to. Train first, or raise steps.")
        space = copy.deepcopy(source.action_space)
        space.seed(int(rng.integers(2**31)))
        random_actions = np.array([space.sample() for _ in range(256)])
        terminates = bool(expert.episodes.terminated.mean() >= 0.5)
        fit(network, _expert_sample(expert, network), noisy, past, terminates, random_actions)
    return LearnedReward(spec, network, absorbing=True)


def _spec(adversary: Adversary, expert: ExpertData) -> DiscriminatorSpec:
    """It sees as much of an observation as the discriminator does."""
    source = adversary.spec
    discriminator = adversary.trainer.discriminator
    selector = discriminator.selector
    has_actions = expert.episodes.actions is not None
    is_style = selector.features is not None and "action" not in discriminator.inputs
    states_only = not has_actions or is_style or discriminator.inputs == ("obs",)
    kwargs = {name: value for name, value in source.kwargs.items() if name.startswith("features_extractor")}
    kwargs |= {"obs_keys": selector.obs_keys, "features": selector.features}
    kwargs["inputs"] = ["obs"] if states_only else ["obs", "action"]
    gamma = source.gamma if source.gamma < 1 else 0.99  # The value of terminating must be finite.
    return replace(source, discriminator=FittedNetwork, kwargs=kwargs, gamma=gamma)


def _adopt_extractor(network: FittedNetwork, discriminator: Discriminator) -> None:
    """With the statistics that it was trained under, and any spectral norm folded into its weights."""
    trained = discriminator.obs_encoder
    weights = trained.state_dict()
    for name, layer in trained.named_modules():
        if parametrize.is_parametrized(layer, "weight"):
            weights[f"{name}.weight"] = layer.weight
    network.obs_encoder.load_state_dict(weights, strict=False)


def _expert_sample(expert: ExpertData, network: FittedNetwork) -> Sample:
    def affordable(rows: np.ndarray) -> np.ndarray:
        return rows if len(rows) <= most else rows[spread_rows(len(rows), most)]

    episodes = expert.episodes
    rows = expert.usable_rows(needs_next_obs=False, needs_terminal_obs=False)
    most = affordable_rows(expert.take(rows[:1]).obs)
    rows = affordable(rows)
    endings = affordable(np.flatnonzero(episodes.at_last_steps(episodes.terminated)))
    steps = expert.take(rows)
    ends = expert.take(endings).obs if len(endings) else take(steps.obs, slice(0))
    sample = Sample(steps.obs, ends, expert.termination_rate, steps.actions)
    return sample if expert.is_partial else _selected(sample, network.selector)


def _selected(sample: Sample, select: ObservationSelector) -> Sample:
    obs = select(sample.obs)  # A user's function need not take an empty batch.
    return replace(sample, obs=obs, endings=select(sample.endings) if n_rows(sample.endings) else take(obs, slice(0)))
