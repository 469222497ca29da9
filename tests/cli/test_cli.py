"""The command line, as a user types it."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_adversarial import Demonstrations, LearnedReward
from sb3_adversarial.cli.main import main
from sb3_adversarial.runs.folder import RunFolder, write_settings
from tests.tasks import DISCRETE_ONLY, OFF_POLICY, ON_POLICY, Match, balance, random_demonstrations, tiny_model

SMALL = ["--preset", "none", "--n-envs", "2"]
SMALL += ["--model-arg", "n_steps=32", "--model-arg", "batch_size=32", "--model-arg", "n_epochs=1"]


@pytest.fixture(scope="module")
def expert(tmp_path_factory):
    Demonstrations.record(balance, "CartPole-v1", 2, seed=0).save(path := tmp_path_factory.mktemp("data") / "e.npz")
    return path


@pytest.fixture(scope="module")
def finished(tmp_path_factory, expert):
    path = tmp_path_factory.mktemp("runs") / "<b>my $run$"
    arguments = ["train", "--env", "CartPole-v1", "--demos", expert, "--out", path, "--steps", 256, "--normalize"]
    arguments += ["--callback-arg", "gradient_steps=30"]
    assert main([*map(str, [*arguments, *SMALL])]) == 0
    return path


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command in an empty folder, requires an exit status, and returns what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        try:
            found = main([*map(str, arguments)])
        except SystemExit as stop:
            found = stop.code
        printed = capsys.readouterr()
        assert found == status, printed.err
        return printed.err if status else printed.out

    return run


def figures(text):
    return {name: float(value) for name, value in re.findall(r"^([a-z ]+): +(-?[\d.]+)", text, re.MULTILINE)}


@pytest.mark.parametrize("command", ["demo", "record", "inspect", "clone", "train", "evaluate", "report"])
def test_help(cli, command):
    assert command in cli("--help")
    assert f"usage: sb3-adversarial {command}" in cli(command, "--help")


def test_inspect(cli, expert):
    text = cli("inspect", expert, "--env", "CartPole-v1")
    for fact in ("episodes: 2", "transitions: 1000", "(4,) float32", "returns: 500.0", "they fit CartPole-v1"):
        assert fact in text


def test_inspect_takes_hints(cli):
    np.savez("own.npz", x=np.arange(24.0).reshape(12, 2), u=np.arange(12.0))
    hints = ("--hint", "observations=x", "--hint", "actions=u", "--hint", "episode_length=4")
    assert "episodes: 3" in cli("inspect", "own.npz", *hints)


def test_a_run_folder_holds_everything(finished):
    assert json.loads((finished / "settings.json").read_text())["env"] == "CartPole-v1"
    assert PPO.load(finished / "model.zip", device="cpu").num_timesteps == 256
    assert np.isfinite(LearnedReward.load(finished / "reward.zip")(np.zeros(4), 0))
    assert (finished / "vecnormalize.pkl").exists()
    assert RunFolder(finished).log()["discriminator/rounds"].tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("name", [*ON_POLICY, *OFF_POLICY])
def test_every_algorithm_trains_resumes_and_is_recognised(cli, name):
    env = ("--env", "tests.tasks:Match-v0", "--env-arg", f"continuous={name not in DISCRETE_ONLY}")
    random_demonstrations(Match(name not in DISCRETE_ONLY)).save("expert.npz")
    small = {"learning_starts": 28, "buffer_size": 100, "batch_size": 8} if name in OFF_POLICY else {"n_steps": 16}
    small |= {"batch_size": 16} if name in ON_POLICY and name != "A2C" else {}
    small |= {"policy_kwargs": '{"net_arch": [8]}'}
    flags = [part for key, value in small.items() for part in ("--model-arg", f"{key}={value}")]
    cli("train", *env, "--demos", "expert.npz", "--algo", name, "--n-envs", 1, "--steps", 32, "--out", "run", *flags)
    assert "Trained for 48 steps" in cli("train", "--resume", "run", "--steps", 48)
    from_folder, from_file = cli("evaluate", "run", "--no-clone"), cli("evaluate", "run/model.zip", *env)
    assert figures(from_file)["return"] == figures(from_folder)["return"]


def test_train_learns_and_the_report_says_so(cli, monkeypatch):
    monkeypatch.setattr("sb3_adversarial.report.page.picture", lambda *_: "")
    Match.demonstrations().save("expert.npz")
    trained = cli("train", "--env", "tests.tasks:Match-v0", "--demos", "expert.npz", "--steps", 640, "--clone", *SMALL)
    (run,) = Path("runs").iterdir()
    found = figures(text := cli("report", run))
    assert "It is working" in text and found["normalised score"] == found["clone"] == 1
    assert trained.splitlines()[-1] == text.splitlines()[0] and (run / "clone/model.zip").exists()


def test_train_shows_each_stage(cli, capsys):
    Match.demonstrations().select(0).save("expert.npz")
    command = "train --env tests.tasks:Match-v0 --demos expert.npz --steps 1 --n-envs 1 --model-arg n_steps=512"
    assert main(command.split()) == 0
    printed = capsys.readouterr()
    places = [printed.err.rindex(stage) for stage in ("Cloning", "Training", "Fitting the reward", "Playing the clone")]
    assert places == sorted(places) and "gain over the clone: " in printed.out.splitlines()[-1]


def test_evaluate_gives_the_normalised_score(cli, finished):
    found = figures(cli("evaluate", finished, "--episodes", 3, "--no-clone"))
    expected = (found["return"] - found["random"]) / (500 - found["random"])
    assert found["normalised score"] == pytest.approx(expected, abs=0.006)
    assert "unknown" in cli("evaluate", finished / "model.zip", "--env", "CartPole-v1", "--episodes", 1)


def test_record_uses_the_models_statistics_and_saves_raw_observations(cli):
    model = tiny_model("PPO", VecNormalize(make_vec_env("Pendulum-v1", seed=0))).learn(64)
    model.save("model.zip")
    model.get_env().save("vecnormalize.pkl")
    cli("record", "model", "--env", "Pendulum-v1", "--episodes", 2, "--out", "new/expert.npz")
    steps = Demonstrations.load("new/expert.npz").transitions()
    np.testing.assert_allclose(np.hypot(*steps.obs.T[:2]), np.ones(400), atol=1e-5)
    expected = model.predict(model.get_env().normalize_obs(steps.obs), deterministic=True)[0]
    np.testing.assert_allclose(steps.actions, expected, atol=1e-6)


def test_the_report_is_one_page_that_shows_a_users_text_as_text(cli, finished):
    run = shutil.copytree(finished, Path("moved"))
    write_settings(run, replace(RunFolder(run).settings, demos="<script>alert(1)</script>.npz"))
    flags = ("--episodes", 2, "--no-clone", "--no-film", "--obs-names", r'<i>x</i>, $\frac$, "θ", _spin')
    assert "not there yet" in cli("report", run, "--dims", 0, 2, *flags)
    page = (run / "report.html").read_text(encoding="utf-8")
    assert page.count('src="data:image/png') == page.count("src=") == 21
    assert "&lt;script&gt;" in page and "<script" not in page and "<i>" not in page
    assert re.findall("<h2>(.*?)</h2>", page)[-1] == "What to try next"


def test_by_default_train_leaves_models_that_act_on_raw_observations(cli, expert):
    cli("train", "--env", "CartPole-v1", "--demos", expert, "--out", "run", "--steps", 20_000, "--stop-distance", 50)
    assert (
        json.loads(Path("run/settings.json").read_text())["preset"] == "fast"
        and not Path("run/vecnormalize.pkl").exists()
    )
    for name in ("model.zip", "best_model.zip"):
        model = PPO.load(Path("run", name), device="cpu")
        assert model.num_timesteps < 8192
        assert Demonstrations.record(model, "CartPole-v1", 2, seed=5).returns.mean() > 450
    assert "is for PPO" in cli(
        "train", "--env", "CartPole-v1", "--demos", expert, "--algo", "A2C", "--preset", "fast", status=1
    )


def test_an_existing_run_is_never_overwritten(cli, expert, finished):
    before = {path: path.read_bytes() for path in finished.rglob("*") if path.is_file()}
    assert "never overwritten" in cli("train", "--env", "CartPole-v1", "--demos", expert, "--out", finished, status=1)
    assert "keeps its settings" in cli("train", "--resume", finished, "--seed", 3, status=1)
    assert "already exists" in cli("record", finished, "--out", finished / "model.zip", status=1)
    assert before == {path: path.read_bytes() for path in finished.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("train", "--env and --demos"),
        ("train --env Nope-v0 --demos EXPERT", "Nope"),
        ("train --env Pendulum-v1 --demos EXPERT", "shape"),
        ("train --env CartPole-v1 --demos missing.npz", "missing.npz"),
        ("train --env CartPole-v1 --demos EXPERT --algo SAC", "Cannot set up SAC"),
        ("train --env CartPole-v1 --demos EXPERT --algo DQN --discriminator AIRL", "GAIL"),
        ("train --env CartPole-v1 --demos EXPERT --model-arg gama=0.9", "gama"),
        ("train --env CartPole-v1 --demos EXPERT --callback-arg histroy=2", "histroy"),
        ("train --env CartPole-v1 --demos EXPERT --discriminator-arg net_arc=[]", "net_arch"),
        ("train --env CartPole-v1 --demos EXPERT --env-arg wind=2", "wind"),
        ("train --resume nowhere", "not a run folder"),
        ("inspect EXPERT --env Acrobot-v1", "shape"),
        ("evaluate missing.zip --env CartPole-v1", "no model"),
        ("evaluate EXPERT --env CartPole-v1", "e.npz"),
        ("evaluate RUN --env Pendulum-v1", "another environment"),
        ("evaluate RUN --video film.avi", ".mp4"),
        ("report RUN --dims 0 9 --episodes 1", "out of 4"),
        ("report RUN --obs-names x,v", "give 4 different names"),
        ("report RUN nowhere", "not a run folder"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_no_run_behind(cli, expert, finished, command, cause):
    text = cli(*({"EXPERT": expert, "RUN": finished}.get(word, word) for word in command.split()), status=1)
    assert text.count("error: ") == 1 and cause in text.splitlines()[-1]
    assert not list(Path().glob("runs/*"))


@pytest.mark.parametrize("command", ["", "train --steps 0", "train --algo ARS", "inspect x --hint y"])
def test_wrong_usage_gets_one_line(cli, command):
    assert len(cli(*command.split(), status=2).splitlines()) == 1
