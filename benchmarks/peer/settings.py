"""The settings that imitation 1.0.1 ships for each task, in this benchmark's terms."""


def _ppo(rollout, **options):
    return {"algorithm": "PPO", "n_envs": 8, "n_steps": rollout // 8, **options}


def _trainer(kind, batch_size, updates, capacity):
    return {
        "discriminator": kind,
        "demo_batch_size": batch_size,
        "n_disc_updates_per_round": updates,
        "gen_replay_buffer_capacity": capacity,
    }


_TUNED = {"normalize": True, "clip_range": 0.1}
_CHEETAH = {
    **_TUNED,
    "policy": "FeedForward32Policy",
    "batch_size": 64,
    "n_epochs": 5,
    "gamma": 0.95,
    "max_grad_norm": 0.8,
    "vf_coef": 0.1148,
}
_HOPPER = {
    **_TUNED,
    "policy_kwargs": {"activation_fn": "ReLU"},
    "batch_size": 512,
    "n_epochs": 20,
    "gamma": 0.995,
    "gae_lambda": 0.98,
    "max_grad_norm": 0.9,
    "vf_coef": 0.2032,
}
#: Its tuned_hps files for seals/HalfCheetah and seals/Hopper, to four digits.
_LOCOMOTION = {
    ("HalfCheetah-v5", "AIRL"): (_ppo(8192, learning_rate=4.725e-4, ent_coef=5.545e-4, **_CHEETAH), (2048, 16, 512)),
    ("HalfCheetah-v5", "GAIL"): (_ppo(4096, learning_rate=2.625e-4, ent_coef=3.992e-6, **_CHEETAH), (8192, 8, 512)),
    ("Hopper-v5", "AIRL"): (_ppo(8192, learning_rate=5.807e-4, ent_coef=9.709e-3, **_HOPPER), (2048, 16, 8192)),
    ("Hopper-v5", "GAIL"): (_ppo(4096, learning_rate=4.398e-5, ent_coef=1.255e-3, **_HOPPER), (128, 8, 4096)),
}
#: It has tuned none for the humanoid or the lander, and the ant's update as rarely as every 16,384 steps.
_LOCOMOTION |= {
    (env, kind): _LOCOMOTION["Hopper-v5", kind]
    for env in ("Ant-v5", "Humanoid-v5", "LunarLanderContinuous-v3")
    for kind in ("AIRL", "GAIL")
}
#: Its training script's named configurations pendulum, cartpole and acrobot, which are alike.
_CLASSIC = (_ppo(2048, policy="FeedForward32Policy"), (1024, 4, 2048))
#: The CartPole examples in its documentation, whose PPO has the same gamma as ours.
_DOCUMENTED = {"AIRL": (2048, 16, 512), "GAIL": (1024, 8, 512)}


def peer_settings(env, kind, learner=None):
    """A learner, by default the peer's own, and the trainer's arguments to go with it."""
    if learner is not None and learner["algorithm"] == "SAC":  # As much work a step as our off-policy preset does.
        return learner, _trainer(kind, 128, 12, 20_000) | {"gen_train_timesteps": 256}
    if learner is not None and (env, kind) not in _LOCOMOTION:
        return learner, _trainer(kind, *_DOCUMENTED[kind]) | {"normalize_reward": False}
    own_learner, trainer = _LOCOMOTION.get((env, kind), _CLASSIC)
    return learner or own_learner, _trainer(kind, *trainer)
