"""The AIRL paper's experiments."""

from benchmarks.runner import Job
from benchmarks.suites.common import CLASSIC_PPO, LOCOMOTION_PPO
from benchmarks.tabular import learn_and_transfer
from benchmarks.training import record, train

MAZE, SHIFTED_MAZE = "sb3_adversarial/PointMazeRight-v0", "sb3_adversarial/PointMazeLeft-v0"
ANT, DISABLED_ANT = "sb3_adversarial/Ant-v0", "sb3_adversarial/DisabledAnt-v0"

MAZE_PPO = {
    "algorithm": "PPO",
    "n_envs": 20,
    "normalize": True,
    "n_steps": 200,
    "batch_size": 1000,
    "learning_rate": 1e-3,
    "ent_coef": 0.01,
}
SWIMMER_EXPERT_PPO = {
    **LOCOMOTION_PPO,
    "gamma": 0.9999,
    "gae_lambda": 0.98,
    "n_steps": 1000,
    "n_envs": 4,
    "batch_size": 250,
    "policy_kwargs": {"log_std_init": 0.0},
    "learning_rate": 6e-4,
    "final_learning_rate": 2e-4,
}
SWIMMER_PPO = {**LOCOMOTION_PPO, "gamma": 0.99, "gae_lambda": 0.95}


def true_reward(name, env, learner, steps, seed):
    return Job(f"{name}-{seed}", train, {"env": env, "learner": learner, "steps": steps}, seed)


def demonstrations(task, env, learner, steps, n_experts=1):
    experts = {f"expert {i}": true_reward(f"experts/{task}", env, learner, steps, 100 + i) for i in range(n_experts)}
    return Job(f"demonstrations/{task}", record, {"env": env, "episodes": 50 if n_experts == 1 else 20}, needs=experts)


DEMONSTRATIONS = {
    "maze": demonstrations("maze", MAZE, MAZE_PPO, 300_000),
    "pendulum": demonstrations("pendulum", "Pendulum-v1", CLASSIC_PPO, 300_000),
    "ant": demonstrations("ant", ANT, LOCOMOTION_PPO, 700_000, n_experts=4),
    "swimmer": demonstrations("swimmer", "Swimmer-v5", SWIMMER_EXPERT_PPO, 600_000),
    "halfcheetah": demonstrations("halfcheetah", "HalfCheetah-v5", LOCOMOTION_PPO, 400_000),
}


#: The learner, the steps and the number of seeds with which each task is imitated.
IMITATION = {
    "maze": (MAZE_PPO, 300_000, 5),
    "pendulum": (CLASSIC_PPO, 160_000, 5),
    "ant": (LOCOMOTION_PPO, 600_000, 3),
    "swimmer": (SWIMMER_PPO, 300_000, 3),
    "halfcheetah": (LOCOMOTION_PPO, 800_000, 3),
}
METHODS = {
    "gail": {"discriminator": "GAIL"},
    "airl": {"discriminator": "AIRL"},
    "state-only": {"discriminator": "AIRL", "discriminator_kwargs": {"inputs": ["obs"]}},
}


def imitate(task, method, seed):
    learner, steps, _ = IMITATION[task]
    callback = METHODS[method] | {"gradient_steps": 20}
    settings = {"env": DEMONSTRATIONS[task].settings["env"], "learner": learner, "steps": steps, "callback": callback}
    return Job(
        f"{task}/{method}-{seed}", train, settings | {"episodes": 50}, seed, {"demonstrations": DEMONSTRATIONS[task]}
    )


def jobs():
    yield from DEMONSTRATIONS.values()
    yield from (true_reward("maze/true-reward", SHIFTED_MAZE, MAZE_PPO, 300_000, seed) for seed in range(5))
    yield from (true_reward("ant/true-reward", DISABLED_ANT, LOCOMOTION_PPO, 500_000, seed) for seed in range(3))
    for name, inputs in (("state-only", ["obs"]), ("airl", ["obs", "action"])):
        for seed in range(5):
            yield Job(f"tabular/{name}-{seed}", learn_and_transfer, {"inputs": inputs, "rounds": 500}, seed)
    for task, (*_, seeds) in IMITATION.items():
        yield from (imitate(task, method, seed) for method in METHODS for seed in range(seeds))
