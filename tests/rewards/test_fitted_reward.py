"""``fit_reward``, and new policies that learn from it."""

import pickle

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from sb3_adversarial import (
    Demonstrations,
    LearnedReward,
    LearnedRewardWrapper,
    TrainDiscriminatorCallback,
    VecLearnedReward,
    behavior_clone,
    prepare_retraining,
)
from sb3_adversarial.rewards.fitting.sources import means_to_end
from sb3_adversarial.rewards.task_reward import Peak, TaskReward
from tests.tasks import (
    Exit,
    Hook,
    Line,
    Match,
    Noise,
    Target,
    mean_return,
    quick_ppo,
    random_demonstrations,
    tiny_callback,
    tiny_model,
    vec,
    weights,
)

FITS_REWARDS = True
QUICK = {"n_steps": 16, "batch_size": 128, "n_epochs": 4, "learning_rate": 5e-3}


def warm_started(task, expert, **kwargs):
    """A run that has never seen a beginner."""
    behavior_clone(model := quick_ppo(vec(task, 6), learning_rate=0, batch_size=192), expert, epochs=100)
    model.learn(192, callback := tiny_callback("GAIL", expert, **kwargs))
    return callback


@pytest.fixture(scope="module")
def fitted():
    return warm_started(Line, Line.demonstrations()).fit_reward()


@pytest.fixture(scope="module")
def of_states(fitted):
    return fitted.of_states()


def test_the_peak_by_hand():
    peak = Peak(2)
    peak.target.data = th.tensor([1.0, 2.0])
    peak.weights.data = th.tensor([2.0, 0.0])
    assert peak(th.tensor([[1.0, 2.0], [2.0, 1.0]])).tolist() == pytest.approx([0, -np.log(5)])


def test_progress_is_that_of_the_best_expert_state_nearby():
    network = TaskReward(spaces.Box(-9, 9, (1,)), spaces.Discrete(2), 0.9, inputs=["obs"])
    network.expert_states[1:] = 4
    network.progress[0] = 0.5
    # The states 0 and 4 have progress 0.5 and 1, and each counts 1 / (1 + 2 × distance).
    assert network.progress_near(th.tensor([[-1.0], [2.0]])).tolist() == pytest.approx([0.5 / 3, 1 / 5], abs=1e-3)


def test_it_teaches_a_beginner_after_a_warm_start(fitted):
    model = prepare_retraining(Line, fitted, seed=0, model_kwargs=QUICK).learn(10_000)
    assert fitted.inputs == ("obs", "action") and mean_return(model, Line()) == pytest.approx(3, abs=0.4)


def test_a_reward_of_states_survives_reversed_dynamics(of_states):
    model = prepare_retraining(lambda: Line(-1), of_states, seed=0, model_kwargs=QUICK).learn(6000)
    assert of_states.inputs == ("obs",) and mean_return(model, Line(-1)) == pytest.approx(3, abs=0.5)


def test_it_falls_away_from_the_expert_and_ignores_what_does_not_matter(of_states):
    positions = np.arange(-6, 13.0)
    along, beside = (of_states(np.c_[positions, np.full(19, noise)]) for noise in (-1, 1))
    assert positions[along.argmax()] == 3 and (np.diff(along[:10]) > 0).all() and (np.diff(along[9:]) < 0).all()
    assert np.abs(along - beside).max() < 0.1 * (along[9] - along[6])


def test_it_peaks_at_a_goal_that_no_demonstration_had():
    reward = warm_started(Target, Target.demonstrations()).fit_reward().of_states()
    positions = np.arange(-8, 9.0)
    for goal in (-6, 1, 7):
        assert positions[reward(np.c_[positions, np.full(17, goal)]).argmax()] == goal


def test_actions_are_penalised_within_a_bound_and_only_where_states_do_not_suffice(fitted, monkeypatch):
    monkeypatch.setattr("sb3_adversarial.rewards.fitting.noisy_play.NOISE", np.array([0, 1, 1, 1, 1, 1]))
    brittle = warm_started(Line, Line.demonstrations()).fit_reward()
    steady_costs, (right, near, wrong) = (
        reward.of_states()(np.zeros(2)) - reward(np.zeros((3, 2)), np.array([1.0, 0.5, -1.0]))
        for reward in (fitted, brittle)
    )
    assert steady_costs == pytest.approx(0, abs=1e-5) and not fitted.model.judges_actions()
    assert -1e-5 < right < near < wrong == pytest.approx(3)


@pytest.mark.parametrize(("expert_exits", "length"), [(True, 4), (False, 20)])
def test_a_new_policy_ends_its_episodes_if_the_expert_does(expert_exits, length):
    expert = Demonstrations.record(lambda _: int(expert_exits), Exit(), 10)
    reward = warm_started(Exit, expert).fit_reward().of_states()
    assert mean_return(prepare_retraining(Exit, reward, seed=0, model_kwargs=QUICK).learn(8000), Exit(), 1) == length


@pytest.mark.parametrize(
    ("lengths", "expected"),
    [([40, 45, 50], True), ([40, 45, 100], True), ([90, 95, 100], False), ([40, 100, 100], False)],
)
def test_an_expert_that_fails_just_before_the_time_limit_does_not_mean_to_end(lengths, expected):
    assert means_to_end(np.array(lengths) < 100, np.array(lengths)) == expected


def test_either_of_two_ways_can_be_good():
    reward = warm_started(Line, Demonstrations.record(lambda obs: np.sign(obs[:1]), Line(), 20, seed=0)).fit_reward()
    left, middle, right = reward.of_states()(np.array([[-7, 0], [0, 0], [7, 0]]))
    assert min(left, right) > middle + 0.5


class Ledge(Line):
    """The episode ends at the goal, 3, and also by a fall at −1."""

    def step(self, action):
        obs, reward, _, truncated, info = super().step(action)
        return obs, reward, not -1 < self.position < 3, truncated, info


def test_an_ending_is_worth_more_where_the_expert_ends():
    reward = warm_started(Ledge, Demonstrations.record(lambda _: [0.8], Ledge(), 20, seed=0)).fit_reward()
    fall, arrival = reward.termination_reward(0.9, np.array([[-0.7, 0], [2.6, 0]])) / 9
    beginner = reward(np.tile([-0.7, 0], (21, 1)), np.linspace(-1, 1, 21)).mean()
    assert fall < beginner < reward(np.array([2.6, 0]), np.array([0.8])) < arrival
    for wrapped in (LearnedRewardWrapper(Ledge(), reward, 0.9), VecLearnedReward(vec(Ledge, 1), reward, 0.9)):
        is_single, done = isinstance(wrapped, gym.Env), False
        obs = wrapped.reset()[0]
        while not done:
            before, step = obs, wrapped.step(np.float32([-1] if is_single else [[-1]]))
            obs, earned, done = step[:3] if is_single else (column[0] for column in step[:3])
        assert earned == pytest.approx(reward(before, [-1]) + reward.termination_reward(0.9, before), rel=1e-5)


def test_it_is_saved_whole_and_loads_with_the_snapshots_custom_objects(of_states, tmp_path):
    of_states.save(tmp_path / "reward.zip")
    loaded = LearnedReward.load(tmp_path / "reward.zip", custom_objects={"discriminator": "AIRL", "net_arch": [3]})
    obs = np.random.default_rng(0).normal(size=(5, 2))
    for copy in (loaded, pickle.loads(pickle.dumps(of_states))):
        assert (copy(obs) == of_states(obs)).all() and copy.termination_reward() == of_states.termination_reward()


def test_it_is_a_guest_keeps_to_its_budget_and_never_reads_the_true_reward():
    def run(true_reward):
        env = VecNormalize(vec(Noise, 2, reward=true_reward), norm_reward=False)
        model = tiny_model("PPO", env).learn(32, callback := tiny_callback("AIRL", random_demonstrations(Noise())))

        def state():
            streams = th.get_rng_state().tolist(), np.random.get_state()[1].tolist()
            return streams, weights(model.policy).tolist(), env.obs_rms.count, env.training, model.policy.training

        before, reward = state(), callback.fit_reward(steps=100)
        assert state() == before and model.num_timesteps == 32
        assert 90 <= sum(map(len, env.get_attr("log"))) - 32 <= 100
        model.learn(16, callback, reset_num_timesteps=False)
        return reward(np.full(3, 2.0), np.zeros(2))

    assert run(1.0) == run(-50.0)


def test_the_memory_is_bounded_spans_the_run_and_survives_a_resume(tmp_path):
    expert = Line.demonstrations()
    tiny_model("A2C", vec(Line)).learn(16 * 70, callback := tiny_callback("GAIL", expert, gradient_steps=1))
    memory = callback._state.adversary.reservoir
    assert (len(memory.samples), memory.interval) == (35, 2)
    callback.save(tmp_path / "callback.zip")
    with pytest.warns(UserWarning, match="no environment to play in"):
        resumed = TrainDiscriminatorCallback.load(tmp_path / "callback.zip", expert).fit_reward().of_states()
    assert resumed(np.ones(2)) == callback.fit_reward(steps=0).of_states()(np.ones(2))
    assert resumed(np.array([3, 0])) > resumed(np.zeros(2))


IMAGE = spaces.Box(0, 255, (36, 36, 1), np.uint8)
PARTS = spaces.Dict({"a": spaces.Discrete(3), "b": spaces.Box(-1, 1, (2,))})


@pytest.mark.parametrize(
    ("name", "kind", "obs", "action", "options"),
    [
        ("SAC", "AIRL", PARTS, None, {"obs_keys": ["b"]}),
        ("DQN", "Wasserstein", spaces.Discrete(4), spaces.Discrete(3), {}),
        ("MaskablePPO", "VAIL", None, spaces.MultiDiscrete([2, 3]), {}),
        ("MaskablePPO", "PUGAIL", None, spaces.MultiBinary(2), {}),
        ("RecurrentPPO", "AMP", None, None, {"features": [0, 2]}),
        ("PPO", "FAIRL", IMAGE, spaces.Discrete(2), {"spectral_norm": True}),
    ],
)
def test_any_learner_discriminator_and_space(name, kind, obs, action, options, tmp_path, monkeypatch):
    monkeypatch.setattr("sb3_adversarial.rewards.fitting.fit._MOST_STEPS", 6)
    task = {"observation_space": obs, "action_space": action}
    expert = random_demonstrations(Noise(**task))
    tiny_model(name, vec(Noise, **task)).learn(
        32, callback := tiny_callback(kind, expert, discriminator_kwargs=options)
    )
    (reward := callback.fit_reward(steps=60)).save(tmp_path / "reward.zip")
    steps = expert.transitions()
    values = LearnedReward.load(tmp_path / "reward.zip")(steps.obs, steps.actions)
    assert values.std() > 0 and values == pytest.approx(reward(steps.obs, steps.actions), abs=1e-5)


def test_some_columns_of_a_task_that_never_terminates():
    callback = tiny_callback("AMP", Line.demonstrations(), discriminator_kwargs={"features": [0]}, absorbing=False)
    tiny_model("PPO", vec(Line), gamma=1).learn(16, callback)
    reward = callback.fit_reward(steps=0)
    assert reward(np.array([3, 1])) == reward(np.array([3, -1])) > reward(np.zeros(2)) > reward.termination_reward()


def test_stacked_frames_and_demonstrations_without_actions():
    states = Demonstrations.load(Line.demonstrations(), actions=False)
    tiny_model("PPO", VecFrameStack(vec(Line), 2)).learn(16, callback := tiny_callback("GAIL", states))
    with pytest.raises(ValueError, match="fit_reward"):
        callback.reward.of_states()
    reward = callback.fit_reward(steps=300)
    assert reward(np.array([3, 0, 3, 0])) > reward(np.zeros(4))


def test_it_does_not_play_in_the_middle_of_a_rollout():
    callback = tiny_callback("GAIL", Line.demonstrations())
    with pytest.raises(RuntimeError, match="no discriminator yet"):
        callback.fit_reward()
    with pytest.raises(ValueError, match="steps=0"):
        tiny_model("PPO", vec(Line)).learn(32, [callback, Hook(rollout_end=lambda _: callback.fit_reward(steps=60))])


@pytest.mark.skipif(not th.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize("form", ["vector", "image"])
def test_fitting_on_cuda(form):
    expert = Match.demonstrations(form=form)
    tiny_model("PPO", vec(Match, form=form), device="cuda").learn(32, callback := tiny_callback("GAIL", expert))
    reward, steps = callback.fit_reward(), expert.transitions()
    assert (reward(steps.obs, steps.actions) > reward(steps.obs, 1 - steps.actions)).all()
