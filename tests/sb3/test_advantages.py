"""Recomputed advantages are SB3's, or those of the user's own buffer."""

import copy

import numpy as np
import torch as th
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.buffers import RolloutBuffer

from sb3_adversarial.sb3.learners.advantages import recompute_advantages

SPACE = spaces.Box(-1, 1, (1,))


@given(st.integers(1, 9), st.integers(1, 3), st.floats(0, 1), st.floats(0, 1), st.integers(0, 999))
def test_they_equal_sb3s_to_the_bit(n_steps, n_envs, gamma, gae_lambda, seed):
    rng, ours = np.random.default_rng(seed), RolloutBuffer(n_steps, SPACE, SPACE, "cpu", gae_lambda, gamma, n_envs)
    ours.rewards[:], ours.values[:] = rng.normal(size=(2, n_steps, n_envs))
    ours.episode_starts[:] = rng.random((n_steps, n_envs)) < 0.3
    last_values, dones = th.tensor(rng.normal(size=(n_envs, 1)), dtype=th.float32), rng.random(n_envs) < 0.5
    theirs = copy.deepcopy(ours)
    recompute_advantages(ours, last_values, dones)
    theirs.compute_returns_and_advantage(last_values, dones)
    assert np.array_equal(ours.advantages, theirs.advantages) and np.array_equal(ours.returns, theirs.returns)


def test_a_buffer_with_its_own_estimator_keeps_it():
    class Myopic(RolloutBuffer):
        def compute_returns_and_advantage(self, last_values, dones):
            self.advantages = 2 * self.rewards

    buffer = Myopic(2, SPACE, SPACE, "cpu")
    buffer.rewards[:, 0] = [1, 3]
    recompute_advantages(buffer, th.zeros(1), np.zeros(1, bool))
    assert buffer.advantages.ravel().tolist() == [2, 6]
