"""Our side of the bridge: builds the peer's environment, and hands it jobs as JSON."""

import fcntl
import json
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np

from benchmarks.runner import ROOT
from benchmarks.training import load_demonstrations


def _python(cache):
    """The interpreter of the peer's environment, which has the same torch and MuJoCo as ours."""
    folder, requirements = cache / "imitation-venv", Path(__file__).with_name("requirements.txt")
    python, stamp = folder / "bin/python", folder / "installed.txt"
    shared = [f"{package}=={version(package).partition('+')[0]}" for package in ("torch", "mujoco")]
    wanted = requirements.read_text() + "\n".join(shared)
    with (cache / "imitation-venv.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Every worker gets here at once.
        if not stamp.exists() or stamp.read_text() != wanted:
            subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
            subprocess.run([python, "-m", "pip", "install", "-q", "-r", requirements, *shared], check=True)
            stamp.write_text(wanted)
    return python


def _write_transitions(path, demonstrations):
    """As the peer records its own: an episode's last step is "done", also at a time-out."""
    episodes = [demonstrations.select([index]).transitions() for index in range(demonstrations.n_episodes)]
    columns = {"obs": "obs", "acts": "actions", "next_obs": "next_obs"}
    np.savez(
        path,
        **{theirs: np.concatenate([getattr(one, ours) for one in episodes]) for theirs, ours in columns.items()},
        dones=np.concatenate([np.arange(len(one)) == len(one) - 1 for one in episodes]),
    )


def _call(run, task, demonstrations, settings):
    folder = run.folder.resolve()
    _write_transitions(folder / "demonstrations.npz", load_demonstrations(run, **demonstrations))
    (folder / "request.json").write_text(json.dumps({"task": task, "seed": run.seed, **settings}))
    command = [_python(run.cache.resolve()), "-m", "benchmarks.peer.tasks", folder]
    with (folder / "log.txt").open("w") as log:
        if subprocess.run(command, cwd=ROOT, stdout=log, stderr=log).returncode:
            raise RuntimeError(f"imitation failed. Its output is in {log.name}.")
    return json.loads((folder / "response.json").read_text())


def train(run, demonstrations, **settings):
    return _call(run, "train", demonstrations, settings)


def time_learning(run, demonstrations, **settings):
    return _call(run, "time_learning", demonstrations, settings)
