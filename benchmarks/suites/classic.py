"""PPO with default discriminators on three classic-control tasks."""

from benchmarks.suites.common import CLASSIC_PPO, KINDS, imitate, peer, score
from benchmarks.tables import by_experiment, markdown, score_table, spread

STEPS = {"Pendulum-v1": 122_880, "CartPole-v1": 122_880, "Acrobot-v1": 122_880}


def jobs():
    for env, steps in STEPS.items():
        for kind in KINDS:
            for seed in range(5):
                yield imitate(
                    f"classic/{env}-{kind}", env, CLASSIC_PPO, steps, {"discriminator": kind}, seed, evaluate_every=4096
                )
            for seed in range(3):
                for label, learner in (("our-ppo", CLASSIC_PPO), ("own-ppo", None)):
                    yield peer(f"imitation/{label}/{env}-{kind}", env, learner, steps, kind, seed, evaluate_every=4096)


def report(results, figures):
    runs = by_experiment(results, "classic/")
    rows = [
        [env, f"{steps:,}", *(spread([score(run) for run in runs[f"{env}-{kind}"]]) for kind in KINDS)]
        for env, steps in STEPS.items()
    ]
    return {"classic": score_table(results, "classic/"), "classic-headline": markdown(["Task", "Steps", *KINDS], rows)}
