"""The terms for being near the expert's states and endings, against hand-computed values."""

import numpy as np
import pytest
from gymnasium import spaces

from sb3_adversarial import Demonstrations
from sb3_adversarial.core.state_features import StateFeatures
from sb3_adversarial.rewards.neighbors import NearestNeighbors
from tests.tasks import Counter, Hook, tiny_callback, tiny_model


def test_distances_are_in_the_experts_deviations_and_ignore_its_constant_columns():
    states = np.array([[0, 100, 5], [2, 300, 5.0]])
    distances = NearestNeighbors(states, StateFeatures(states, spaces.Box(-np.inf, np.inf, (3,))))
    points = np.array([[0, 100, 99], [5, 700, 5], [1e9, 300, 5]])
    for _ in range(2):  # The second time they are remembered.
        np.testing.assert_allclose(distances(points), [0, 5 / 2**0.5, 9 / 2**0.5], rtol=1e-6)


def test_images_and_discrete_values():
    space = spaces.Dict(image=spaces.Box(0, 255, (64, 64, 3), np.uint8), kind=spaces.Discrete(3))

    def observations(places):
        images = np.zeros((len(places), 64, 64, 3), np.uint8)
        for image, place in zip(images, places, strict=True):
            image[place : place + 8] = 255
        return {"image": images, "kind": np.arange(len(places)) % 2}

    expert = observations([0, 8])
    same, near, far = NearestNeighbors(expert, StateFeatures(expert, space))(observations([0, 10, 40]))
    assert same == 0 < near < far / 2


def test_the_rollouts_rewards():
    # The expert visits 0 and 4, whose deviation is 2, and terminates from 4 in one step of two.
    expert = Demonstrations.from_arrays(np.float32([[0], [4]]), np.float32([[0], [0]]), terminals=[False, True])
    model, seen = tiny_model("PPO", Counter(), n_steps=4, batch_size=4, gamma=0.75), []
    callback = tiny_callback("GAIL", expert, reward_weight=0, neighbor_weight=3, ending_weight=2)
    model.learn(4, [callback, Hook(rollout_end=lambda _: seen.append(model.rollout_buffer.rewards.ravel().copy()))])
    # The policy visits 0, 1 (where it terminates), 10 and 11.
    ending = 2 * 0.75 / 0.25 / (1 + (2 * 1.5) ** 2)
    assert seen[0] == pytest.approx([3, 3 / 2 + ending, 3 / 7, 3 / 8])


def test_an_ending_is_worth_less_while_the_policy_ends_more_often_than_the_expert():
    states = np.float32([[0], [4]] * 3 + [[0], [1]])
    expert = Demonstrations.from_arrays(states, 0 * states, terminals=np.arange(8) == 7)
    model, seen = tiny_model("PPO", Counter(), n_steps=4, batch_size=4, gamma=0.75), []
    callback = tiny_callback("GAIL", expert, reward_weight=0, ending_weight=1)
    model.learn(4, [callback, Hook(rollout_end=lambda _: seen.append(model.rollout_buffer.rewards.ravel().copy()))])
    assert seen[0] == pytest.approx([0, 3 * (1 / 8) / (1 / 4), 0, 0])
