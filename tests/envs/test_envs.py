"""The paper's tasks."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import sb3_adversarial.envs  # noqa: F401

pytest.importorskip("mujoco")


def make(name):
    return gym.make(f"sb3_adversarial/{name}-v0")


@pytest.mark.filterwarnings("ignore:.*infinity")
@pytest.mark.parametrize(
    ("name", "steps"), [("PointMazeLeft", 100), ("PointMazeRight", 100), ("Ant", 500), ("DisabledAnt", 500)]
)
def test_gymnasiums_checker(name, steps):
    env = make(name)
    check_env(env.unwrapped, skip_render_check=True)
    assert env.spec.max_episode_steps == steps


@pytest.mark.parametrize(("name", "open_side"), [("PointMazeLeft", 1), ("PointMazeRight", -1)])
@pytest.mark.parametrize("side", [-1, 0, 1])
def test_the_barrier_is_open_on_one_side(name, open_side, side):
    env = make(name)
    np.testing.assert_allclose(env.reset(seed=0)[0], [0.3, 0])
    for action in [(side, 0)] * 20 + [(0, 1)] * 30:
        obs = env.step(np.float32(action))[0]
    assert (obs[1] > 0.3) == (side == open_side)


def test_the_mazes_reward():
    env = make("PointMazeLeft")
    env.reset(seed=0)
    assert env.step(np.float32([1, -1]))[1] == pytest.approx(-0.5 - 0.002)


def test_the_ants_reward():
    env = make("Ant")
    obs, _ = env.reset(seed=0)
    for _ in range(20):
        speed, (obs, reward, *_) = obs[13], env.step(np.full(8, 0.5, np.float32))
    assert obs[27:].any() and reward == pytest.approx(speed - 0.02 - 0.0005 * np.square(obs[27:]).sum())


def test_two_of_the_disabled_ants_legs_are_short_and_weak():
    whole, disabled = (make(name).unwrapped.model for name in ("Ant", "DisabledAnt"))
    assert whole.actuator_gear[:, 0].tolist() == [30] * 8
    assert sorted(disabled.actuator_gear[:, 0]) == [1] * 4 + [30] * 4
    np.testing.assert_array_equal(whole.actuator_trnid, disabled.actuator_trnid)
    halved = np.isclose(disabled.geom_size[:, 1] * 2, whole.geom_size[:, 1]) & (whole.geom_size[:, 1] > 0)
    assert halved.sum() == 4 and (disabled.geom_pos[halved, 1] < 0).all()
