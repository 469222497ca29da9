"""Saving a callback, and sets of files that survive a kill or a full disk."""

import copy
import itertools
import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch as th
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.vec_env import VecNormalize

from sb3_adversarial import LearnedReward, TrainDiscriminatorCallback, latest_checkpoint
from sb3_adversarial.core import archive
from tests.tasks import Noise, random_demonstrations, tiny_callback, tiny_model, vec, weights

EXPERT = random_demonstrations(Noise())


def in_new_process(function, *arguments):
    code = f"from tests.adversarial.test_checkpoints import *; {function.__name__}(*sys.argv[1:])"
    return subprocess.run([sys.executable, "-c", code, *map(str, arguments)], cwd=Path(__file__).parents[2]).returncode


def train_on(name, callback):
    model = tiny_model(name, VecNormalize(vec(Noise)), seed=1).learn(64, callback)
    return th.cat([weights(model.policy), weights(callback.discriminator)])


def load_and_train_on(folder):
    th.set_num_threads(1)
    for name in ("PPO", "SAC"):
        np.save(f"{folder}/{name}.npy", train_on(name, TrainDiscriminatorCallback.load(f"{folder}/{name}.zip", EXPERT)))


def test_a_loaded_callback_in_a_new_process_trains_exactly_as_the_live_one(tmp_path):
    live = {}
    for name, kwargs in {"PPO": {"history": 2}, "SAC": {"train_freq": 24}}.items():
        callback = tiny_callback(
            "AIRL", EXPERT, learning_rate=[1e-2, 1e-3], discriminator_kwargs={"spectral_norm": True}, **kwargs
        )
        tiny_model(name, vec(Noise)).learn(64, callback)
        callback.save(tmp_path / f"{name}.zip")
        live[name] = train_on(name, callback)
    assert in_new_process(load_and_train_on, tmp_path) == 0
    for name, expected in live.items():
        np.testing.assert_array_equal(np.load(tmp_path / f"{name}.npy"), expected)


@pytest.fixture
def saved(tmp_path):
    tiny_model("PPO", vec(Noise)).learn(16, callback := tiny_callback("GAIL", EXPERT))
    callback.save(tmp_path / "callback.zip")
    return tmp_path / "callback.zip"


def test_other_demonstrations_draw_a_warning(saved):
    with pytest.warns(UserWarning, match="not the demonstrations"):
        TrainDiscriminatorCallback.load(saved, EXPERT.select(0))


def test_a_file_from_a_newer_version_says_so(saved, monkeypatch):
    monkeypatch.setitem(archive.FORMAT_VERSIONS, "callback", 0)
    with pytest.raises(ValueError, match=r"newer version.*Upgrade"):
        TrainDiscriminatorCallback.load(saved, EXPERT)


def test_a_loaded_callback_refuses_another_task(saved):
    with pytest.raises(ValueError, match=r"trained with gamma=0\.99"):
        tiny_model("PPO", vec(Noise), gamma=0.5).learn(16, TrainDiscriminatorCallback.load(saved, EXPERT))


@pytest.mark.skipif(not th.cuda.is_available(), reason="needs CUDA")
def test_a_file_moves_between_devices(saved):
    for rounds, device in ((2, "cuda"), (3, "cpu")):
        tiny_model("PPO", vec(Noise), device=device).learn(
            16, callback := TrainDiscriminatorCallback.load(saved, EXPERT)
        )
        assert (callback.metrics["rounds"], callback.discriminator.absorbing_logit.device.type) == (rounds, device)
        callback.save(saved)


@pytest.mark.parametrize("ship", [copy.deepcopy, lambda callback: pickle.loads(pickle.dumps(callback))])
def test_an_unstarted_callback_can_be_shipped(ship):
    callback = tiny_callback("AIRL", EXPERT, learning_rate="lin_1e-3")
    assert th.equal(train_on("PPO", ship(callback)), train_on("PPO", callback))


def assert_is_a_consistent_set(folder, algorithm=PPO):
    model = algorithm.load(folder / "model.zip", VecNormalize.load(folder / "vecnormalize.pkl", vec(Noise)), "cpu")
    callback = TrainDiscriminatorCallback.load(folder / "discriminator_callback.zip", EXPERT)
    steps, reward = EXPERT.transitions(), LearnedReward.load(folder / "discriminator_reward.zip")
    assert callback.n_calls * 2 == model.num_timesteps == round(model.get_vec_normalize_env().obs_rms.count) - 2
    np.testing.assert_array_equal(reward(steps.obs, steps.actions), callback.reward(steps.obs, steps.actions))
    return model


def train_with_checkpoints(folder, name="PPO"):
    callback = tiny_callback("GAIL", EXPERT, save_path=folder, save_freq=16)
    return tiny_model(name, VecNormalize(vec(Noise))).learn(64, callback)


@pytest.mark.parametrize("algorithm", [PPO, SAC])
def test_the_two_newest_sets_are_kept_and_the_last_is_the_final_model(tmp_path, algorithm):
    (tmp_path / "checkpoint_notes.txt").write_text("mine")
    model = train_with_checkpoints(tmp_path, algorithm.__name__)
    assert sorted(path.name[11:] for path in tmp_path.iterdir()) == ["0003", "0004", "notes.txt"]
    assert assert_is_a_consistent_set(tmp_path / "checkpoint_0003", algorithm).num_timesteps == 48
    assert th.equal(
        weights(assert_is_a_consistent_set(latest_checkpoint(tmp_path), algorithm).policy), weights(model.policy)
    )
    assert (latest_checkpoint(tmp_path) / "replay_buffer.pkl").exists() == (algorithm is SAC)


def test_a_new_run_in_the_same_folder_deletes_nothing_of_the_old_one(tmp_path):
    train_with_checkpoints(tmp_path)
    train_with_checkpoints(tmp_path)
    assert sorted(path.name[11:] for path in tmp_path.iterdir()) == ["0003", "0004", "0007", "0008"]


def killed_at_each_file_operation(folder):
    """Forks one run for each operation on the disk while the third set is written, and kills it there."""
    th.set_num_threads(1)
    train_with_checkpoints(Path(folder, "imports"))
    for moment in itertools.count():
        run, seen = Path(folder, f"run-{moment}"), itertools.count()

        def kill(event, _, run=run, seen=seen, moment=moment):
            is_operation = event in ("open", "os.mkdir", "os.rename", "os.remove", "os.rmdir")
            if is_operation and (run / "checkpoint_0002").exists() and next(seen) == moment:
                os.kill(os.getpid(), signal.SIGKILL)

        if (child := os.fork()) == 0:
            sys.addaudithook(kill)
            tiny_model("PPO", VecNormalize(vec(Noise))).learn(
                48, tiny_callback("GAIL", EXPERT, save_path=run, save_freq=16)
            )
            os._exit(0)
        if not os.WIFSIGNALED(os.waitpid(child, 0)[1]):
            return


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_kill_at_any_moment_leaves_good_sets_only(tmp_path):
    assert in_new_process(killed_at_each_file_operation, tmp_path) == 0
    newest = [latest_checkpoint(run).name for run in tmp_path.glob("run-*")]
    assert newest.count("checkpoint_0002") > 5 and newest.count("checkpoint_0003") > 5
    for folder in tmp_path.glob("run-*/checkpoint_*"):
        assert_is_a_consistent_set(folder)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a file size limit")
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_full_disk_leaves_the_last_good_set(tmp_path):
    import resource

    model = tiny_model("PPO", VecNormalize(vec(Noise)))
    model.learn(16, callback := tiny_callback("GAIL", EXPERT, save_path=tmp_path))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    # Room for the model, but not for the callback that follows it.
    resource.setrlimit(
        resource.RLIMIT_FSIZE, ((latest_checkpoint(tmp_path) / "model.zip").stat().st_size + 5000, limits[1])
    )
    try:
        with pytest.raises(OSError, match="too large"):
            model.learn(16, callback, reset_num_timesteps=False)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.name for path in tmp_path.iterdir()] == ["checkpoint_0001"]
    assert assert_is_a_consistent_set(latest_checkpoint(tmp_path)).num_timesteps == 16


def test_an_unwritable_folder_is_refused_before_the_first_step(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ValueError, match="save_path="):
        (model := tiny_model("PPO", vec(Noise))).learn(16, tiny_callback("GAIL", EXPERT, save_path=tmp_path / "file"))
    assert model.num_timesteps == 0
