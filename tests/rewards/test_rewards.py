"""The exported reward, the environments that use it, and distances between rewards."""

import pickle

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.vec_env import VecNormalize

from sb3_adversarial import (
    Demonstrations,
    LearnedReward,
    LearnedRewardWrapper,
    TrainDiscriminatorCallback,
    Transitions,
    VecLearnedReward,
    epic_distance,
    reward_correlation,
)
from tests.tasks import (
    Counter,
    Exit,
    KnownReward,
    Line,
    Noise,
    mean_return,
    quick_ppo,
    random_demonstrations,
    tiny_callback,
    tiny_model,
    vec,
)


def trained(kind="AIRL", env_class=Noise, **kwargs):
    callback = tiny_callback(kind, random_demonstrations(env_class()), discriminator_kwargs=kwargs)
    tiny_model("PPO", vec(env_class), gamma=0.5).learn(32, callback)
    return callback


STEPS = random_demonstrations(Noise(), 20).transitions()


def test_airl_exports_g_and_on_request_its_shaped_form():
    callback = trained(inputs=["obs"])
    airl, reward = callback.discriminator, callback.reward
    batch = airl.encode(STEPS)
    with th.no_grad():
        g, h, next_h = (x.numpy() for x in (airl.network(batch.obs), *map(airl.potential, (batch.obs, batch.next_obs))))
    np.testing.assert_allclose(reward(STEPS.obs), g, atol=1e-6)
    shaped = reward.shaped()(STEPS.obs, None, STEPS.next_obs, terminated=STEPS.terminated)
    np.testing.assert_allclose(shaped, g + 0.5 * ~STEPS.terminated * next_h - h, atol=1e-6)


def test_it_takes_one_step_or_a_batch_and_only_what_it_depends_on():
    reward = trained("GAIL").reward
    one = reward(STEPS.obs[0], STEPS.actions[0])
    assert isinstance(one, float) and one == pytest.approx(reward(STEPS.obs, STEPS.actions, "unused")[0], abs=1e-6)
    assert reward(STEPS.obs[:1], STEPS.actions[:1]).shape == (1,)
    for arguments, message in [
        ((STEPS.obs,), "action was not given"),
        ((STEPS.obs[:, :2], STEPS.actions), r"must have shape \(3,\)"),
        ((STEPS.obs, STEPS.actions[1:]), "one length"),
    ]:
        with pytest.raises(ValueError, match=message):
            reward(*arguments)


def test_a_snapshot_is_frozen():
    callback = trained(inputs=["obs"])
    snapshot = callback.reward
    before = snapshot(STEPS.obs)
    callback.model.learn(32, callback)
    np.testing.assert_array_equal(snapshot(STEPS.obs), before)
    assert not np.allclose(callback.reward(STEPS.obs), before)


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(1, 5, (3,)),
        spaces.Discrete(4),
        spaces.Box(0, 255, (36, 36, 3), np.uint8),
        spaces.Dict({"joints": spaces.Box(1, 5, (2,)), "mode": spaces.MultiDiscrete([2, 3])}),
    ],
)
def test_it_saves_and_loads_without_pickle(tmp_path, monkeypatch, space):
    reward = trained(env_class=lambda: Noise(space), spectral_norm=True, activation_fn=th.nn.Tanh).reward
    reward.save(tmp_path / "reward.zip")
    monkeypatch.setattr(pickle, "load", None)
    loaded, steps = LearnedReward.load(tmp_path / "reward.zip"), random_demonstrations(Noise(space)).transitions()
    np.testing.assert_array_equal(loaded(steps.obs, steps.actions), reward(steps.obs, steps.actions))
    assert loaded.termination_reward() == reward.termination_reward() != 0


def test_a_users_function_is_asked_for_when_loading(tmp_path):
    def squares(obs):
        return obs**2

    reward = trained("AMP", features=squares).reward
    reward.save(path := tmp_path / "reward.zip")
    with pytest.raises(ValueError, match=r"custom_objects=\{'features'"):
        LearnedReward.load(path)
    loaded = LearnedReward.load(path, custom_objects={"features": squares})
    np.testing.assert_array_equal(loaded(STEPS.obs, None, STEPS.next_obs), reward(STEPS.obs, None, STEPS.next_obs))


def test_a_damaged_or_wrong_file_is_named(tmp_path):
    callback = trained()
    callback.save(tmp_path / "callback.zip")
    callback.model.save(tmp_path / "model.zip")
    callback.reward.save(cut := tmp_path / "cut.zip")
    cut.write_bytes(cut.read_bytes()[:-100])
    for name, problem in {"callback": "is a callback file", "model": "is not a reward", "cut": "is damaged"}.items():
        with pytest.raises(ValueError, match=f"{name}.zip {problem}"):
            LearnedReward.load(tmp_path / f"{name}.zip")


@pytest.mark.skipif(not th.cuda.is_available(), reason="needs CUDA")
def test_it_loads_on_cuda(tmp_path):
    (reward := trained(inputs=["obs"]).reward).save(tmp_path / "reward.zip")
    np.testing.assert_allclose(
        LearnedReward.load(tmp_path / "reward.zip", "cuda")(STEPS.obs), reward(STEPS.obs), atol=1e-4
    )


# s + 2 s′ + a with a clipped to 0.5. The termination adds 3 γ / (1 − γ) = 9; the time-out adds nothing.
EXPECTED = [2.5, 5.5 + 9, 32.5, 35.5, 38.5, 62.5]


@pytest.mark.parametrize("normalized", [False, True])
def test_the_vector_wrapper_gives_hand_computed_rewards(normalized):
    inner = VecNormalize(vec(Counter, 1), norm_reward=False) if normalized else vec(Counter, 1)
    env = VecLearnedReward(inner, trained(KnownReward, Counter).reward, gamma=0.75)
    env.reset()
    _, rewards, _, infos = zip(*(env.step(np.float32([[7]])) for _ in EXPECTED), strict=True)
    np.testing.assert_allclose(np.ravel(rewards), EXPECTED, rtol=1e-5)
    assert {info[0]["original_reward"] for info in infos} == {100}


@pytest.mark.filterwarnings("ignore:norm_reward was turned off")
def test_an_off_policy_model_samples_the_learned_reward_with_vecnormalize_inside():
    env = VecLearnedReward(VecNormalize(vec(Counter, 1)), trained(KnownReward, Counter).reward, gamma=0.75)
    model = tiny_model("SAC", env, train_freq=1)
    model.action_space.sample = lambda: np.float32([0.5])
    batch = model.learn(6).replay_buffer.sample(200, model.get_vec_normalize_env())
    assert sorted(set(batch.rewards.ravel().tolist())) == pytest.approx(sorted(EXPECTED))


def test_a_reward_under_spectral_norm_can_be_sent_to_another_process():
    reward = trained(spectral_norm=True).reward.shaped()
    steps = STEPS.obs, STEPS.actions, STEPS.next_obs
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(reward))(*steps), reward(*steps))


def test_so_does_the_single_one():
    env, rewards = LearnedRewardWrapper(Counter(), trained(KnownReward, Counter).reward, gamma=0.75), []
    env.reset()
    for _ in EXPECTED:
        _, reward, terminated, truncated, info = env.step(np.float32([7]))
        rewards.append(reward)
        if terminated or truncated:
            env.reset()
    assert rewards == EXPECTED and info["original_reward"] == 100


def test_only_the_spaces_that_it_reads_must_match():
    other_actions = vec(Noise, action_space=spaces.Discrete(2))
    VecLearnedReward(other_actions, trained(inputs=["obs"]).reward)
    with pytest.raises(ValueError, match=r"action space Box.*has Discrete\(2\)"):
        VecLearnedReward(other_actions, trained().reward)
    with pytest.raises(ValueError, match="observation space"):
        LearnedRewardWrapper(Counter(), trained().reward)


def test_a_state_only_reward_teaches_a_new_policy_under_reversed_dynamics():
    callback = TrainDiscriminatorCallback("AIRL", Line.demonstrations(), discriminator_kwargs={"inputs": ["obs"]})
    imitator = quick_ppo(vec(Line, 8)).learn(5000, callback)
    relearned = quick_ppo(VecLearnedReward(vec(Line, 8, direction=-1), callback.reward)).learn(6000)
    assert mean_return(relearned, Line(-1)) == pytest.approx(3, abs=1)
    assert mean_return(imitator, Line(-1)) < 0


@pytest.mark.parametrize(("expert_action", "shortest", "longest"), [(1, 4, 5), (0, 16, 20)])
def test_the_exported_reward_keeps_the_experts_view_of_ending(expert_action, shortest, longest):
    expert = Demonstrations.record(lambda _: expert_action, Exit(), 10)
    callback = TrainDiscriminatorCallback("AIRL", expert, discriminator_kwargs={"inputs": ["obs"]})
    quick_ppo(vec(Exit, 8)).learn(3000, callback)
    relearned = quick_ppo(VecLearnedReward(vec(Exit, 8), callback.reward)).learn(5000)
    assert shortest <= mean_return(relearned, Exit()) <= longest


def base(obs, action, next_obs):
    return np.sin(obs[:, 0]) + action[:, 0] * next_obs[:, 1]


@given(st.floats(0.01, 100), st.floats(-100, 100), st.floats(-10, 10), st.floats(0, 1))
def test_epic_ignores_shaping_and_positive_affine_changes(scale, shift, potential, gamma):
    def changed(obs, action, next_obs):
        here, there = (potential * x[:, 2].astype(float) ** 2 for x in (obs, next_obs))
        return scale * base(obs, action, next_obs).astype(float) + shift + gamma * there - here

    assert epic_distance(base, changed, STEPS, gamma, n_samples=8) < 1e-4
    assert epic_distance(base, lambda *step: -changed(*step), STEPS, gamma, n_samples=8) > 1 - 1e-4


def test_hand_computed_distances():
    # Rewards of the action alone are their own canonical form, and these two have ρ = 0.5.
    steps = Transitions(np.zeros((3, 1)), np.float32([[1, 1], [2, 3], [3, 2]]), np.zeros((3, 1)), np.zeros(3, bool))
    first, second = (lambda _, action, __, column=column: action[:, column] for column in (0, 1))
    assert reward_correlation(first, second, steps) == pytest.approx(0.5)
    assert epic_distance(first, second, steps, 0.9) == pytest.approx(0.5)
    with pytest.raises(ValueError, match="constant"):
        reward_correlation(first, lambda obs, *_: obs[:, 0], steps)


def test_epic_sees_through_airls_shaping_and_correlation_does_not():
    reward = trained().reward
    assert epic_distance(reward, reward.shaped(), STEPS, reward.gamma, n_samples=8) < 1e-3
    assert reward_correlation(reward, reward.shaped(), STEPS) < 0.99
