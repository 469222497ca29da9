"""What demonstrations cost: the time and memory to load them, and the memory to train on images."""

import time

import gymnasium as gym
import h5py
import numpy as np
from stable_baselines3 import PPO

from benchmarks.memory import MIB, in_new_process, resident_bytes
from benchmarks.runner import Job
from benchmarks.tables import markdown
from sb3_adversarial import Demonstrations, TrainDiscriminatorCallback

FRAME = (84, 84, 4)


def _measured(function, *arguments):
    before, start = resident_bytes(), time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start, resident_bytes(peak=True) - before


def _cost_of(function, *arguments):
    """The seconds that a call takes, and how far it raises the peak of resident memory."""
    return in_new_process(_measured, function, *arguments)


def load(run, suffix, steps):
    rng, path = np.random.default_rng(run.seed), run.folder / f"expert.{suffix}"
    arrays = {
        "observations": rng.standard_normal((steps, 17), np.float32),
        "actions": rng.standard_normal((steps, 6), np.float32),
        "timeouts": np.arange(steps) % 1000 == 999,
    }
    if suffix == "npz":
        np.savez(path, **arrays)
    elif suffix == "hdf5":
        with h5py.File(path, "w") as file:
            file.update(arrays)
    else:
        names = [*(f"obs_{i}" for i in range(17)), *(f"action_{i}" for i in range(6)), "timeout"]
        np.savetxt(path, np.column_stack(list(arrays.values())), "%.7g", ",", header=",".join(names), comments="")
    seconds, peak = _cost_of(Demonstrations.load, path)
    loaded = Demonstrations.load(path).transitions()
    path.unlink()
    size = steps * (loaded.obs[0].nbytes + loaded.actions[0].nbytes)
    return {"seconds": round(seconds, 3), "peak": peak, "size": size}


class _Camera(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 255, FRAME, np.uint8), gym.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        return self.np_random.integers(256, size=FRAME, dtype=np.uint8), 0.0, False, False, {}


def _imitate_images(path):
    model = PPO("CnnPolicy", _Camera(), n_steps=128, n_epochs=1, seed=0, device="cpu")
    model.learn(256, callback=TrainDiscriminatorCallback("GAIL", path, batch_size=64, gradient_steps=2))


def train_on_images(run, steps):
    """The demonstrations' cost is the peak with ``steps`` frames, less the peak of the same run with 10."""
    rng, path, peaks = np.random.default_rng(run.seed), run.folder / "expert.npz", []
    for count in (10, steps):
        frames = rng.integers(256, size=(count, *FRAME), dtype=np.uint8)
        np.savez(path, observations=frames, actions=rng.integers(4, size=count), timeouts=np.arange(count) % 500 == 499)
        peaks.append(_cost_of(_imitate_images, path)[1])
    path.unlink()
    return {"peak_without": peaks[0], "peak": peaks[1], "size": frames.nbytes}


def jobs():
    for suffix in ("npz", "hdf5", "csv"):
        for steps in (100_000, 1_000_000):
            yield Job(f"loading/{suffix}-{steps}", load, {"suffix": suffix, "steps": steps})
    yield Job("loading/images", train_on_images, {"steps": 50_000})


def report(results, figures):
    images = results.pop("loading/images")
    rows = [
        [
            f".{run['settings']['suffix']}",
            f"{run['settings']['steps']:,}",
            f"{run['seconds']:.2f}",
            f"{run['size'] / MIB:.0f}",
            f"{run['peak'] / MIB:.0f}",
            f"{run['peak'] / run['size']:.2f}",
        ]
        for run in results.values()
    ]
    memory = [f"{images[key] / MIB:,.0f}" for key in ("size", "peak", "peak_without")]
    ratio = f"{(images['peak'] - images['peak_without']) / images['size']:.2f}"
    return {
        "loading": markdown(["Format", "Steps", "Seconds", "Loaded arrays, MiB", "Peak MiB", "Peak ÷ arrays"], rows),
        "images": markdown(
            ["Frames as uint8, MiB", "Peak MiB", "Peak with 10 frames, MiB", "Difference ÷ size"], [[*memory, ratio]]
        ),
    }
