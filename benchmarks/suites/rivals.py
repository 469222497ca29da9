"""What the presets are set beside: the peer with each of its settings, and a tuned PPO that starts from nothing."""

from benchmarks.suites.common import CLASSIC_PPO, KINDS, LOCOMOTION_PPO, PRESET_DATA, imitate, peer

CLASSIC, CHEETAH = ("Pendulum-v1", "CartPole-v1", "Acrobot-v1"), "HalfCheetah-v5"
_QUICK_PPO = CLASSIC_PPO | {
    "gamma": 0.9,
    "policy_kwargs": {"activation_fn": "ReLU"},
    "final_learning_rate": 3e-5,
    "decay_fraction": 0.5,
}
_SHORT_PPO = _QUICK_PPO | {"gamma": 0.95, "n_steps": 128, "batch_size": 128, "n_epochs": 15}
_SHORT_PPO |= {"learning_rate": 2.5e-3, "decay_fraction": 0.4, "ent_coef": 0.04}
#: The PPOs that the peer gets on classic control. With ``None`` it uses its own.
PEER_LEARNERS = {"our-ppo": CLASSIC_PPO, "quick-ppo": _QUICK_PPO, "short-ppo": _SHORT_PPO, "own-ppo": None}
_CHEETAH_STEPS = 1_499_136
_ON_CHEETAH = {"demonstrations": {"episodes": 10}, "episodes": 20, "evaluate_every": _CHEETAH_STEPS // 10}
#: The steps of our rows with one demonstration.
FROM_ONE = {"Hopper-v5": 25_000, "Ant-v5": 50_000}
#: The sizes and rates of our off-policy preset. Its default entropy weight of 1 would undo the clone at once.
_SAC = {"algorithm": "SAC", "n_envs": 4, "learning_rate": 6e-4, "batch_size": 128, "gamma": 0.97, "tau": 0.02}
_SAC |= {"train_freq": 16, "gradient_steps": 32, "learning_starts": 0, "ent_coef": "auto_0.05"}
WARM_LEARNERS = {"PPO": None, "SAC": _SAC}


def _from_one():
    """With the episode of our seed 0, and the peer's own cloning first."""
    for env, steps in FROM_ONE.items():
        data = {"file": PRESET_DATA[env][0], "episodes": 1}
        for algorithm, learner in WARM_LEARNERS.items():
            for kind in KINDS:
                name = f"imitation/cloned/{env}/{algorithm}-{kind}"
                yield peer(
                    name, env, learner, steps, kind, 0, data, episodes=20, evaluate_every=None, cloning_batches=2000
                )


def jobs():
    yield from _from_one()
    for seed in range(3):
        gail = {"discriminator": "GAIL"}
        yield imitate(f"locomotion/{CHEETAH}-GAIL", CHEETAH, LOCOMOTION_PPO, _CHEETAH_STEPS, gail, seed, **_ON_CHEETAH)
        for kind in KINDS:
            for folder, learner in PEER_LEARNERS.items():
                for env in CLASSIC:
                    name = f"imitation/{folder}/{env}-{kind}"
                    yield peer(name, env, learner, 122_880, kind, seed, evaluate_every=4096)
            for folder, learner in (("our-ppo", LOCOMOTION_PPO), ("own-ppo", None)):
                name = f"imitation/{folder}/{CHEETAH}-{kind}"
                yield peer(name, CHEETAH, learner, _CHEETAH_STEPS, kind, seed, **_ON_CHEETAH)
