"""A preset from outside the package, with another algorithm and no VecNormalize, works in every command."""

import json
from functools import partial
from pathlib import Path

import pytest
from stable_baselines3 import TD3

from sb3_adversarial import Demonstrations, VecLearnedReward, behavior_clone
from sb3_adversarial.presets.base import Preset
from sb3_adversarial.presets.catalog import PRESETS
from sb3_adversarial.runs.folder import RunFolder
from tests.cli.test_cli import cli  # noqa: F401
from tests.tasks import Match

SMALL = {"learning_starts": 16, "batch_size": 8, "buffer_size": 200, "train_freq": 8}
TRAIN = ["train", "--env", "tests.tasks:Match-v0", "--env-arg", "continuous=true", "--demos", "expert.npz"]
TRAIN += ["--preset", "twin", "--steps", "48", "--out", "run"]


class Twin(Preset):
    algorithm = "TD3"
    n_envs = 2
    n_retraining_envs = 3

    def make_model(self, task):
        return TD3("MlpPolicy", task.env, seed=task.seed, policy_kwargs={"net_arch": [8]}, **SMALL | task.model_kwargs)

    def callback_kwargs(self, task):
        return {"gradient_steps": 1, "batch_size": 8}

    def make_retraining_model(self, env, reward, seed, given):
        return TD3("MlpPolicy", VecLearnedReward(env, reward), seed=seed, **SMALL | given)


@pytest.fixture(autouse=True)
def twin(monkeypatch):
    monkeypatch.setitem(PRESETS, "twin", Twin())
    monkeypatch.setattr("sb3_adversarial.report.page.picture", lambda *_: "")
    monkeypatch.setattr("sb3_adversarial.presets.base.behavior_clone", partial(behavior_clone, epochs=40))


def test_it_trains_resumes_is_judged_and_retrains(cli):  # noqa: F811
    Match.demonstrations(continuous=True).select(slice(4)).save("expert.npz")
    assert "is for TD3" in cli(*TRAIN, "--algo", "PPO", status=1)
    cli(*TRAIN)
    assert "Trained for 64 steps" in cli("train", "--resume", "run", "--steps", 64)
    assert json.loads(cli("evaluate", "run", "--json", "--episodes", 2))["clone"]["return"]["mean"] == pytest.approx(1)
    assert "Saved to" in cli("report", "run", "--episodes", 2)
    assert "<th>clone</th><td>true</td>" in Path("run/report.html").read_text("utf-8")
    cli("retrain", "run", "--preset", "twin", "--steps", 24, "--out", "fresh")
    for name, n_envs, steps in (("run", 2, 64), ("fresh", 3, 24)):
        settings = RunFolder(Path(name)).settings
        assert (settings.preset, settings.algo, settings.n_envs) == ("twin", "TD3", n_envs)
        assert TD3.load(f"{name}/model.zip", device="cpu").num_timesteps == steps


def test_without_actions_an_untrained_model_is_not_kept_as_the_clone(cli):  # noqa: F811
    Demonstrations.load(Match.demonstrations(continuous=True), actions=False).save("expert.npz")
    cli(*TRAIN)
    assert not Path("run/clone").exists()
    assert json.loads(cli("evaluate", "run", "--json", "--episodes", 2))["clone"] is None
