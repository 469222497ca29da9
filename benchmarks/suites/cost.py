"""The CPU time that imitation learning adds to the plain algorithm, ours beside the peer's, and how it scales."""

import numpy as np

from benchmarks import scaling
from benchmarks.memory import MIB
from benchmarks.peer import launch
from benchmarks.runner import Job
from benchmarks.suites.common import CLASSIC_PPO, EXPERT_DATA, KINDS
from benchmarks.tables import markdown
from benchmarks.training import time_learning

ENVS = ("Pendulum-v1", "HalfCheetah-v5")
EIGHT_ENVS = "PPO, 8 environments"
#: A learner, and the steps of one timed run.
LEARNERS = {
    "PPO": ({"algorithm": "PPO", "n_envs": 1}, 4096),
    "SAC": ({"algorithm": "SAC", "n_envs": 1}, 400),
    EIGHT_ENVS: (CLASSIC_PPO, 8192),
}
TURNS = 5
#: A second plain run. What it seems to add is the error of the measurement.
CONTROL = "Control"
LONGER_ROUNDS = {f"{kind} at 30 steps": {"discriminator": kind, "gradient_steps": 30} for kind in KINDS}
GROWN = {"demonstrations": (100_000, 1_000_000), "replay buffer": (100_000, 1_000_000)}
SMALL = [32, 32]


def _our_same_work(kind):
    networks = {"net_arch": SMALL, "gradient_penalty": 0} | ({"potential_net_arch": SMALL} if kind == "AIRL" else {})
    return {"discriminator": kind, "batch_size": 1024, "gradient_steps": 8, "discriminator_kwargs": networks}


def _peer_same_work(kind):
    networks = {"reward_hid_sizes": SMALL, "potential_hid_sizes": SMALL} if kind == "AIRL" else {"hid_sizes": SMALL}
    work = {"demo_batch_size": 1024, "n_disc_updates_per_round": 8, "reward_net": networks}
    return {"discriminator": kind, "normalize_reward": False, **work}


def _time_both(run, variants, **settings):
    """In one job, so that both libraries get the same processor."""
    sides = {"ours": time_learning, "imitation": launch.time_learning}
    return {side: task(run, variants=variants[side], **settings) for side, task in sides.items()}


def _timing(name, task, env, label, variants, turns=TURNS):
    learner, steps = LEARNERS[label]
    settings = {"env": env, "learner": learner, "steps": steps, "repeats": turns}
    source = {"file": EXPERT_DATA[env][0]}
    return Job(_name(name, env, label), task, settings | {"variants": variants, "demonstrations": source})


def _name(*parts):
    return "cost/" + "-".join(parts).replace(",", "").replace(" ", "-")


def jobs():
    defaults = {CONTROL: None} | {kind: {"discriminator": kind} for kind in KINDS}
    same_work = {
        side: {kind: settings(kind) for kind in KINDS}
        for side, settings in (("ours", _our_same_work), ("imitation", _peer_same_work))
    }
    for env in ENVS:
        for label in LEARNERS:
            variants = defaults | LONGER_ROUNDS if label == EIGHT_ENVS else defaults
            yield _timing("ours", time_learning, env, label, variants)
        yield _timing("same-work", _time_both, env, "PPO", same_work, turns=2)
    for kind in KINDS:
        for grown, sizes in GROWN.items():
            settings = {"kind": kind, "grown": grown, "sizes": sizes, "rounds": 60}
            yield Job(_name("scaling", grown, kind), scaling.round_times, settings)
    for algorithm, kind in (("PPO", "AIRL"), ("SAC", "GAIL")):
        settings = {"kind": kind, "algorithm": algorithm, "rounds": 1000}
        yield Job(_name("memory", algorithm, kind), scaling.memory_over_time, settings)


def _added(result, variant):
    """The percentage that each run adds to the plain run of the same turn."""
    return 100 * (np.array(result["seconds"][variant]) / result["seconds"]["plain"] - 1)


def _median_and_range(values):
    return f"{np.median(values):.1f}% ({min(values):.1f} to {max(values):.1f})"


def _defaults_table(results, learners, variants):
    rows = []
    for label in learners:
        for env in ENVS:
            run = results[_name("ours", env, label)]
            plain = 1000 * np.median(run["seconds"]["plain"]) / run["settings"]["steps"]
            rows.append([label, env, f"{plain:.2f}", *(_median_and_range(_added(run, name)) for name in variants)])
    return markdown(["Learner", "Task", "Plain, ms a step", *(f"{name} adds" for name in variants)], rows)


def _same_work_table(results):
    rows = []
    for env in ENVS:
        for kind in KINDS:
            run = results[_name("same-work", env, "PPO")]
            ours, theirs = (_added(run[side], kind) for side in ("ours", "imitation"))
            ratio = np.median(ours) / np.median(theirs)
            rows.append([env, kind, _median_and_range(ours), _median_and_range(theirs), f"{ratio:.2f}"])
    return markdown(["Task", "Method", "We add", "imitation adds", "Ratio"], rows)


def _scaling_table(results):
    rows = [
        [f"{grown.capitalize()}, {sizes[0]:,} → {sizes[1]:,} steps"]
        + ["{:.1f} → {:.1f}".format(*results[_name("scaling", grown, kind)]["milliseconds"]) for kind in KINDS]
        for grown, sizes in GROWN.items()
    ]
    return markdown(["What grows", *(f"{kind}, ms a round" for kind in KINDS)], rows)


def _memory_table(results):
    rows = [
        [f"{run['settings']['algorithm']} and {run['settings']['kind']}", f"{run['rounds']:,}"]
        + [f"{run['resident'][tenth] / MIB:.0f}" for tenth in (0, 4, 9)]
        for run in results.values()
        if "resident" in run
    ]
    return markdown(["Run", "Rounds", "Resident MiB after a tenth", "After half", "At the end"], rows)


def report(results, figures):
    return {
        "added-time": _defaults_table(results, LEARNERS, (*KINDS, CONTROL)),
        "thirty-steps": _defaults_table(results, [EIGHT_ENVS], LONGER_ROUNDS),
        "same-work": _same_work_table(results),
        "scaling": _scaling_table(results),
        "memory": _memory_table(results),
    }
