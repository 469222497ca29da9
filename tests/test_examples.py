"""The scripts in examples/ run, with their training cut short, and their policies are better for it."""

import re
import runpy
from functools import partial
from pathlib import Path

import pytest
from stable_baselines3 import PPO

from sb3_adversarial import ChunkedIQL, behavior_clone

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Takes the steps of each ``learn()`` in turn, and returns the printed returns by name."""
    monkeypatch.chdir(tmp_path)

    def run(name, cloning_epochs, *steps):
        budgets, learn = iter(steps), PPO.learn
        monkeypatch.setattr(PPO, "learn", lambda self, _, **kwargs: learn(self, next(budgets), **kwargs))
        clone = partial(behavior_clone, epochs=cloning_epochs)
        monkeypatch.setattr("sb3_adversarial.presets.base.behavior_clone", clone)
        monkeypatch.setattr("sys.argv", [name])
        runpy.run_path(str(EXAMPLES / name))
        return {who: float(value) for who, value in re.findall(r"(.+) return: (.+)", capsys.readouterr().out)}

    return run


def score(returns):
    return (returns["learned"] - returns["idle"]) / (returns["expert"] - returns["idle"])


def test_the_robot_arm(run, monkeypatch):
    for module in ("pyarrow", "onnxruntime"):
        pytest.importorskip(module)
    learn = ChunkedIQL.learn
    monkeypatch.setattr(ChunkedIQL, "learn", lambda self, _, *args, **kwargs: learn(self, 1, *args, **kwargs))
    monkeypatch.setattr("sb3_adversarial.cloning.chunks._STEPS", (300, 300))
    assert score(run("robot_arm.py", 0)) > 0.5


def test_the_game_from_pixels(run):
    assert score(run("pixel_game.py", 20, 0)) > 0.5


def test_reusing_a_reward(run):
    returns = run("reuse_reward.py", 2, 1, 4000)
    assert returns["new policy's"] > 5 * returns["old policy's"]
