"""Files of every format version still open whole."""

import json
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch as th

from sb3_adversarial import ContextEncoder, Demonstrations, LearnedReward, TrainDiscriminatorCallback
from sb3_adversarial.cli.main import main
from sb3_adversarial.core.archive import FORMAT_VERSIONS
from tests.tasks import Line, tiny_model, vec

FOLDER = Path(__file__).parent / "fixtures"
EXPERT = FOLDER / "demonstrations-v1.zip"


def every_version(kind, prefix=""):
    paths = [FOLDER / f"{prefix}{kind}-v{version}.zip" for version in range(1, FORMAT_VERSIONS[kind] + 1)]
    cases = [pytest.param(path, json.loads(path.with_suffix(".json").read_text()), id=path.stem) for path in paths]
    return pytest.mark.parametrize(("path", "facts"), cases)


def assert_rewards_as_saved(reward, facts):
    steps = Demonstrations.load(EXPERT).transitions()
    np.testing.assert_allclose(reward(steps.obs, steps.actions), facts["rewards"], atol=1e-5)
    np.testing.assert_allclose(reward.shaped()(steps.obs, steps.actions, steps.next_obs), facts["shaped"], atol=1e-5)
    assert reward.termination_reward() == pytest.approx(facts["termination"])


@every_version("demonstrations")
def test_demonstrations(path, facts):
    steps = Demonstrations.load(path).transitions()
    assert {name: getattr(steps, name).tolist() for name in facts} == facts


@every_version("reward")
def test_reward(path, facts):
    assert_rewards_as_saved(LearnedReward.load(path), facts)


@pytest.mark.parametrize("version", range(2, FORMAT_VERSIONS["reward"] + 1))
def test_fitted_reward(version, tmp_path):
    LearnedReward.load(FOLDER / f"fitted-v{version}.zip").save(tmp_path / "again.zip")
    reward = LearnedReward.load(tmp_path / "again.zip")
    steps = Demonstrations.load(EXPERT).transitions()
    facts = json.loads((FOLDER / f"fitted-v{version}.json").read_text())
    np.testing.assert_allclose(reward(steps.obs, steps.actions), facts["rewards"], atol=1e-4)
    np.testing.assert_allclose(reward.termination_reward(0.9, steps.obs), facts["terminations"], atol=1e-3)


@every_version("callback")
def test_callback(path, facts):
    assert_rewards_as_saved((callback := TrainDiscriminatorCallback.load(path, EXPERT)).reward, facts)
    tiny_model("PPO", gym.make("CartPole-v1")).learn(8, callback)
    assert callback.metrics["rounds"] == facts["rounds"] + 1
    assert callback.fit_reward().inputs == ("obs", "action")


def test_a_callback_with_a_value_model():
    """Its weights were rounded before saving, so that the file compresses."""
    callback = TrainDiscriminatorCallback.load(FOLDER / "callback-v3-value-model.zip", Line.demonstrations())
    value_model = callback._state.adversary.value_model
    states = th.tensor([[0, 0], [1, -1], [-2, 0.5]])
    assert value_model.values(states) == pytest.approx([-10.480171, -10.486072, -10.054343], abs=1e-4)
    tiny_model("PPO", vec(Line)).learn(16, callback)
    assert callback._state.adversary.value_model is value_model


@every_version("encoder")
def test_encoder(path, facts):
    encoder = ContextEncoder.load(path)
    assert encoder.n_contexts == facts["n_contexts"] == 2
    assert encoder.predict(EXPERT).tolist() == facts["contexts"]
    pushing_left = Demonstrations.record(lambda _: 0, "CartPole-v1", 1, seed=2)
    assert encoder.predict(pushing_left).tolist() == [1 - facts["contexts"][0]]


@every_version("encoder", "continuous-")
def test_continuous_encoder(path, facts):
    np.testing.assert_allclose(ContextEncoder.load(path).predict(EXPERT), facts["contexts"], atol=1e-4)


@pytest.mark.parametrize("name", ["settings-v1.json", "settings-v2.json"])
def test_a_runs_settings(name, tmp_path):
    shutil.copy(FOLDER / name, tmp_path / "settings.json")
    shutil.copy(EXPERT, tmp_path / "demonstrations.npz")
    assert main(["train", "--resume", str(tmp_path)]) == 0
    assert (tmp_path / "vecnormalize.pkl").exists()
