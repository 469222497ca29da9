"""Off-policy learners with default discriminators."""

from benchmarks.suites.common import SMALL_OFF_POLICY, imitate
from benchmarks.tables import score_table

SAC = {"algorithm": "SAC", **SMALL_OFF_POLICY}
TD3 = {"algorithm": "TD3", **SMALL_OFF_POLICY, "action_noise": 0.2}
DQN = {
    "algorithm": "DQN",
    "n_envs": 8,
    "train_freq": 4,
    "gradient_steps": 4,
    "learning_rate": 1e-3,
    "final_learning_rate": 5e-5,
    # A greedy policy with a long horizon chases the discriminator's errors, and never settles.
    "gamma": 0.7,
    "batch_size": 128,
    "target_update_interval": 500,
    "exploration_fraction": 0.15,
    "exploration_final_eps": 0.1,
    "policy_kwargs": {"net_arch": [64, 64]},
}
RUNS = (
    ("Pendulum-v1", SAC, "GAIL", 20_000),
    ("Pendulum-v1", SAC, "AIRL", 20_000),
    ("Pendulum-v1", TD3, "GAIL", 20_000),
    ("Acrobot-v1", DQN, "GAIL", 48_000),
)


def jobs():
    for env, learner, kind, steps in RUNS:
        for seed in range(3):
            name = f"off-policy/{env}-{learner['algorithm']}-{kind}"
            yield imitate(name, env, learner, steps, {"discriminator": kind}, seed)


def report(results, figures):
    return {"off-policy": score_table(results, "off-policy/")}
