"""The ``retrain`` command."""

import json

import gymnasium as gym
import pytest
from stable_baselines3 import PPO

from sb3_adversarial import Demonstrations, LearnedReward
from sb3_adversarial.cli.main import main
from tests.tasks import Line, mean_return

gym.register("Rewirable-v0", Line)
FITS_REWARDS = True
QUICK = "--model-arg n_steps=16 --model-arg batch_size=128 --model-arg n_epochs=4 --model-arg learning_rate=0.005"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("retrain")
    Line.demonstrations().save(folder / "expert.npz")
    train = ["train", "--env", "Rewirable-v0", "--steps", "2048", "--demos", str(folder / "expert.npz")]
    assert main([*train, "--out", str(folder / "run")]) == 0
    return folder / "run"


def retrain(run, out, flags):
    return main(["retrain", str(run), "--out", str(out), *flags.split()])


def test_reversed_dynamics_get_the_reward_of_states_and_a_policy_that_works(run, tmp_path, capsys):
    assert retrain(run, tmp_path, f"--env-arg direction=-1 --steps 6000 {QUICK}") == 0
    assert LearnedReward.load(tmp_path / "reward.zip").inputs == ("obs",)
    assert mean_return(PPO.load(tmp_path / "model.zip", device="cpu"), Line(-1)) == pytest.approx(3, abs=0.5)
    assert main(["report", str(tmp_path)]) == 0 and "Rewirable" in (tmp_path / "report.html").read_text("utf-8")
    capsys.readouterr()
    assert main(["train", "--resume", str(tmp_path)]) == retrain(tmp_path, tmp_path / "again", "") == 1
    assert "made by retrain" in (errors := capsys.readouterr().err) and "itself retrained" in errors


@pytest.mark.parametrize(
    ("flags", "chosen"), [("", "fitted"), ("--env-arg direction=0.95", "fitted"), ("--reward snapshot", "snapshot")]
)
def test_which_reward_it_takes(run, tmp_path, flags, chosen):
    assert retrain(run, tmp_path, f"--steps 1 {QUICK} {flags}") == 0
    assert json.loads((tmp_path / "settings.json").read_text())["reward"] == chosen
    saved = LearnedReward.load(run / ("reward.zip" if chosen == "snapshot" else "fitted_reward.zip"))
    assert LearnedReward.load(tmp_path / "reward.zip")([1, 0], [1]) == saved([1, 0], [1])


def test_it_overwrites_nothing_and_leaves_nothing_when_refused(run, tmp_path, capsys):
    assert retrain(run, run, "") == 1 and "already exists" in capsys.readouterr().err
    for flags in ("", "--reward fitted"):
        assert retrain(run, tmp_path / "new", f"--env CartPole-v1 {flags}") == 1
        assert "learned with the observation space" in capsys.readouterr().err and not (tmp_path / "new").exists()


def test_a_run_with_contexts_that_takes_no_random_steps(tmp_path, monkeypatch):
    monkeypatch.delattr("sb3_adversarial.rewards.fitting.noisy_play._play")
    Demonstrations.join([Line.demonstrations(goal).select(slice(3)) for goal in (-3, 3)]).save(tmp_path / "both.npz")
    train = "train --env Rewirable-v0 --steps 1 --n-envs 1 --preset none --contexts 2 --no-play --model-arg n_steps=256"
    assert main([*train.split(), "--demos", str(tmp_path / "both.npz"), "--out", str(tmp_path / "run")]) == 0
    assert retrain(tmp_path / "run", tmp_path / "new", f"--env-arg direction=-1 --steps 1 {QUICK} --n-envs 8") == 0
    assert PPO.load(tmp_path / "new/model.zip", device="cpu").observation_space.shape == (4,)
