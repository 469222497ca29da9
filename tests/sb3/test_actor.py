"""Policies with networks of the user's own, and saved files that act as the live policy does."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.policies import ActorCriticPolicy
from torch import nn

from sb3_adversarial import behavior_clone, prepare
from sb3_adversarial.sb3.folding import save_for_raw_observations
from sb3_adversarial.sb3.saving import load_model
from tests.tasks import Line, Noise, mean_return, quick_ppo, random_demonstrations, tiny_callback, vec, weights


class OwnNetworks(nn.Module):
    latent_dim_pi = latent_dim_vf = 16

    def __init__(self, size):
        super().__init__()
        self.deciding = nn.Sequential(nn.Linear(size, 16), nn.Tanh())
        self.judging = nn.Sequential(nn.Linear(size, 16), nn.Tanh())

    def forward(self, features):
        return self.forward_actor(features), self.forward_critic(features)

    def forward_actor(self, features):
        return self.deciding(features)

    def forward_critic(self, features):
        return self.judging(features)


class OwnPolicy(ActorCriticPolicy):
    def _build_mlp_extractor(self):
        self.mlp_extractor = OwnNetworks(self.features_dim)


class SkipPolicy(ActorCriticPolicy):
    """Its networks are SB3's, but its actions also read the observation directly."""

    def get_distribution(self, obs):
        latent = self.mlp_extractor.forward_actor(self.extract_features(obs))
        return self._get_action_dist_from_latent(latent + obs[:, :1].float())


def test_a_custom_mlp_extractor_is_cloned_and_its_critic_warms_up():
    model, expert = quick_ppo(vec(Line, 8), OwnPolicy), Line.demonstrations()
    behavior_clone(model, expert)
    assert mean_return(model, Line()) == pytest.approx(3, abs=0.4)
    networks = model.policy.mlp_extractor
    deciding, judging = weights(networks.deciding), weights(networks.judging)
    model.learn(256, tiny_callback("GAIL", expert, warmup_steps=256))
    assert th.equal(deciding, weights(networks.deciding)) and not th.equal(judging, weights(networks.judging))


@pytest.mark.parametrize(
    ("policy", "low", "is_folded"),
    [("MlpPolicy", 10, True), (SkipPolicy, 10, False), (OwnPolicy, 10, False), ("MlpPolicy", 5e6, False)],
)
def test_a_saved_model_acts_as_the_live_one(policy, low, is_folded, tmp_path):
    space = spaces.Box(low, low + 2, (3,), np.float64)
    expert = random_demonstrations(Noise(space))
    model, _ = prepare(Noise(space), expert, seed=0, model_kwargs={"policy": policy})
    assert save_for_raw_observations(model, tmp_path / "model.zip", tmp_path / "vecnormalize.pkl") == is_folded
    raw = expert.transitions().obs
    loaded = load_model(tmp_path / "model.zip", vec(Noise, 1, observation_space=space), "PPO", None)
    assert isinstance(loaded, PPO) and (loaded.get_vec_normalize_env() is None) == is_folded
    seen = raw if is_folded else loaded.get_vec_normalize_env().normalize_obs(raw)
    expected = model.predict(model.get_vec_normalize_env().normalize_obs(raw), deterministic=True)[0]
    np.testing.assert_allclose(loaded.predict(seen, deterministic=True)[0], expected, atol=1e-3)
