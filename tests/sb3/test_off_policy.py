"""Replay batches: exact values, and a model that stays an ordinary one."""

import zipfile

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import SAC, HerReplayBuffer
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from sb3_adversarial import Demonstrations
from tests.tasks import (
    DISCRETE_ONLY,
    OFF_POLICY,
    Counter,
    Hook,
    KnownReward,
    Noise,
    random_demonstrations,
    tiny_callback,
    tiny_model,
    vec,
    weights,
)


def batches_of(model, callbacks, steps=40, inspect=lambda batch: batch):
    """What ``train()`` would have been given, each time that it is called."""
    batches = []
    model.train = lambda **_: batches.append(inspect(model.replay_buffer.sample(64, env=model.get_vec_normalize_env())))
    model.learn(steps, callback=callbacks)
    assert batches
    return batches


def known(expert=None, **kwargs):
    return tiny_callback(KnownReward, expert or random_demonstrations(Counter()), normalize_reward=False, **kwargs)


def expected_reward(obs, actions):
    """With γ = 0.5, a termination adds 3. The buffer's actions are scaled from [0, 0.5] to [−1, 1]."""
    return obs + 2 * (obs + 1) + (actions + 1) / 4 + 3 * (obs % 20 == 1)


class OwnBuffer(ReplayBuffer):
    pass


@pytest.mark.parametrize("buffer_class", [None, OwnBuffer])
@pytest.mark.parametrize("name", ["SAC", "TD3"])
def test_batches_carry_hand_computed_rewards_and_the_buffer_keeps_its_own(name, buffer_class):
    model = tiny_model(name, vec(Counter), gamma=0.5, buffer_size=24, replay_buffer_class=buffer_class)
    for batch in batches_of(model, known(env_reward_weight=0.01)):
        th.testing.assert_close(batch.rewards, expected_reward(batch.observations, batch.actions) + 1)
    assert (model.replay_buffer.rewards == 100).all()


@pytest.mark.parametrize("normalize", [False, True])
def test_n_step_returns_equal_hand_computed_values(normalize):
    env = vec(Counter, discrete=True)
    env = VecNormalize(env) if normalize else env
    model = tiny_model("DQN", env, gamma=0.5, n_steps=3)
    model.action_space.sample = lambda: 0
    model.predict = lambda obs, **_: (np.zeros(2, int), None)

    def check(batch):
        first, last = (
            np.rint(env.unnormalize_obs(obs.numpy()) if normalize else obs.numpy()).ravel()
            for obs in (batch.observations, batch.next_observations)
        )
        expected = [
            sum(0.5**k * expected_reward(start + k, -1) for k in range(int(end - start)))
            for start, end in zip(first, last, strict=True)
        ]
        np.testing.assert_allclose(batch.rewards.ravel(), expected, rtol=1e-5)
        return max(last - first)

    assert max(batches_of(model, known(random_demonstrations(Counter(True))), inspect=check)) == 3


class Goals(gym.Wrapper):
    def __init__(self):
        super().__init__(Counter())
        self.observation_space = spaces.Dict(
            dict.fromkeys(("observation", "achieved_goal", "desired_goal"), Counter.observation_space)
        )

    def reset(self, **kwargs):
        return self.observe(self.env.reset(**kwargs)[0]), {}

    def step(self, action):
        obs, *rest = self.env.step(action)
        return self.observe(obs), *rest

    def observe(self, obs):
        return {"observation": obs, "achieved_goal": obs, "desired_goal": np.float32([999])}

    def compute_reward(self, achieved, desired, info):
        return np.full(len(achieved), np.nan)


@pytest.mark.filterwarnings("ignore:The demonstrations")
def test_her_virtual_transitions_are_relabelled_with_their_own_goals():
    model = tiny_model("SAC", vec(Goals), gamma=0.5, replay_buffer_class=HerReplayBuffer)
    callback = known(random_demonstrations(Goals()), discriminator_kwargs={"obs_keys": ["desired_goal"]})
    for batch in batches_of(model, callback):
        goals = batch.observations["desired_goal"]
        assert (goals == 999).any() and (goals != 999).any()
        th.testing.assert_close(batch.rewards, 3 * goals + (batch.actions + 1) / 4 + 3 * batch.dones)


def test_every_batch_is_paid_by_the_latest_discriminator():
    callback = tiny_callback("GAIL", random_demonstrations(Noise()), train_freq=16, normalize_reward=False)
    model = tiny_model("SAC", vec(Noise))

    def check(batch):
        rewards = callback.reward(batch.observations.numpy(), model.policy.unscale_action(batch.actions.numpy()))
        rewards += batch.dones.numpy().ravel() * callback.reward.termination_reward()
        np.testing.assert_allclose(batch.rewards.ravel(), rewards, rtol=1e-4, atol=1e-6)
        return callback.metrics["rounds"]

    assert batches_of(model, callback, 48, check) == [1, 1, 2, 2, 3]


def test_several_callbacks_add_up():
    model = tiny_model("SAC", vec(Counter), gamma=0.5)
    for batch in batches_of(model, [known(name="b", reward_weight=2), known(name="a", env_reward_weight=0.01)]):
        th.testing.assert_close(batch.rewards, 3 * expected_reward(batch.observations, batch.actions) + 1)


@pytest.mark.parametrize("n_steps", [1, 3])
def test_a_scheduled_share_of_each_batch_is_expert_data_with_learned_rewards(n_steps):
    obs = np.float32([[5000], [5001], [5002]])
    expert = Demonstrations.from_arrays(obs[:2], [[0.5], [0.5]], next_observations=obs[1:], terminals=[0, 1])
    model = tiny_model("SAC", vec(Counter), gamma=0.5, n_steps=n_steps)
    counts = []
    for batch in batches_of(model, known(expert, expert_share=[0.625, 0.0])):
        rows = batch.observations[:, 0] >= 5000
        counts.append(int(rows.sum()))
        th.testing.assert_close(batch.rewards[rows], expected_reward(batch.observations[rows], 1))
        assert (batch.actions[rows] == 1).all() and (batch.dones[rows] == batch.observations[rows] - 5000).all()
        assert batch.discounts is None or (batch.discounts[rows] == 0.5).all()
    assert counts == [24, 16, 8, 0]


@pytest.mark.parametrize("extra", [{}, {"n_steps": 2}])
@pytest.mark.parametrize("name", OFF_POLICY)
def test_with_only_the_environment_reward_the_run_is_the_plain_algorithm(name, extra):
    def run(with_callback):
        expert = random_demonstrations(Counter(name in DISCRETE_ONLY))
        model = tiny_model(name, VecNormalize(vec(Counter, discrete=name in DISCRETE_ONLY)), **extra)
        kind = "AIRL" if name in ("SAC", "TQC", "CrossQ") else "GAIL"
        callback = tiny_callback(kind, expert, reward_weight=0, env_reward_weight=1, train_freq=8)
        return weights(model.learn(40, callback=callback if with_callback else None).policy)

    assert th.equal(run(True), run(False))


def lean_model():
    kwargs = {"optimize_memory_usage": True, "replay_buffer_kwargs": {"handle_timeout_termination": False}}
    return tiny_model("SAC", vec(Noise), buffer_size=16, **kwargs)


@pytest.mark.parametrize(("kind", "cause"), [("AIRL", "overwrites the last observation"), ("GAIL", "absorbing=False")])
def test_optimize_memory_usage_is_refused_where_it_loses_what_is_needed(kind, cause):
    with pytest.raises(ValueError, match=cause):
        (model := lean_model()).learn(16, callback=tiny_callback(kind, random_demonstrations(Noise())))
    assert model.num_timesteps == 0


def test_optimize_memory_usage_works_where_it_does_not():
    model = lean_model()
    callback = tiny_callback("GAIL", random_demonstrations(Noise()), absorbing=False, normalize_reward=False)
    batch = batches_of(model, callback)[-1]
    expected = callback.reward(batch.observations.numpy(), model.policy.unscale_action(batch.actions.numpy()))
    np.testing.assert_allclose(batch.rewards.ravel(), expected, atol=1e-6)


def test_the_wrapper_order_that_breaks_sb3s_own_buffer_is_refused():
    with pytest.raises(ValueError, match="other way round"):
        tiny_model("SAC", VecFrameStack(VecNormalize(vec(Counter)), 2)).learn(8, callback=known())


def test_files_saved_at_any_moment_hold_nothing_of_ours(tmp_path):
    def save(hook):
        hook.model.save(tmp_path / f"end_{hook.num_timesteps}.zip")
        hook.model.save_replay_buffer(tmp_path / f"end_{hook.num_timesteps}.pkl")

    model = tiny_model("SAC", vec(Counter))
    model.learn(
        24, callback=[known(), Hook(rollout_end=save), CheckpointCallback(5, tmp_path, save_replay_buffer=True)]
    )
    assert len(list(tmp_path.iterdir())) == 10
    for path in tmp_path.glob("*.pkl"):
        assert b"sb3_adversarial" not in path.read_bytes()
    for path in tmp_path.glob("*.zip"):
        assert b"sb3_adversarial" not in zipfile.ZipFile(path).read("data")
        assert not {"train", "_excluded_save_params"} & vars(SAC.load(path)).keys()


@pytest.mark.parametrize("where", ["nowhere", "step", "train", "rollout_end"])
def test_after_learn_the_model_is_an_ordinary_one(where):
    model = tiny_model("SAC", vec(Counter))
    buffer, attributes, plain_step = model.replay_buffer, set(vars(model)), model.critic.optimizer.step

    def interrupt(*_):
        if model.num_timesteps >= 24:
            raise KeyboardInterrupt

    if where == "train":
        model.critic.optimizer.step = interrupt
    if where == "nowhere":
        model.learn(32, callback=known())
    else:
        with pytest.raises(KeyboardInterrupt):
            model.learn(32, callback=[known(), Hook(**{where: interrupt} if where != "train" else {})])
    assert model.replay_buffer is buffer
    rewards = []
    model.critic.optimizer.step = lambda: (rewards.append(model.replay_buffer.sample(8).rewards), plain_step())
    model.learn(24)
    assert set(vars(model)) - attributes <= {"_logger", "_num_timesteps_at_start"}
    assert (th.cat(rewards) == 100).all()


@pytest.mark.parametrize("name", ["SAC", "TQC", "CrossQ"])
def test_the_entropy_coefficient_waits_with_the_actor(name):
    def learned(steps):
        callback = tiny_callback("GAIL", random_demonstrations(Noise()), warmup_steps=32)
        return tiny_model(name, vec(Noise), policy_kwargs={}).learn(steps, callback).log_ent_coef.item()

    assert learned(32) == 0 != learned(64)
