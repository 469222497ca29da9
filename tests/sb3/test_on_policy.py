"""The on-policy round: exact values, and what it must leave alone."""

import numpy as np
import pytest
import torch as th
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_adversarial import GAIL
from tests.tasks import (
    DISCRETE_ONLY,
    ON_POLICY,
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


def counter_rollout(callbacks, name="PPO", **model_kwargs):
    """Six steps: a termination, a time-out, and an open episode. V is 8 everywhere, and every action is 0.5."""
    model = tiny_model(name, vec(Counter, 1), n_steps=6, gamma=0.5, gae_lambda=0.5, **model_kwargs)
    with th.no_grad():
        model.policy.value_net.weight.zero_()
        model.policy.value_net.bias.fill_(8)
        model.policy.action_net.bias.fill_(100)
    seen = {}

    def keep(hook):
        buffer = hook.model.rollout_buffer
        seen.update({key: getattr(buffer, key)[:, 0].copy() for key in ("rewards", "advantages", "returns")})

    model.learn(6, callback=[*callbacks, Hook(rollout_end=keep)])
    return seen


def known(**kwargs):
    return tiny_callback(KnownReward, random_demonstrations(Counter()), normalize_reward=False, **kwargs)


# s + 2 s′ + a for 0→1, 1→2, 10→11, 11→12, 12→13 and 20→21; the termination adds γ / (1 − γ) × 3.
LEARNED = np.array([2.5, 5.5 + 3, 32.5, 35.5, 38.5, 62.5])
BOOTSTRAP = np.array([0, 0, 0, 0, 0.5 * 8, 0])


@pytest.mark.parametrize("name", ["PPO", "A2C", "RecurrentPPO"])
def test_rewards_advantages_and_returns_equal_hand_computed_values(name):
    seen = counter_rollout([known()], name, **({} if name == "A2C" else {"batch_size": 6}))
    np.testing.assert_allclose(seen["rewards"], [2.5, 8.5, 32.5, 35.5, 42.5, 62.5])
    # The TD errors are -1.5, 0.5, 28.5, 31.5, 34.5 and 58.5, and γλ is 0.25.
    advantages = np.array([-1.375, 0.5, 38.53125, 40.125, 34.5, 58.5])
    np.testing.assert_allclose(seen["advantages"], advantages)
    np.testing.assert_allclose(seen["returns"], advantages + 8)


def test_without_absorbing_a_termination_earns_nothing_extra():
    assert counter_rollout([known(absorbing=False)], "A2C")["rewards"][1] == 5.5


def test_weights_and_reward_scale_leave_the_bootstrap_alone():
    callback = tiny_callback(KnownReward, random_demonstrations(Counter()), reward_weight=2, env_reward_weight=0.1)
    rewards = counter_rollout([callback], "A2C")["rewards"]
    assert callback.metrics["reward_scale"] == pytest.approx(callback.metrics["policy_reward_std"])
    np.testing.assert_allclose(rewards, 2 * LEARNED / callback.metrics["reward_scale"] + 10 + BOOTSTRAP, rtol=1e-6)


@pytest.mark.parametrize("order", [1, -1])
def test_several_callbacks_add_up_and_the_bootstrap_counts_once(order):
    callbacks = [known(name="a", reward_weight=2, env_reward_weight=0.01), known(name="b", env_reward_weight=0.02)]
    np.testing.assert_allclose(counter_rollout(callbacks[::order], "A2C")["rewards"], 3 * LEARNED + 3 + BOOTSTRAP)


def test_weights_follow_their_schedules():
    # The only rollout ends with no progress remaining.
    callback = known(reward_weight=[5, 2], env_reward_weight=lambda remaining: 0.01 + remaining)
    np.testing.assert_allclose(counter_rollout([callback], "A2C")["rewards"], 2 * LEARNED + 1 + BOOTSTRAP)


def test_rewards_come_from_the_discriminator_that_was_just_trained():
    env, callback = vec(Noise, 1), tiny_callback(GAIL, random_demonstrations(Noise()), normalize_reward=False)
    checked = []

    def check(hook):
        obs, actions, _, terminated, truncated = map(np.array, zip(*env.envs[0].log[-8:], strict=True))
        expected = callback.reward(obs, actions) + terminated * callback.reward.termination_reward()
        kept = terminated | ~truncated
        np.testing.assert_allclose(hook.model.rollout_buffer.rewards[kept, 0], expected[kept], rtol=1e-5, atol=1e-6)
        checked.append(True)

    tiny_model("PPO", env).learn(24, callback=[callback, Hook(rollout_end=check)])
    assert len(checked) == 3


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("name", ON_POLICY)
def test_with_only_the_environment_reward_the_run_is_the_plain_algorithm(name, normalize):
    def run(with_callback):
        env = vec(Counter, discrete=name in DISCRETE_ONLY)
        model = tiny_model(name, VecNormalize(env) if normalize else env)
        expert = random_demonstrations(Counter(name in DISCRETE_ONLY))
        callback = tiny_callback("AIRL", expert, reward_weight=0, env_reward_weight=1)
        return weights(model.learn(48, callback=callback if with_callback else None).policy)

    assert th.equal(run(True), run(False))


def trained(seed=0, callback_seed=None, order=1):
    expert = random_demonstrations(Noise())
    callbacks = [tiny_callback(kind, expert, name=kind, seed=callback_seed) for kind in ("AIRL", "GAIL", "AMP")]
    return weights(tiny_model("PPO", vec(Noise), seed=seed).learn(48, callback=callbacks[::order]).policy)


def test_the_same_seed_gives_the_same_run_in_any_order_of_callbacks():
    assert th.equal(trained(), trained(order=-1))
    assert not th.equal(trained(), trained(seed=1))
    assert not th.equal(trained(), trained(callback_seed=1))


def test_a_second_learn_goes_on_with_the_same_discriminator():
    def run(*parts):
        model, callback = tiny_model("PPO", vec(Noise)), tiny_callback("AIRL", random_demonstrations(Noise()))
        for steps in parts:
            model.learn(steps, callback=callback, reset_num_timesteps=False)
        assert callback.metrics["rounds"] == 4
        return weights(callback.discriminator)

    assert th.equal(run(32, 32), run(64))


def test_a_stopped_rollout_is_dropped_and_joins_no_episodes():
    model, callback = tiny_model("A2C", vec(Counter, 1)), known()
    model.learn(100, callback=[callback, Hook(step=lambda hook: hook.num_timesteps != 10)])
    assert callback.metrics["rounds"] == 1
    model.learn(8, callback=callback, reset_num_timesteps=False)
    history = callback._run.adversary.history
    steps = history.take(np.arange(len(history)))
    assert len(steps) == 16
    np.testing.assert_array_equal(steps.next_obs, steps.obs + 1)


class NoTerminalObservation(DummyVecEnv):
    def step_wait(self):
        *step, infos = super().step_wait()
        return *step, [{key: info[key] for key in info if key != "terminal_observation"} for info in infos]


def test_a_missing_terminal_observation_matters_only_where_it_is_needed():
    expert = random_demonstrations(Counter())
    tiny_model("PPO", NoTerminalObservation([Counter])).learn(16, callback=(callback := tiny_callback("GAIL", expert)))
    assert callback.metrics["rounds"] == 2
    with pytest.raises(ValueError, match="terminal_observation"):
        tiny_model("PPO", NoTerminalObservation([Counter])).learn(16, callback=tiny_callback("AIRL", expert))
