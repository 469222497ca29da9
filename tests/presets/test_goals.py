"""The off-policy preset on a task whose observations hold a goal."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import TD3

from sb3_adversarial import Demonstrations, export_onnx, prepare
from sb3_adversarial.sb3.td3_policy import ImitationTD3Policy, actor_learning_rate
from tests.tasks import Line, Target, mean_return

SMALL = {"net_arch": [32, 32], "averaged_steps": 50}


class Reach(gym.Env):
    """A point in space moves to a goal, which is observed in ``unit``. The return is minus the last distance."""

    action_space = spaces.Box(-1, 1, (3,))
    observation_space = spaces.Dict(
        {"goal": spaces.Box(-np.inf, np.inf, (3,), np.float64), "point": spaces.Box(-np.inf, np.inf, (1, 3))}
    )

    def __init__(self, unit=1.0):
        self.unit = unit

    def observe(self):
        return {"goal": (self.goal + 100) / self.unit, "point": np.float32([self.point])}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.point, self.goal = self.np_random.uniform(-2, 2, (2, 3))
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        self.point = self.point + action / 2
        self.time += 1
        is_last = self.time == 20
        return self.observe(), -np.linalg.norm(self.point - self.goal) * is_last, False, is_last, {}

    def demonstrations(self):
        return Demonstrations.record(lambda _: np.clip(self.goal - self.point, -1, 1), self, 6, seed=0)


def prepared(unit=1.0):
    faster = {"learning_rate": lambda remaining: 4 * actor_learning_rate(remaining), "batch_size": 64}
    kwargs = {"model_kwargs": {"policy_kwargs": SMALL} | faster, "callback_kwargs": {"warmup_steps": 512}}
    return prepare(lambda: Reach(unit), Reach(unit).demonstrations(), preset="off-policy", seed=0, **kwargs)


def test_six_episodes_teach_it_to_reach_new_goals():
    """Without the frame, it ends as far from the goal as its clone does."""
    model, callback = prepared()
    assert mean_return(model, Reach()) < -1.3
    assert mean_return(model.learn(4096, callback), Reach()) > -1


def test_the_goals_units_do_not_matter():
    """It compares the networks' inputs, since a clone of so few episodes magnifies any rounding."""

    def inputs(unit):
        policy = prepared(unit)[0].policy
        obs, _ = policy.obs_to_tensor(Reach(unit).demonstrations().transitions().obs)
        return policy.actor.extract_features(obs, policy.actor.features_extractor)

    np.testing.assert_allclose(inputs(1e-4), inputs(1), atol=1e-5)


def test_a_task_without_a_goal_has_no_frame():
    model, _ = prepare(Line, Line.demonstrations(), preset="off-policy", model_kwargs={"policy_kwargs": SMALL})
    assert model.policy_kwargs["goal_frame"] is None


def test_statistics_that_are_given_as_by_an_older_clone_get_no_frame():
    obs = Target.demonstrations().transitions().obs
    statistics = {"": (obs.mean(axis=0).tolist(), obs.std(axis=0).tolist())}
    for given, has_frame in (({}, True), ({"statistics": statistics}, False)):
        kwargs = {"policy_kwargs": SMALL | given}
        model, _ = prepare(Target, Target.demonstrations(), preset="off-policy", model_kwargs=kwargs)
        assert ("goal_frame" in model.policy_kwargs) == has_frame


def test_saved_and_exported_policies_keep_the_frame(tmp_path):
    ort = pytest.importorskip("onnxruntime")
    model, _ = prepared()
    obs = Reach().demonstrations().transitions().obs
    expected, _ = model.predict(obs, deterministic=True)
    model.save(tmp_path / "model.zip")
    model.policy.save(tmp_path / "policy.pt")
    for loaded in (TD3.load(tmp_path / "model.zip"), ImitationTD3Policy.load(tmp_path / "policy.pt", "cpu")):
        np.testing.assert_array_equal(loaded.predict(obs, deterministic=True)[0], expected)
    export_onnx(model, tmp_path / "policy.onnx")
    session = ort.InferenceSession(tmp_path / "policy.onnx")
    inputs = {f"obs.{key}": part for key, part in obs.items()}
    np.testing.assert_allclose(session.run(None, inputs)[0], expected, atol=1e-4)
