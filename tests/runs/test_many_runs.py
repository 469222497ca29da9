"""Seeds side by side, on real engines, and environments in processes of their own."""

import csv
import os
import shlex
import signal
import subprocess
import sys
import warnings
from contextlib import suppress
from functools import partial
from pathlib import Path

import filelock
import numpy as np
import pytest
import torch as th
from stable_baselines3 import PPO

from sb3_adversarial.cli import train as train_command
from sb3_adversarial.cli.main import main
from sb3_adversarial.cli.parser import Parser
from sb3_adversarial.core import files
from sb3_adversarial.runs import engines, stopping
from sb3_adversarial.runs.configuration import Launch
from sb3_adversarial.runs.executor import Executor, Task
from sb3_adversarial.runs.folder import RunFolder
from sb3_adversarial.runs.launch import train
from sb3_adversarial.runs.yaml_files import read_yaml
from sb3_adversarial.sb3.models import make_env
from sb3_adversarial.sb3.saving import saved_steps
from tests.cli.test_cli import cli as in_empty_folder  # noqa: F401
from tests.tasks import random_demonstrations, weights
from tests.test_docs import ROOT, blocks
from tests.third_party import Walk

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="sends signals")
ENV = "tests.troubled:Troubled-v0"
TRAIN = ["train", "--env", ENV, "--demos", "expert.npz", "--preset", "none", "--n-envs", "1", "--out", "out"]
TRAIN += ["--model-arg", "n_steps=8", "--model-arg", "batch_size=8", "--model-arg", "n_epochs=1"]
TRAIN += ["--callback-arg", "gradient_steps=1", "--steps", "32", "--save-freq", "16"]


@pytest.fixture
def cli(in_empty_folder, monkeypatch):  # noqa: F811
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    random_demonstrations(Walk()).save("expert.npz")
    Path("once").touch()
    return in_empty_folder


def policy(run):
    return weights(PPO.load(Path(run, "model.zip"), device="cpu").policy)


def starts(run):
    """The round with which each start of the run began."""
    logs = [csv.DictReader(log.read_text().splitlines()) for log in sorted(Path(run).glob("logs/*/progress.csv"))]
    return [int(next(rows)["discriminator/rounds"]) for rows in logs]


def test_each_seed_is_the_run_that_it_would_be_alone_and_all_resume(cli):
    assert cli(*TRAIN, "--seed", 9, "--seeds", 2, "--jobs", 2).count("Trained for 32 steps") == 2
    assert sorted(os.listdir("out")) == ["config.yaml", "seed-10", "seed-9"]
    cli(*TRAIN, "--seed", 10, "--out", "alone")
    assert th.equal(policy("out/seed-10"), policy("alone")) and not th.equal(policy("out/seed-9"), policy("alone"))
    assert "never overwritten" in cli(*TRAIN, "--seeds", 2, status=1)
    assert "keeps its settings" in cli("train", "--resume", "out", "--algo", "SAC", status=1)
    assert "2 of 3 seeds" in cli("train", "--resume", "out", "--seeds", 3, status=1)
    runs = train(resume="out", steps=40)
    assert [(run.name, RunFolder(run).finished_steps()) for run in runs] == [("seed-9", 40), ("seed-10", 40)]
    expected = {"seed": 9, "seeds": 2, "steps": 40, "demos": "seed-9/demonstrations.npz"}
    assert expected.items() <= read_yaml(Path("out/config.yaml")).items()


def test_a_failing_run_loses_no_other_and_one_that_stopped_near_stays_as_it_is(cli):
    flags = ["--seeds", 2, "--jobs", 1, "--env-arg", "trouble=error", "--steps", 64, "--stop-distance", 1e9]
    text = cli(*TRAIN, *flags, status=1)
    assert "1 of 2 runs failed. out/seed-0: RuntimeError: The simulator broke." in text
    assert "--resume out --jobs 1" in text and "Traceback" in Path("out/seed-0/job/output.log").read_text()
    finished = Path("out/seed-1/model.zip").read_bytes()
    cli("train", "--resume", "out")
    assert starts("out/seed-0") == [1, 3] and Path("out/seed-0/model.zip").exists()
    assert starts("out/seed-1") == [1] and Path("out/seed-1/model.zip").read_bytes() == finished


@pytest.mark.parametrize("executor", ["local", "submitit-local"])
def test_a_killed_worker_goes_on_from_its_checkpoint(cli, executor):
    if executor != "local":
        pytest.importorskip("submitit")
    text = cli(*TRAIN, "--seeds", 1, "--executor", executor, "--env-arg", "trouble=SIGKILL")
    assert "killed" in text and "Trained for 32 steps" in text
    assert starts("out/seed-0") == [1, 3]  # Killed in round 3, after the checkpoint of round 2.
    assert RunFolder(Path("out/seed-0")).log()["discriminator/rounds"].tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("step", [17, 24], ids=["first step of a rollout", "last step of a rollout"])
def test_ctrl_c_saves_and_resume_goes_on_with_a_new_rollout(cli, step):
    flags = ["--steps", "1e8", "--save-freq", "1e8", "--env-arg", "trouble=SIGINT", "--env-arg", f"at={step}"]
    if step == 17:  # A process takes seconds to start, so only this case checks a real exit status.
        process = subprocess.run([sys.executable, "-m", "sb3_adversarial", *TRAIN, *flags], capture_output=True)
        assert process.returncode == 130 and b"--resume out" in process.stderr
    else:
        assert "--resume out" in cli(*TRAIN, *flags, status=130)
    run = RunFolder(Path("out"))
    stopped = PPO.load(run.checkpoint_to_resume() / "model.zip", device="cpu")
    assert stopped.num_timesteps == step and run.log()["discriminator/rounds"].tolist() == [1, 2]
    cli("train", "--resume", "out", "--steps", step + 16)
    assert run.finished_steps() == step + 16 and not th.equal(policy("out"), weights(stopped.policy))
    assert run.log()["discriminator/rounds"].tolist() == [1, 2, 3, 4]


def test_ctrl_c_at_a_terminal_saves_every_run(cli):
    flags = ["--seeds", "2", "--jobs", "1", "--steps", "1e8", "--save-freq", "1e8", "--env-arg", "trouble=SIGINT"]
    assert "--resume out" in cli(*TRAIN, *flags, "--env-arg", f"also={os.getpid()}", status=130)
    assert not Path("out/seed-1/logs").exists()
    assert PPO.load(RunFolder(Path("out/seed-0")).checkpoint_to_resume() / "model.zip").num_timesteps == 20
    assert cli("train", "--resume", "out", "--steps", 28).count("Trained for") == 2


def test_a_set_that_is_stopped_while_its_folders_are_made_resumes_whole(cli, monkeypatch):
    create = RunFolder.create

    def stopping_at_the_third(path, *arguments):
        if path.name == "seed-2":
            signal.raise_signal(signal.SIGTERM)
        return create(path, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(RunFolder, "create", stopping_at_the_third)
        assert "--resume out" in cli(*TRAIN, "--seeds", 20, status=130)
    assert len(list(Path("out").glob("seed-*"))) == 3
    Path("out/seed-2/settings.json").unlink()  # As SIGKILL would leave it.
    monkeypatch.setattr(Executor, "run", lambda *_: {})
    assert [RunFolder(run).settings.seed for run in train(resume="out")] == list(range(20))


def test_a_worker_saves_and_ends_when_its_parent_is_killed(cli):
    flags = ["--seeds", "1", "--steps", "1e8", "--save-freq", "1e8", "--env-arg", "trouble=orphan"]
    command = [sys.executable, "-m", "sb3_adversarial", *TRAIN, *flags]
    parent = subprocess.Popen(command, stderr=subprocess.DEVNULL, start_new_session=True)
    try:
        Path("parent").write_text(str(parent.pid))
        assert parent.wait() == -signal.SIGKILL
        with filelock.FileLock(Path("out/seed-0", files.LOCK), timeout=60):
            assert saved_steps(RunFolder(Path("out/seed-0")).checkpoint_to_resume() / "model.zip") >= 20
    finally:
        with suppress(ProcessLookupError):
            os.killpg(parent.pid, signal.SIGKILL)


def test_a_run_saves_on_slurms_notice_of_its_time_limit(cli):
    call = partial(engines._attempt_under_submitit, partial(main, [*TRAIN, "--env-arg", "trouble=SIGUSR2"]))
    assert not Executor().run({"run": Task(call, Path("job"))}, len)
    assert PPO.load(RunFolder(Path("out")).checkpoint_to_resume() / "model.zip").num_timesteps == 20


def test_sigterm_on_top_of_ctrl_c_still_saves_and_a_second_ctrl_c_does_not():
    with (stop := stopping.StopOnSignal()).listening():
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGTERM):
            signal.raise_signal(number)
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
    assert stop.requested


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--seeds 2 --model-arg gama=1", "gama"),
        ("--jobs 2", "Add --seeds"),
        ("--seeds 2 --executor-arg mem_gb=1", "Add --executor slurm"),
        ("--executor submitit-local --executor-arg queue=cpu", "queue"),
        ("--vec-env subproc --env-arg wind=1", "wind"),
    ],
)
def test_a_mistake_is_said_once_and_leaves_nothing(cli, flags, cause):
    text = cli(*TRAIN, *flags.split(), status=1)
    assert text.count("error: ") == 1 and cause in text.splitlines()[-1] and not Path("out").exists()


def test_a_job_that_always_dies_is_given_up_and_a_warning_is_heard_once(tmp_path):
    calls = {"dies": partial(signal.raise_signal, signal.SIGKILL), "after": int}
    calls |= dict.fromkeys(("first", "second"), partial(warnings.warn, "Odd data."))
    tasks = {name: Task(call, tmp_path, ["dies"] if name == "after" else []) for name, call in calls.items()}
    with pytest.warns(UserWarning, match="first: Odd data") as heard:
        failures = Executor(jobs=1).run(tasks, len)
    assert len(heard) == 1 and list(failures) == ["dies", "after"]
    assert "started 4 times" in failures["dies"].error and failures["after"].error == "It needs dies."


def test_what_slurm_is_asked_for(cli, monkeypatch, tmp_path):
    """By stand-ins for its commands, whose sbatch keeps the script and refuses it."""
    pytest.importorskip("submitit")
    for name, body in {"srun": "", "sbatch": 'cp "$1" script; echo no such partition >&2; exit 1'}.items():
        Path(name).write_text(f"#!/bin/sh\n{body}\n")
        Path(name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    flags = ["--executor", "slurm", "--executor-arg", "slurm_partition=cpu", "--executor-arg", "mem_gb=8"]
    assert "no such partition" in cli(*TRAIN, "--seeds", 2, *flags, status=1) and not Path("out").exists()
    asked = {line.removeprefix("#SBATCH ") for line in Path("script").read_text().splitlines()}
    assert asked >= {"--partition=cpu", "--mem=8GB", "--time=1440", "--signal=USR2@90"}


def test_the_manuals_commands_parse_and_so_does_the_one_to_resume():
    train_command.add_arguments(parser := Parser())
    lines = "".join(blocks("many-runs.md", "console")).replace("\\\n", " ").splitlines()
    assert len([parser.parse_args(shlex.split(line)[3:]) for line in lines if "sb3-adversarial train" in line]) > 3
    launch = {"jobs": 2, "executor": "slurm", "executor_arg": {"slurm_account": "12", "slurm_setup": ["a b"]}}
    found = parser.parse_args(shlex.split(stopping.resume_command(Path("my run"), Launch(**launch)))[2:])
    assert launch == {"jobs": found.jobs, "executor": found.executor, "executor_arg": dict(found.executor_arg)}


def test_environments_in_processes_train_the_same_policy_and_outlive_ctrl_c(cli):
    cli(*TRAIN, "--n-envs", 2, "--out", "plain")
    cli(*TRAIN, "--n-envs", 2, "--vec-env", "subproc", "--env-arg", "trouble=SIGINT", "--env-arg", "at=5")
    assert not Path("once").exists() and th.equal(policy("out"), policy("plain"))


def test_a_dead_environment_is_named_and_its_run_goes_on_without_processes(cli):
    assert "process was killed" in cli(*TRAIN, "--vec-env", "subproc", "--env-arg", "trouble=SIGKILL", status=1)
    assert "Trained for 32" in cli("train", "--resume", "out", "--vec-env", "dummy")


def test_each_environments_process_has_its_own_repeatable_global_generator(cli):
    def noise():
        env = make_env(ENV, {"noise": 1}, 2, 0, "subproc")
        first, second = env.reset(), env.step(np.zeros((2, 1)))[0]
        env.close()
        assert not any(process.is_alive() for process in env.processes)
        return (second - first).ravel().round(6).tolist()

    assert len(set(first := noise())) == 2 and noise() == first
