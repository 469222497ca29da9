"""The callback in an RL Zoo file, through the real rl_zoo3 command."""

import csv
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from sb3_adversarial import Demonstrations, LearnedReward
from tests.tasks import balance

pytest.importorskip("rl_zoo3")
GUIDE = Path(__file__).parents[2] / "docs/rl-zoo.md"


@pytest.fixture
def zoo(tmp_path):
    """Runs the guide's own YAML file."""
    (tmp_path / "imitate.yml").write_text(re.search(r"```yaml\n(.*?)```", GUIDE.read_text("utf-8"), re.DOTALL)[1])
    Demonstrations.record(balance, "CartPole-v1", 2, seed=0).save(tmp_path / "expert.npz")

    def train(flags):
        command = f"-m rl_zoo3.train --algo ppo --env CartPole-v1 --conf-file imitate.yml --seed 0 --device cpu {flags}"
        done = subprocess.run([sys.executable, *command.split()], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return train


def test_training_leaves_the_reward_beside_the_model(zoo, tmp_path):
    assert re.search(r"rounds +\| 2 ", zoo("-n 4096"))
    run = tmp_path / "logs/ppo/CartPole-v1_1"
    assert (run / "CartPole-v1.zip").exists() and (run / "CartPole-v1/vecnormalize.pkl").exists()
    upright, falling = LearnedReward.load(run / "discriminator_reward.zip")(np.outer([0, 1], [0, 0, 0.2, 2]), [0, 0])
    assert upright > falling


@pytest.mark.parametrize("flags", ["--eval-freq -1", "--vec-env subproc"])
def test_the_folder_is_found_without_evaluations_or_across_processes(zoo, tmp_path, flags):
    zoo(f"-n 64 -params n_envs:1 {flags}")
    assert (tmp_path / "logs/ppo/CartPole-v1_1/discriminator_reward.zip").exists()


def test_optuna_trials_each_train_their_own_discriminator(zoo, tmp_path):
    printed = zoo("-n 64 -optimize --n-trials 2 --n-evaluations 1 --no-optim-plots -params n_envs:1 --verbose 0")
    (report,) = tmp_path.glob("logs/ppo/report_*.csv")
    with report.open() as file:
        assert [row["state"] for row in csv.DictReader(file)] == ["COMPLETE", "COMPLETE"]
    # The summary is printed by a callback that has never trained.
    assert printed.count("transitions: 1000") == 2
