"""``train`` and ``evaluate`` with inferred contexts."""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from sb3_adversarial import ContextEncoder, Demonstrations
from sb3_adversarial.cli.main import main
from sb3_adversarial.contexts import belief
from tests.tasks import Line


class DrawnLine(Line):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, render_mode=None):
        super().__init__()
        self.render_mode = render_mode

    def render(self):
        return np.full((8, 8, 3), 128 + 10 * self.position, np.uint8)


gym.register("LineWithGoals-v0", DrawnLine)
TRAIN = "train --env LineWithGoals-v0 --demos mixed.npz --out run --n-envs 4 --model-arg n_steps=80 --steps 320"


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    left, right = Line.demonstrations(-3), Line.demonstrations(3)
    Demonstrations.join([right.select(slice(8)), left.select(slice(8, 14))]).save("mixed.npz")
    left.select(15).save("left.npz")

    def run(command, status=0):
        assert main(command.split()) == status
        output = capsys.readouterr()
        return output.err if status else output.out

    return run


def evaluated(cli, context):
    """The policy's and the expert's returns, which are how far to the right they end."""
    data = json.loads(cli(f"evaluate run --json --no-clone --episodes 4 --context {context}"))
    return [np.mean(data[name]["returns"]) for name in ("policy", "expert")]


def test_a_run_performs_each_behaviour_on_request_after_resuming(cli, monkeypatch):
    assert "context 1: 6 episodes (8, 9, 10" in cli(f"{TRAIN} --contexts")
    assert "640 steps" in cli("train --resume run --steps 640 --demos mixed.npz")
    assert "does not hold the demo" in cli("train --resume run --demos left.npz", status=1)
    monkeypatch.setattr("sb3_adversarial.report.page.picture", lambda *_: "")
    cli("report run --episodes 2 --no-clone")
    assert "The policy&#x27;s first episode" in Path("run/report.html").read_text("utf-8")
    for context, end in (("0", 3), ("1", -3), ("left.npz", -3)):
        assert evaluated(cli, context) == pytest.approx([end, end], abs=1.5)
    assert "from 0 to 1" in cli("evaluate run --context 2", status=1)
    assert "shows the contexts [0, 1]" in cli("evaluate run --context mixed.npz", status=1)
    assert "needs a run folder" in cli("evaluate run/model.zip --env LineWithGoals-v0 --context 0", status=1)


def test_a_continuous_encoder_trains_on_with_its_run(cli, monkeypatch):
    monkeypatch.setattr(belief, "_GRADIENT_STEPS", 100)
    cli(f"{TRAIN} --context-size 1")
    before, contexts = ContextEncoder.load("run/encoder.zip"), Demonstrations.load("run/demonstrations.npz").contexts
    cli("train --resume run --steps 960")
    assert ContextEncoder.load("run/encoder.zip").predict("left.npz") != before.predict("left.npz")
    np.testing.assert_array_equal(Demonstrations.load("run/demonstrations.npz").contexts, contexts)
    assert evaluated(cli, "left.npz") == pytest.approx([-3, -3], abs=1.5)
    assert "are continuous" in cli("evaluate run --context 0", status=1)


def test_a_refused_run_leaves_no_encoder_behind(cli):
    assert "gama" in cli(f"{TRAIN} --contexts 2 --model-arg gama=1", status=1)
    assert not Path("run").exists()
