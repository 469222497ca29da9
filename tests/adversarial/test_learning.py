"""Policies really learn, in seconds, without the environment's reward."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from torch import nn

from sb3_adversarial import Demonstrations, Discriminator, TrainDiscriminatorCallback
from tests.tasks import DISCRETE_ONLY, Exit, Line, Match, algorithm, mean_return, quick_ppo, vec


def unpaid(env_class, n_envs=8, **kwargs):
    return vec(lambda: gym.wrappers.TransformReward(env_class(**kwargs), lambda _: 0.0), n_envs)


class OwnDiscriminator(Discriminator):
    def __init__(self, *args, width=64, **kwargs):
        super().__init__(*args, **kwargs)
        self.network = nn.Sequential(nn.Linear(self.n_inputs, width), nn.ReLU(), nn.Linear(width, 1), nn.Flatten(0))

    def reward(self, output):
        return output.sigmoid()


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("kind", ["AIRL", "GAIL", OwnDiscriminator])
def test_ppo(kind, continuous):
    callback = TrainDiscriminatorCallback(kind, Match.demonstrations(continuous=continuous))
    model = quick_ppo(unpaid(Match, continuous=continuous)).learn(3000, callback=callback)
    assert mean_return(model, Match(continuous), deterministic=False) > 0.8


@pytest.mark.parametrize(
    ("name", "kind"),
    [("A2C", "AIRL"), ("A2C", "GAIL"), ("TRPO", "AIRL"), ("MaskablePPO", "AIRL"), ("RecurrentPPO", "AIRL")],
)
def test_other_on_policy_algorithms(name, kind):
    kwargs = {"n_steps": 16, "gamma": 0.5, "learning_rate": 5e-3, "seed": 0, "device": "cpu"}
    kwargs |= {"batch_size": 128, "n_epochs": 4} if "PPO" in name else {}
    recurrent = {"policy_kwargs": {"lstm_hidden_size": 16}} if name == "RecurrentPPO" else {}
    model = algorithm(name)("MlpLstmPolicy" if recurrent else "MlpPolicy", unpaid(Match), **kwargs, **recurrent)
    model.learn(2500, callback=TrainDiscriminatorCallback(kind, Match.demonstrations(), gradient_steps=10))
    assert mean_return(model, Match(), deterministic=False) > 0.8


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("SAC", "AIRL"),
        ("SAC", "GAIL"),
        ("TD3", "GAIL"),
        ("DDPG", "GAIL"),
        ("DQN", "GAIL"),
        ("TQC", "AIRL"),
        ("CrossQ", "AIRL"),
        ("QRDQN", "GAIL"),
    ],
)
def test_off_policy_algorithms(name, kind):
    continuous = name not in DISCRETE_ONLY
    kwargs = {"learning_rate": 3e-3, "gamma": 0.3, "batch_size": 64, "train_freq": 1, "learning_starts": 300, "seed": 0}
    network = {"net_arch": [32, 32]} | ({"n_quantiles": 10} if name == "QRDQN" else {})
    model = algorithm(name)("MlpPolicy", unpaid(Match, 4, continuous=continuous), policy_kwargs=network, **kwargs)
    model.learn(
        1000, callback=TrainDiscriminatorCallback(kind, Match.demonstrations(continuous=continuous), train_freq=100)
    )
    assert mean_return(model, Match(continuous)) > 0.99


def test_dict_observations():
    model = quick_ppo(unpaid(Match, form="dict"), "MultiInputPolicy")
    model.learn(3000, callback=TrainDiscriminatorCallback("AIRL", Match.demonstrations(form="dict")))
    assert mean_return(model, Match(form="dict"), deterministic=False) > 0.8


def test_images():
    small = {"features_extractor_kwargs": {"features_dim": 16}}
    model = quick_ppo(unpaid(Match, form="image"), "CnnPolicy", learning_rate=1e-3, n_steps=16, policy_kwargs=small)
    callback = TrainDiscriminatorCallback(
        "GAIL", Match.demonstrations(form="image"), batch_size=32, discriminator_kwargs=small
    )
    model.learn(3500, callback=callback)
    assert mean_return(model, Match(form="image"), deterministic=False) > 0.8


def episode_length_after(kind, expert_action, **kwargs):
    expert = Demonstrations.record(lambda _: expert_action, Exit(), 10)
    model = quick_ppo(unpaid(Exit)).learn(5000, callback=TrainDiscriminatorCallback(kind, expert, **kwargs))
    return mean_return(model, Exit(), deterministic=False)


@pytest.mark.parametrize("kind", ["AIRL", "GAIL", "AMP"])
def test_ending_early_and_surviving(kind):
    assert episode_length_after(kind, expert_action=1) < 4.5
    assert episode_length_after(kind, expert_action=0) > 16


FURTHER = ["FAIRL", "PUGAIL", "VAIL", "Wasserstein"]


class Plank(Match):
    """A wrong action ends the episode half of the time, and so does a right one now and then."""

    def step(self, action):
        obs, reward, _, truncated, info = super().step(action)
        return obs, reward, bool(self.np_random.random() < (0.02 if reward else 0.5)), truncated, info


@pytest.mark.parametrize("kind", FURTHER)
def test_further_discriminators_on_policy(kind):
    assert episode_length_after(kind, expert_action=1) < 4.5
    assert episode_length_after(kind, expert_action=0) > 16
    model = quick_ppo(unpaid(Match)).learn(3000, TrainDiscriminatorCallback(kind, Match.demonstrations()))
    assert mean_return(model, Match(), deterministic=False) > 0.8


@pytest.mark.parametrize("kind", FURTHER)
def test_further_discriminators_off_policy(kind):
    kwargs = {"learning_rate": 3e-3, "gamma": 0.5, "batch_size": 64, "train_freq": 1, "learning_starts": 300, "seed": 0}
    model = algorithm("SAC")("MlpPolicy", unpaid(Plank, 4, continuous=True), policy_kwargs={"net_arch": [32]}, **kwargs)
    model.learn(1000, TrainDiscriminatorCallback(kind, Plank.demonstrations(continuous=True), train_freq=50))
    assert mean_return(model, Match(continuous=True)) > 0.99


def test_it_is_the_absorbing_state_that_removes_a_rewards_bias():
    always_positive = {"discriminator_kwargs": {"reward": "-log(1-D)", "inputs": ["obs"]}}
    assert episode_length_after("GAIL", 1, **always_positive) < 5
    assert episode_length_after("GAIL", 1, absorbing=False, **always_positive) > 8


@pytest.mark.parametrize("kind", ["GAIL", "AMP"])
def test_states_alone(kind):
    callback = TrainDiscriminatorCallback(kind, Demonstrations.load(Line.demonstrations(), actions=False))
    model = quick_ppo(unpaid(Line)).learn(6000, callback=callback)
    assert callback.reward.inputs == ("obs", "next_obs")
    assert mean_return(model, Line()) == pytest.approx(3, abs=0.7)


def test_demonstrations_that_hold_only_features():
    # The expert's distance from the origin; nothing else of the state was captured.
    steps = Line.demonstrations().transitions()
    expert = Demonstrations.from_arrays(np.abs(steps.obs[:, :1]), episode_starts=np.arange(len(steps)) % 10 == 0)
    callback = TrainDiscriminatorCallback(
        "AMP", expert, discriminator_kwargs={"features": lambda obs: np.abs(obs[:, :1])}
    )
    model = quick_ppo(unpaid(Line)).learn(6000, callback=callback)
    final = Demonstrations.record(model, Line(), 20, seed=0).transitions().next_obs[9::10, 0]
    assert np.abs(final).mean() == pytest.approx(3, abs=0.7)


class TwoSwitches(gym.Env):
    observation_space, action_space = spaces.MultiBinary(2), spaces.MultiBinary(2)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(2, np.int8), {}

    def step(self, action):
        self.time += 1
        return np.int8(action), float(np.all(action)) / 10, False, self.time == 10, {}


def test_two_discriminators_teach_what_neither_can_alone():
    def learned(switches):
        callbacks = [
            TrainDiscriminatorCallback(
                "GAIL",
                Demonstrations.record(lambda _, switch=switch: np.eye(2)[switch], TwoSwitches(), 2),
                discriminator_kwargs={"features": [switch], "inputs": ["next_obs"]},
                name=f"switch_{switch}",
            )
            for switch in switches
        ]
        model = quick_ppo(unpaid(TwoSwitches))
        # Both start off, so that a switch which nobody rewards does not drift on by chance.
        nn.init.constant_(model.policy.action_net.bias, -2)
        model.learn(2500, callback=callbacks)
        return mean_return(model, TwoSwitches(), deterministic=False)

    assert learned([0, 1]) > 0.85
    assert learned([0]) < 0.7


class Corridor(gym.Env):
    """Only the far end pays, at each step spent there. A wrong move, two in three, goes back to the start."""

    LENGTH, STEPS = 12, 40
    observation_space, action_space = spaces.Discrete(LENGTH + 1), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.position = self.time = 0
        return 0, {}

    def step(self, action):
        self.position = min(self.position + 1, self.LENGTH) if action == self.position % 3 else 0
        self.time += 1
        return self.position, float(self.position == self.LENGTH), False, self.time == self.STEPS, {}

    @classmethod
    def demonstrations(cls, mistakes):
        rng = np.random.default_rng(0)
        return Demonstrations.record(lambda obs: (obs + (rng.random() < mistakes)) % 3, cls(), 30)


def test_imperfect_demonstrations_solve_a_sparse_task_and_are_surpassed():
    expert = Corridor.demonstrations(mistakes=0.08)

    def learned(callback):
        return mean_return(quick_ppo(vec(Corridor, 8)).learn(12_000, callback), Corridor(), deterministic=False)

    both = learned(TrainDiscriminatorCallback("GAIL", expert, reward_weight=[1, 0, 0.8], env_reward_weight=[0.5, 1]))
    assert learned(None) == 0
    assert both > 26 > 2 * expert.returns.mean()
    assert both > 1.5 * learned(TrainDiscriminatorCallback("GAIL", expert))


def test_expert_rows_in_the_batch_teach_states_that_the_policy_has_yet_to_reach():
    def learned(share):
        settings = {"learning_rate": 5e-3, "gamma": 0.5, "train_freq": 1, "target_update_interval": 50, "seed": 0}
        model = algorithm("DQN")("MlpPolicy", unpaid(Corridor, 1), batch_size=64, device="cpu", **settings)
        expert = Demonstrations.record(lambda obs: obs % 3, gym.wrappers.TimeLimit(Corridor(), 16), 1)
        model.learn(400, TrainDiscriminatorCallback("GAIL", expert, train_freq=50, expert_share=share))
        return mean_return(model, Corridor(), 1)

    assert (learned(0.5), learned(0)) == (29, 0)
