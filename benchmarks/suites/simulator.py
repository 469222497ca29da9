"""What ``train --vec-env subproc`` saves on a slow simulator.

Its step sleeps, as if it waited for another program. So the figures depend little on the cores that are free, and are
the most that a simulator which computes could gain.
"""

import hashlib
import shutil
import time

import gymnasium as gym
import numpy as np
from stable_baselines3 import PPO

from benchmarks.runner import ROOT, Job
from benchmarks.tables import by_experiment, each, markdown
from sb3_adversarial.runs.folder import RunFolder
from sb3_adversarial.runs.launch import train
from sb3_adversarial.sb3.models import VEC_ENVS

MILLISECONDS = (0, 2, 20)
SEEDS = 3


class Waiting(gym.Wrapper):
    def __init__(self, milliseconds):
        super().__init__(gym.make("CartPole-v1"))
        self.seconds = milliseconds / 1000

    def step(self, action):
        if self.seconds:
            time.sleep(self.seconds)
        return super().step(action)


gym.register("WaitingCartPole-v0", lambda milliseconds: Waiting(milliseconds))


def time_training(run, milliseconds, **options):
    """All of ``train``, with the start of its processes, and the rate that SB3 logs once they have started."""
    shutil.rmtree(out := run.folder / "run", ignore_errors=True)
    task = {"env": f"{__name__}:WaitingCartPole-v0", "env_arg": {"milliseconds": milliseconds}}
    demos, start = ROOT / "benchmarks/data/CartPole-v1.npz", time.perf_counter()
    train(**task, demos=demos, out=out, seed=run.seed, **options)
    seconds = time.perf_counter() - start
    weights = PPO.load(out / "model.zip", device="cpu").policy.parameters_to_vector()
    return {
        "wall_seconds": round(seconds, 1),
        "steps_a_second": RunFolder(out).log()["time/fps"][-1],
        "weights": hashlib.sha256(weights.tobytes()).hexdigest()[:16],
    }


def jobs():
    for seed in range(SEEDS):
        for milliseconds in MILLISECONDS:
            for vec_env in VEC_ENVS:
                settings = {"milliseconds": milliseconds, "vec_env": vec_env, "steps": 4096}
                settings |= {"preset": "none", "n_envs": 16, "model_arg": {"n_steps": 128}}
                yield Job(f"simulator/{milliseconds}ms-{vec_env}-{seed}", time_training, settings, seed)


def report(results, figures):
    groups, rows = by_experiment(results, "simulator/"), []
    for milliseconds in MILLISECONDS:
        pair = [groups[f"{milliseconds}ms-{vec_env}"] for vec_env in VEC_ENVS]
        rates = [[run["steps_a_second"] for run in runs] for runs in pair]
        seconds = [f"{np.median([run['wall_seconds'] for run in runs]):.0f}" for runs in pair]
        same = sum(one["weights"] == other["weights"] for one, other in zip(*pair, strict=True))
        row = [f"{milliseconds} ms", *(each(rate, 0) for rate in rates)]
        row += [f"{np.median(rates[1]) / np.median(rates[0]):.1f}", " → ".join(seconds), f"{same} of {len(pair[0])}"]
        rows.append(row)
    header = ["A step waits", "`dummy`, steps a second", "`subproc`", "Speed-up", "Whole run, seconds", "Same weights"]
    return {"subproc": markdown(header, rows)}
