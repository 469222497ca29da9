"""Other people's files, against the figures that their sources give."""

import gymnasium as gym
import numpy as np
import pytest

from sb3_adversarial import Demonstrations


@pytest.mark.parametrize(
    ("file", "env", "episodes", "terminated", "mean_return"),
    [
        ("public/imitation_pendulum.npz", "Pendulum-v1", 56, 0, -189),
        ("public/imitation_cartpole.npz", "CartPole-v1", 57, 42, 473),
        ("public/sb2_pendulum.npz", "Pendulum-v1", 100, 0, -150),
        ("recorded/Acrobot-v1.npz", "Acrobot-v1", 50, 50, -75.6),
        ("recorded/Hopper-v5.npz", "Hopper-v5", 50, 45, 1499),
    ],
)
@pytest.mark.filterwarnings("ignore:The demonstrations' actions leave")
def test_without_hints(expert_data, file, env, episodes, terminated, mean_return):
    expert = Demonstrations.load(expert_data / file)
    assert (expert.n_episodes, expert.transitions().terminated.sum()) == (episodes, terminated)
    assert expert.returns.mean() == pytest.approx(mean_return, abs=0.6)
    assert all("clipped" in doubt for doubt in expert.check(env))


def replayed(env_id, steps, rows):
    """Where the real dynamics lead from each row's observation and action."""
    env = gym.make(env_id).unwrapped
    for row in rows:
        env.reset()
        env.state = steps.obs[row]
        yield env.step(int(steps.actions[row]))[0]


def test_two_text_files_whose_ends_are_not_marked(expert_data):
    expert = Demonstrations.load(expert_data / "public/cartpole_text")
    steps = expert.transitions()
    assert len(steps) == 3997 and steps.next_obs is None and expert.check("CartPole-v1") == []
    np.testing.assert_allclose(list(replayed("CartPole-v1", steps, range(100))), steps.obs[1:101], atol=1e-5)


def test_a_person_at_a_keyboard(expert_data):
    path = expert_data / "public/mountaincar_keyboard.npy"
    with pytest.raises(ValueError, match=r"observations=\[0, 1\], actions=2"):
        Demonstrations.load(path)
    hints = {"observations": [0, 1], "actions": 2, "action_shift": 1, "terminal_when": lambda obs: obs[:, 0] >= 0.5}
    steps = Demonstrations.load(path, **hints).transitions()
    assert steps.terminated.sum() == 20
    np.testing.assert_allclose(list(replayed("MountainCar-v0", steps, range(len(steps)))), steps.next_obs, atol=1e-5)
