"""What the presets are set beside: the peer with each of its settings, and a tuned PPO that starts from nothing."""

from benchmarks.suites.common import CLASSIC_PPO, KINDS, LOCOMOTION_PPO, imitate, peer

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


def jobs():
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
