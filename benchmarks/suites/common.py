"""Learner settings and expert data that several suites use."""

from benchmarks.runner import Job
from benchmarks.training import train

#: File under --demos, expert return and random return.
EXPERT_DATA = {
    "Pendulum-v1": ("public/imitation_pendulum.npz", -189, -1208),
    "CartPole-v1": ("public/imitation_cartpole.npz", 473, 24),
    "Acrobot-v1": ("recorded/Acrobot-v1.npz", -75.6, -500),
    "HalfCheetah-v5": ("recorded/HalfCheetah-v5.npz", 8876, -234),
}

CLASSIC_PPO = {
    "algorithm": "PPO",
    "n_envs": 8,
    "n_steps": 256,
    "batch_size": 256,
    "learning_rate": 1.5e-3,
    # At a constant rate, policy and discriminator circle each other, and the final policy may be caught in a dip.
    "final_learning_rate": 0.0,
    "gamma": 0.95,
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
SMALL_OFF_POLICY = {
    "n_envs": 4,
    "gradient_steps": 2,
    "learning_rate": 2e-3,
    "gamma": 0.95,
    "learning_starts": 500,
    "batch_size": 128,
    "tau": 0.02,
    "policy_kwargs": {"net_arch": [64, 64]},
}


def imitation(name, env, learner, steps, callback, seed, demonstrations=None, **settings):
    """Imitate the expert data for ``env``."""
    source = {"file": EXPERT_DATA[env][0], **(demonstrations or {})}
    settings = {
        "env": env,
        "learner": learner,
        "steps": steps,
        "callback": callback,
        "demonstrations": source,
    } | settings
    return Job(f"{name}-{seed}", train, {"episodes": 50} | settings, seed)


def normalized(returns, env):
    _, expert, random = EXPERT_DATA[env]
    return (returns - random) / (expert - random)


def score(result, key="return"):
    return normalized(result[key], result["settings"]["env"])
