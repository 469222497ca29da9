"""The AIRL paper's experiments."""

from benchmarks.runner import Job
from benchmarks.training import train

MAZE, SHIFTED_MAZE = "sb3_adversarial/PointMazeRight-v0", "sb3_adversarial/PointMazeLeft-v0"
ANT, DISABLED_ANT = "sb3_adversarial/Ant-v0", "sb3_adversarial/DisabledAnt-v0"

PENDULUM_PPO = {
    "algorithm": "PPO",
    "n_envs": 8,
    "n_steps": 256,
    "batch_size": 256,
    "learning_rate": 1e-3,
    "gamma": 0.95,
}
MAZE_PPO = {
    "algorithm": "PPO",
    "n_envs": 20,
    "normalize": True,
    "n_steps": 200,
    "batch_size": 1000,
    "learning_rate": 1e-3,
    "ent_coef": 0.01,
}
LOCOMOTION_PPO = {
    "algorithm": "PPO",
    "n_envs": 16,
    "normalize": True,
    "n_steps": 256,
    "batch_size": 512,
    "learning_rate": 7e-4,
    "final_learning_rate": 1e-4,
    "gamma": 0.97,
    "gae_lambda": 0.9,
    "policy_kwargs": {"log_std_init": -0.7},
}
SWIMMER_PPO = {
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


def true_reward(name, env, learner, steps, seed):
    return Job(f"{name}-{seed}", train, {"env": env, "learner": learner, "steps": steps}, seed)


def jobs():
    yield true_reward("experts/ant", ANT, LOCOMOTION_PPO, 700_000, 100)
    yield true_reward("experts/maze", MAZE, MAZE_PPO, 300_000, 100)
    yield true_reward("experts/pendulum", "Pendulum-v1", PENDULUM_PPO, 300_000, 100)
    yield true_reward("experts/halfcheetah", "HalfCheetah-v5", LOCOMOTION_PPO, 700_000, 100)
    yield true_reward("experts/swimmer", "Swimmer-v5", SWIMMER_PPO, 600_000, 100)
    for seed in range(3):
        yield true_reward("ant/true-reward", DISABLED_ANT, LOCOMOTION_PPO, 500_000, seed)
    for seed in range(5):
        yield true_reward("maze/true-reward", SHIFTED_MAZE, MAZE_PPO, 300_000, seed)
    for seed in (101, 102, 103):
        yield true_reward("experts/ant", ANT, LOCOMOTION_PPO, 700_000, seed)
