"""What the presets are set beside: the peer with each of its settings, and a tuned PPO that starts from nothing."""

from benchmarks import preset_runs
from benchmarks.peer import launch
from benchmarks.peer.settings import peer_settings
from benchmarks.runner import Job
from benchmarks.suites.common import CLASSIC_PPO, ENV_OPTIONS, KINDS, LOCOMOTION_PPO, PRESET_DATA, imitate, peer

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
#: The sizes and rates of our off-policy preset. Its default entropy weight of 1 would undo the clone at once.
_SAC = {"algorithm": "SAC", "n_envs": 4, "learning_rate": 6e-4, "batch_size": 128, "gamma": 0.97, "tau": 0.02}
_SAC |= {"train_freq": 16, "gradient_steps": 32, "learning_starts": 0, "ent_coef": "auto_0.05"}
WARM_LEARNERS = {"PPO": None, "SAC": _SAC}


def beside(row):
    """The peer with the episodes and the steps of seed 0 of one of our rows, and its own cloning first."""
    settings = {
        "env": {"id": row.env, **ENV_OPTIONS[row.env]} if row.env in ENV_OPTIONS else row.env,
        "steps": row.steps,
        "episodes": row.evaluation_episodes,
        "evaluate_every": None,
        "cloning_batches": 2000 if row.actions else 0,
    }
    if row.env in PRESET_DATA:
        source, needs = {"file": PRESET_DATA[row.env][0], "episodes": row.demonstrations}, {}
    else:
        script = {"env": row.env, "demonstrations": row.demonstrations}
        source, needs = {}, {"demonstrations": Job(f"demonstrations/{row.env}-0", preset_runs.record, script)}
    for name, given in (PEER_LEARNERS if row.env in CLASSIC else WARM_LEARNERS).items():
        # Its AIRL needs the policy's density at the expert's actions.
        for kind in KINDS if row.actions else ("GAIL",):
            learner, trainer = peer_settings(row.env, kind, given)
            if not row.actions:
                trainer["reward_net"] = {"use_action": False, "use_next_state": True}
            run = settings | {"learner": learner, "trainer": trainer, "demonstrations": source}
            yield Job(f"peer/{row.name}/{name}-{kind}-0", launch.train, run, needs=needs)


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
