"""PPO with default discriminators on three classic-control tasks."""

from benchmarks.suites.common import CLASSIC_PPO, imitation, score
from benchmarks.tables import by_experiment, markdown, score_table, spread

KINDS = ("AIRL", "GAIL")
STEPS = {"Pendulum-v1": 122_880, "CartPole-v1": 81_920, "Acrobot-v1": 81_920}


def jobs():
    for env, steps in STEPS.items():
        for kind in KINDS:
            for seed in range(5):
                yield imitation(f"classic/{env}-{kind}", env, CLASSIC_PPO, steps, {"discriminator": kind}, seed)


def report(results, figures):
    runs = by_experiment(results, "classic/")
    rows = [
        [env, f"{steps:,}", *(spread([score(run) for run in runs[f"{env}-{kind}"]]) for kind in KINDS)]
        for env, steps in STEPS.items()
    ]
    return {"classic": score_table(results, "classic/"), "classic-headline": markdown(["Task", "Steps", *KINDS], rows)}
