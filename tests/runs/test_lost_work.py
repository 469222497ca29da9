"""Nothing that a user has is replaced by something older or emptier."""

import errno
import os
import shutil
import signal
import stat
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import filelock
import numpy as np
import pytest
import torch as th
from stable_baselines3 import A2C, PPO, SAC
from stable_baselines3.common.utils import get_device
from stable_baselines3.common.vec_env import VecNormalize

from sb3_adversarial import Demonstrations, LearnedReward, TrainDiscriminatorCallback, latest_checkpoint
from sb3_adversarial.cli.main import main
from sb3_adversarial.core import files
from sb3_adversarial.runs import stopping, training
from sb3_adversarial.runs.folder import RunFolder, write_settings
from sb3_adversarial.sb3.saving import saved_device
from tests.cli.test_cli import cli  # noqa: F401
from tests.tasks import Hook, Noise, random_demonstrations, tiny_callback, tiny_model, vec, weights
from tests.third_party import Walk

EXPERT = random_demonstrations(Noise())
TRAIN = ["train", "--env", "tests.third_party:Walk-v0", "--algo", "A2C", "--model-arg", "n_steps=8", "--normalize"]
TRAIN += ["--callback-arg", "gradient_steps=1", "--steps", "32", "--save-freq", "16"]


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def names(folder):
    return sorted(path.name[11:] for path in Path(folder).iterdir())


def train(folder, name="PPO", steps=32, **kwargs):
    callback = tiny_callback("GAIL", EXPERT, save_path=folder, save_freq=16, **kwargs)
    return tiny_model(name, VecNormalize(vec(Noise))).learn(steps, callback), callback


@pytest.fixture(scope="module")
def off_policy_sets(tmp_path_factory):
    train(folder := tmp_path_factory.mktemp("sets"), "SAC")
    return folder


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    random_demonstrations(Walk()).save(folder / "expert.npz")
    assert main([*TRAIN, "--demos", str(folder / "expert.npz"), "--out", str(folder / "run")]) == 0
    return folder


@pytest.fixture
def command(cli, finished):  # noqa: F811
    """Runs in a folder that holds expert.npz and a finished run."""
    shutil.copytree(finished, ".", dirs_exist_ok=True)
    return cli


def cut(path):
    path.write_bytes(path.read_bytes()[:-9])


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("harm", [Path.unlink, cut, flip])
@pytest.mark.parametrize("name", ["model.zip", "vecnormalize.pkl", "replay_buffer.pkl", "discriminator_callback.zip"])
def test_a_damaged_set_gives_way_to_the_one_before(off_policy_sets, tmp_path, name, harm):
    folder = shutil.copytree(off_policy_sets, tmp_path / "sets")
    harm(folder / "checkpoint_0002" / name)
    with pytest.warns(UserWarning, match=f"checkpoint_0002, {name} is"):
        assert latest_checkpoint(folder).name == "checkpoint_0001"
    harm(folder / "checkpoint_0001" / name)
    with pytest.raises(FileNotFoundError, match="no whole checkpoint"):
        latest_checkpoint(folder)


@pytest.mark.filterwarnings("ignore:In checkpoint_0002")
@pytest.mark.parametrize("has_manifest", [True, False])
@pytest.mark.parametrize(
    ("name", "harm"), [("model.zip", Path.unlink), ("vecnormalize.pkl", Path.unlink), ("model.zip", cut)]
)
def test_resuming_past_a_damaged_set_keeps_the_finished_model_until_it_is_outgrown(command, name, harm, has_manifest):
    harm(Path("run/checkpoints/checkpoint_0002", name))
    if not has_manifest:
        for path in Path("run").rglob("manifest.json"):
            path.unlink()
    before = contents("run")
    assert "32 steps already" in command("train", "--resume", "run", "--steps", 24)
    assert contents("run") == before
    assert "Trained for 40 steps" in command("train", "--resume", "run", "--steps", 40)


def test_a_run_without_checkpoints_is_evaluated_but_not_started_again(command):
    expected = command("evaluate", "run", "--episodes", 1)
    shutil.rmtree("run/checkpoints")
    before = contents("run")
    assert "would overwrite its model.zip" in command("train", "--resume", "run", "--steps", 64, status=1)
    assert contents("run") == before and command("evaluate", "run", "--episodes", 1) == expected
    Path("run/reward.zip").unlink()
    Path("run/model.zip").replace("run/best_model.zip")
    write_settings(Path("run"), replace(RunFolder(Path("run")).settings, save_freq=8))
    assert "would overwrite its best_model.zip" in command("train", "--resume", "run", status=1)


def test_one_process_at_a_time_trains_in_a_run(command):
    Path("new").mkdir()
    for folder, arguments in {"run": ["train", "--resume"], "new": [*TRAIN, "--demos", "expert.npz", "--out"]}.items():
        with filelock.FileLock(Path(folder, files.LOCK)):
            before = contents(folder)
            assert "Another process" in command(*arguments, folder, status=1)
            assert contents(folder) == before


def test_the_refusal_names_the_process_that_holds_the_run(command):
    with files.locked(Path("run"), wait=False):
        assert f"pid {os.getpid()} on" in command("train", "--resume", "run", status=1)


def test_a_run_resumes_on_its_own_device(command, monkeypatch):
    devices = []
    load = A2C.load

    def noting(path, env, device):
        if "checkpoint" in str(path):
            devices.append(device)
        return load(path, env, device="cpu")

    monkeypatch.setattr(A2C, "load", noting)
    monkeypatch.setattr(training, "require_usable_device", len)
    for flags in ([], ["--model-arg", "device=cuda:1"], []):
        command("train", "--resume", "run", *flags)
    assert devices == [str(get_device("auto")).replace("cuda", "cuda:0"), "cuda:1", "cuda:1"]
    assert "keeps its settings" in command("train", "--resume", "run", "--model-arg", "n_steps=4", status=1)


def test_the_device_is_read_from_the_saved_tensors(tmp_path, monkeypatch):
    model = tiny_model("PPO", vec(Noise))
    monkeypatch.setattr(th.serialization, "location_tag", lambda _: "cuda:1")
    model.save(tmp_path / "model.zip")
    assert saved_device(tmp_path / "model.zip") == "cuda:1"


def test_a_failure_in_the_first_update_leaves_no_folder(command, monkeypatch):
    monkeypatch.setattr(PPO, "train", lambda _: float("wrong"))
    flags = ["--algo", "PPO", "--preset", "none", "--model-arg", "batch_size=8", "--n-envs", 1]
    assert "wrong" in command(*TRAIN, "--demos", "expert.npz", "--out", "new", *flags, status=1)
    assert not Path("new").exists()


@pytest.mark.parametrize(
    ("writer", "named"),
    [
        ("numpy.savez", "demonstrations.npz"),
        ("torch.save", "best_model.zip"),
        ("stable_baselines3.common.logger.Logger.record", "new"),
        ("stable_baselines3.common.vec_env.VecNormalize.save", "checkpoints"),
    ],
)
def test_a_full_disk_names_the_path(command, monkeypatch, writer, named):
    def fail(*_, **__):
        try:
            raise OSError(errno.ENOSPC, "No space left on device")
        finally:
            if writer == "torch.save":
                raise RuntimeError("unexpected pos")

    monkeypatch.setattr(writer, fail)
    line = command(*TRAIN, "--demos", "expert.npz", "--out", "new", status=1).splitlines()[-1]
    assert "No space left on device" in line and line.endswith(f"{named}'")


def test_resuming_compares_the_demonstrations_by_content(command):
    assert "Trained for 32" in command("train", "--resume", "run", "--demos", "expert.npz")
    Demonstrations.load("expert.npz").select(0).save("expert.npz")
    assert "does not hold the demo" in command("train", "--resume", "run", "--demos", "expert.npz", status=1)


def test_no_flag_is_ignored(command):
    assert "return: 7.0" in command("evaluate", "run", "--env-arg", "length=7", "--episodes", 1)
    assert "Leave out --algo" in command("evaluate", "run", "--algo", "SAC", status=1)
    assert "other.pkl" in command("evaluate", "run", "--vecnormalize", "other.pkl", status=1)
    assert "needs --env" in command("inspect", "expert.npz", "--env-arg", "length=7", status=1)
    assert "own folder" in command("train", "--resume", "run", "--out", "elsewhere", status=1)


@pytest.mark.parametrize("out", [".", "../link"])
def test_the_working_directory_or_a_link_can_be_the_run(command, monkeypatch, out):
    Path("empty").mkdir()
    Path("link").symlink_to("empty")
    monkeypatch.chdir("empty")
    arguments = [*TRAIN, "--demos", "../expert.npz", "--out", out]
    assert "gama" in command(*arguments, "--model-arg", "gama=1", status=1) and not os.listdir()
    command(*arguments, "--model-arg", "ent_coef=.01")
    assert PPO.load("model.zip", custom_objects={"normalize_advantage": False}, device="cpu").ent_coef == 0.01


@pytest.mark.parametrize(
    ("flag", "cause"),
    [("device=gpu", "'cuda'"), ("ent_coef=low", "not the text"), (f"n_steps={10**16}", "Out of memory")],
)
def test_a_bad_model_argument_gets_one_line(command, flag, cause):
    assert cause in command(*TRAIN, "--demos", "expert.npz", "--out", "new", "--model-arg", flag, status=1)
    assert not Path("new").exists()


def test_so_does_torch_running_out_of_memory(command, monkeypatch):
    monkeypatch.setattr(training, "resume", lambda *_: th.empty(2**60, dtype=th.uint8))
    assert "Out of memory" in command("train", "--resume", "run", status=1)


def test_a_second_model_gets_its_own_warm_up_and_deletes_nothing_of_the_first(tmp_path):
    _, callback = train(tmp_path, warmup_steps=16)
    first_sets, second = contents(tmp_path), tiny_model("PPO", vec(Noise), seed=1)
    before = weights(second.policy.action_net)
    assert th.equal(weights(second.learn(16, callback).policy.action_net), before)
    assert not th.equal(weights(second.learn(48, callback).policy.action_net), before)
    assert first_sets.items() <= contents(tmp_path).items() and names(tmp_path) == ["0001", "0002", "0005", "0006"]


@pytest.mark.parametrize(("copied", "left"), [("*", ["0003", "0004"]), ("*2", ["0002", "0003", "0004"])])
def test_a_copied_run_goes_on_in_its_own_folder(tmp_path, copied, left):
    train(tmp_path / "original", warmup_steps=32)
    before = contents(tmp_path / "original")
    for path in (tmp_path / "original").glob(copied):
        shutil.copytree(path, tmp_path / "copy" / path.name)
    folder = latest_checkpoint(tmp_path / "copy")
    model = PPO.load(folder / "model.zip", VecNormalize.load(folder / "vecnormalize.pkl", vec(Noise)), "cpu")
    actor = weights(model.policy.action_net)
    model.learn(32, TrainDiscriminatorCallback.load(folder / "discriminator_callback.zip", EXPERT))
    assert contents(tmp_path / "original") == before and names(tmp_path / "copy") == left
    assert not th.equal(weights(model.policy.action_net), actor)


def test_a_ruined_model_replaces_no_checkpoint(tmp_path):
    model, callback = train(tmp_path)
    before = contents(tmp_path)

    def ruin(_):
        model.policy.value_net.bias.data.fill_(np.nan)
        return False

    with pytest.raises(FloatingPointError, match="earlier checkpoints are kept") as caught:
        model.learn(32, [callback, Hook(step=ruin)], reset_num_timesteps=False)
    assert contents(tmp_path) == before
    assert isinstance(caught.value, ValueError)  # On which RL Zoo prunes a trial.


@pytest.mark.parametrize("size", [20, 1_000_000])
def test_a_replay_buffer_takes_the_room_of_its_written_rows_and_loads_in_plain_sb3(tmp_path, size):
    model = tiny_model("SAC", vec(Noise), buffer_size=size).learn(24, tiny_callback("GAIL", EXPERT, save_path=tmp_path))
    path = latest_checkpoint(tmp_path) / "replay_buffer.pkl"
    assert path.stat().st_size < 20_000 and b"sb3_adversarial" not in path.read_bytes()
    loaded = SAC.load(path.with_name("model.zip"), vec(Noise), "cpu")
    loaded.load_replay_buffer(path)
    for name in ("observations", "next_observations", "actions", "rewards", "dones", "timeouts", "pos", "full"):
        assert np.array_equal(getattr(loaded.replay_buffer, name), getattr(model.replay_buffer, name))
    assert loaded.learn(16, reset_num_timesteps=False).num_timesteps == 40


def test_a_tilde_means_home_and_a_link_is_written_through(tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    monkeypatch.chdir(tmp_path)
    _, callback = train("~/sets", steps=16)
    Path("link.zip").symlink_to("reward.zip")
    callback.reward.save("~/link.zip")
    assert LearnedReward.load("~/reward.zip").gamma == 0.99 and latest_checkpoint("~/sets").exists()
    assert sorted(os.listdir()) == ["link.zip", "reward.zip", "sets"]


def test_folders_that_cannot_be_synced_and_files_that_are_briefly_in_use_stop_nothing(tmp_path, monkeypatch):
    plain_replace = os.replace
    refused = set()

    def fsync(descriptor):
        raise OSError(errno.EIO if stat.S_ISDIR(os.fstat(descriptor).st_mode) else errno.EINVAL, "unsupported")

    def busy_at_first(source, target):
        if source not in refused:
            refused.add(source)
            raise PermissionError
        plain_replace(source, target)

    monkeypatch.setattr(os, "fsync", fsync)
    monkeypatch.setattr(os, "replace", busy_at_first)
    train(tmp_path, steps=48)
    assert refused and names(tmp_path) == ["0002", "0003"]


def test_stopping_on_windows_and_outside_the_main_thread(monkeypatch):
    def stopped_by(number):
        with (stop := stopping.StopOnSignal()).listening():
            if number:
                signal.raise_signal(number)
        return stop.requested

    if not hasattr(signal, "SIGBREAK"):
        monkeypatch.setattr(signal, "SIGBREAK", signal.SIGUSR1, raising=False)
    with ThreadPoolExecutor(1) as pool:
        assert stopped_by(signal.SIGBREAK) and not pool.submit(stopped_by, None).result()
    monkeypatch.setattr(sys, "platform", "win32")
    assert stopping.resume_command(Path("my run")).endswith('--resume "my run"')
