"""Learner settings and expert data that several suites use."""

from benchmarks.peer import launch
from benchmarks.peer.settings import peer_settings
from benchmarks.runner import Job
from benchmarks.training import train

#: File under --demos, expert return and random return.
EXPERT_DATA = {
    "Pendulum-v1": ("public/imitation_pendulum.npz", -189, -1208),
    "CartPole-v1": ("public/imitation_cartpole.npz", 473, 24),
    "Acrobot-v1": ("recorded/Acrobot-v1.npz", -75.6, -500),
    "HalfCheetah-v5": ("recorded/HalfCheetah-v5.npz", 8876, -234),
    "Hopper-v5": ("recorded/Hopper-v5.npz", 1499, 31),
    "Ant-v5": ("recorded/Ant-v5.npz", 4087, -15),
    "Swimmer-v5": ("recorded/Swimmer-v5.npz", 327, -2),
    "LunarLander-v3": ("recorded/LunarLander-v3.npz", 244, -200),
    "Humanoid-v5": ("recorded/Humanoid-v5.npz", 9732, 115),
}
BETTER_HOPPER = ("recorded/Hopper-v5-tqc.npz", 3414, 25)
#: What the presets and the fitted rewards learn from.
PRESET_DATA = EXPERT_DATA | {
    "Hopper-v5": BETTER_HOPPER,
    "MountainCar-v0": ("public/mountaincar_human.npz", -113, -200),
}
ENV_OPTIONS = {"Ant-v5": {"include_cfrc_ext_in_observation": False}}
KINDS = ("AIRL", "GAIL")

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
    "n_envs": 32,
    "normalize": True,
    "n_steps": 64,
    "batch_size": 512,
    "learning_rate": 1e-3,
    "final_learning_rate": 1e-4,
    "gamma": 0.95,
    "gae_lambda": 0.9,
    # GAIL's reward has no entropy term. Without this, the policy narrows until PPO's steps overshoot.
    "ent_coef": 0.015,
    "policy_kwargs": {"log_std_init": -0.7, "activation_fn": "ReLU", "net_arch": {"pi": [128, 128], "vf": [64, 64]}},
}


def _settings(env, learner, steps, demonstrations):
    source = {"file": EXPERT_DATA[env][0], **(demonstrations or {})}
    spec = {"id": env, **ENV_OPTIONS[env]} if env in ENV_OPTIONS else env
    return {"env": spec, "learner": learner, "steps": steps, "demonstrations": source, "episodes": 50}


def _train_with_ten_steps(run, callback, **settings):
    return train(run, callback={"gradient_steps": 10} | callback, **settings)


def imitate(name, env, learner, steps, callback, seed, demonstrations=None, **settings):
    """Imitate the expert data for ``env`` with the bare callback, and 10 gradient steps unless ``callback`` says."""
    settings = _settings(env, learner, steps, demonstrations) | {"callback": callback} | settings
    return Job(f"{name}-{seed}", _train_with_ten_steps, settings, seed)


def peer(name, env, learner, steps, kind, seed, demonstrations=None, **settings):
    """The same with the peer library. With no ``learner``, it uses its own PPO settings."""
    learner, trainer = peer_settings(env, kind, learner)
    settings = _settings(env, learner, steps, demonstrations) | {"trainer": trainer} | settings
    return Job(f"{name}-{seed}", launch.train, settings, seed)


def files_read(job):
    """The expert data that a job's settings name, directly or by the environment that it imitates."""
    settings = job.settings
    if isinstance(source := settings.get("demonstrations"), dict):
        return [source["file"]] if "file" in source else []
    if "discriminator" in settings and "demonstrations" not in job.needs and settings.get("env") in PRESET_DATA:
        return [PRESET_DATA[settings["env"]][0]]
    return [source for source in settings.get("sources", ()) if "/" in source]


def normalized(returns, env):
    _, expert, random = EXPERT_DATA[env["id"] if isinstance(env, dict) else env]
    return (returns - random) / (expert - random)
