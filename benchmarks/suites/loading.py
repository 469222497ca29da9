"""What demonstrations cost: the time and memory to load them, and the speed of training from disk."""

import mmap
import os
import re
import resource
import time
from pathlib import Path

import gymnasium as gym
import h5py
import numpy as np
import pandas as pd
from stable_baselines3 import PPO

from benchmarks.memory import MIB, in_new_process, resident_bytes
from benchmarks.runner import Job
from benchmarks.tables import markdown
from sb3_adversarial import Demonstrations, TrainDiscriminatorCallback

FRAME, EPISODE = (84, 84, 4), 500
MEMORY_CAP = 4 * 10**9
#: Each kind's title, and the smaller of its two sizes.
KINDS = {
    "npz": (".npz", 100_000),
    "hdf5": (".hdf5", 100_000),
    "batched": (".npz, (episodes, 50, …)", 100_000),
    "csv": (".csv", 100_000),
    "commas": (".csv, decimal commas", 100_000),
    "notes": (".csv, notes of up to 2,000 characters", 10_000),
    "wide": (".csv, 1,000 columns", 1_000),
}


def _seconds(function, *arguments, **keywords):
    start = time.process_time()
    function(*arguments, **keywords)
    return round(time.process_time() - start, 3)


def _measure(path, kind):
    """The peak is the first load's. Times are the better of two, in turns with pandas."""
    before, seconds, pandas = resident_bytes(), [_seconds(Demonstrations.load, path)], []
    peak = resident_bytes(peak=True) - before
    dialect = {"sep": ";", "decimal": ","} if kind == "commas" else {}
    for turn in range(2):
        pandas += [_seconds(pd.read_csv, path, **dialect)] if KINDS[kind][0].startswith(".csv") else []
        seconds += [] if turn else [_seconds(Demonstrations.load, path)]
    return {"seconds": min(seconds), "peak": peak, "pandas_seconds": min(pandas, default=None)}


def _write(path, kind, steps, rng):
    steps -= steps % 50
    widths = {"observations": 993 if kind == "wide" else 17, "actions": 6}
    arrays = {name: rng.standard_normal((steps, width), np.float32) for name, width in widths.items()}
    arrays["timeouts"] = np.arange(steps) % 50 == 49
    if kind in ("npz", "batched"):
        leading = (steps,) if kind == "npz" else (-1, 50)
        with path.open("wb") as file:
            np.savez(file, **{name: values.reshape(*leading, *values.shape[1:]) for name, values in arrays.items()})
    elif kind == "hdf5":
        with h5py.File(path, "w") as file:
            file.update(arrays)
    else:
        names = [*(f"obs_{i}" for i in range(widths["observations"])), *(f"action_{i}" for i in range(6)), "timeout"]
        np.savetxt(path, np.column_stack(list(arrays.values())), "%.7g", ",", header=",".join(names), comments="")
        if kind == "commas":
            path.write_bytes(path.read_bytes().translate(bytes.maketrans(b",.", b";,")))
        if kind == "notes":
            notes = ["note", *("slipped " * 250 if row % 1000 == 500 else "fine" for row in range(steps))]
            path.write_text("".join(map("{},{}\n".format, path.read_text().splitlines(), notes)))


def load(run, kind, steps):
    _write(path := run.folder / "expert", kind, steps, np.random.default_rng(run.seed))
    measured = in_new_process(_measure, path, kind)
    path.unlink()
    return measured


class _Camera(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 255, FRAME, np.uint8), gym.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        return self.np_random.integers(256, size=FRAME, dtype=np.uint8), 0.0, False, False, {}


def _process_counter(file, name):
    return int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self", file).read_text())[1])


def _forget(path, demonstrations):
    """Drop the file from the system's cache, so that every frame has to come from the disk."""
    owner = demonstrations._episodes.observations
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if isinstance(owner, mmap.mmap):
        owner.madvise(mmap.MADV_DONTNEED)
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _train_under_the_cap(paths, rounds):
    """Runs take turns, a round each. Time is by the clock here, because waiting for the disk takes no CPU."""
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    start = time.perf_counter()
    experts = [Demonstrations.load(path) for path in paths]
    load_seconds = time.perf_counter() - start
    models = [PPO("CnnPolicy", _Camera(), n_steps=64, n_epochs=1, seed=0, device="cpu") for _ in paths]
    callbacks = [TrainDiscriminatorCallback("GAIL", expert, batch_size=64, gradient_steps=2) for expert in experts]
    seconds, read, own_memory = np.zeros((rounds, len(paths))), np.zeros((rounds, len(paths)), int), 0
    for turn, index in np.ndindex(seconds.shape):
        _forget(paths[index], experts[index])
        start, bytes_before = time.perf_counter(), _process_counter("io", "read_bytes")
        models[index].learn(64, callback=callbacks[index], reset_num_timesteps=False)
        seconds[turn, index] = time.perf_counter() - start
        read[turn, index] = _process_counter("io", "read_bytes") - bytes_before
        own_memory = max(own_memory, _process_counter("status", "RssAnon") * 1024)
    return {
        "load_seconds": round(load_seconds, 2),
        "round_seconds": seconds.T.round(2).tolist(),
        "read_a_round": int(np.median(read[:, 1])),
        "own_memory": own_memory,
    }


def train_from_disk(run, steps, rounds):
    """The same training on 10,000 frames, which stay in memory, and on ``steps`` frames, which do not."""
    rng, paths = np.random.default_rng(run.seed), [run.folder / "small.npz", run.folder / "large.npz"]
    episode = rng.integers(256, size=(EPISODE, *FRAME), dtype=np.uint8)
    try:
        for path, count in zip(paths, (20, max(steps // EPISODE, 2)), strict=True):
            frames = np.broadcast_to(episode, (count, *episode.shape))
            np.savez(path, observations=frames, actions=rng.integers(4, size=(count, EPISODE)))
        return {"size": frames.nbytes, **in_new_process(_train_under_the_cap, paths, rounds)}
    finally:
        for path in paths:
            path.unlink(missing_ok=True)


def jobs():
    yield Job("loading/from-disk", train_from_disk, {"steps": 710_000, "rounds": 5})
    for kind, (_, smaller) in KINDS.items():
        for steps in (smaller, 10 * smaller):
            yield Job(f"loading/{kind}-{steps}", load, {"kind": kind, "steps": steps})


def _load_row(results, kind):
    title, smaller = KINDS[kind]
    small, large = (results[f"loading/{kind}-{steps}"] for steps in (smaller, 10 * smaller))
    ratio = large["pandas_seconds"] and f"{large['seconds'] / large['pandas_seconds']:.1f}"
    return [
        title,
        f"{large['settings']['steps']:,}",
        f"{large['seconds']:.2f} ({small['seconds']:.2f})",
        f"{large['peak'] / MIB:.0f} ({small['peak'] / MIB:.0f})",
        ratio or "",
    ]


def report(results, figures):
    disk = results["loading/from-disk"]
    in_memory, from_disk = np.median(disk["round_seconds"], axis=1)
    row = [f"{disk[key] / 1e9:.1f}" for key in ("size", "own_memory")]
    row += [f"{disk['read_a_round'] / MIB:.0f}", f"{from_disk:.1f}", f"{in_memory:.1f}", f"{in_memory / from_disk:.2f}"]
    return {
        "loading": markdown(
            ["File", "Steps", "CPU seconds", "Peak MiB", "Time ÷ `pandas.read_csv`"],
            [_load_row(results, kind) for kind in KINDS],
        ),
        "images": markdown(
            ["Frames, GB", "Memory, GB", "MiB read a round", "Seconds a round", "In memory", "Relative speed"], [row]
        ),
    }
