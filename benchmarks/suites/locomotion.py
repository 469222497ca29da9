"""PPO with default discriminators on four MuJoCo tasks, from 10 demonstrations, beside the peer."""

from benchmarks.suites.common import KINDS, LOCOMOTION_PPO, imitate, peer

#: Whole numbers of the peer's longest rollout.
STEPS = {"HalfCheetah-v5": 1_499_136, "Hopper-v5": 614_400, "Ant-v5": 507_904, "Swimmer-v5": 204_800}
PEER_TASKS = ("HalfCheetah-v5", "Hopper-v5")
SEEDS = range(3)
TEN = {"episodes": 10}


def jobs():
    for seed in SEEDS:
        for env, steps in STEPS.items():
            settings = {"demonstrations": TEN, "episodes": 20, "evaluate_every": steps // 10}
            for kind in KINDS:
                name, callback = f"{env}-{kind}", {"discriminator": kind}
                yield imitate(f"locomotion/{name}", env, LOCOMOTION_PPO, steps, callback, seed, **settings)
                for label, learner in (("our-ppo", LOCOMOTION_PPO), ("own-ppo", None)) if env in PEER_TASKS else ():
                    yield peer(f"imitation/{label}/{name}", env, learner, steps, kind, seed, **settings)
