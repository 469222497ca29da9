"""PPO with default discriminators on three classic-control tasks."""

from benchmarks.suites.common import CLASSIC_PPO, imitation
from benchmarks.tables import score_table

STEPS = {"Pendulum-v1": 122_880, "CartPole-v1": 81_920, "Acrobot-v1": 81_920}


def jobs():
    for env, steps in STEPS.items():
        for kind in ("AIRL", "GAIL"):
            for seed in range(5):
                yield imitation(f"classic/{env}-{kind}", env, CLASSIC_PPO, steps, {"discriminator": kind}, seed)


def report(results, figures):
    return {"classic": score_table(results, "classic/")}
