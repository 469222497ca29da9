"""The AIRL paper's experiments."""

from benchmarks import maze_picture
from benchmarks.paper_report import report, summary  # noqa: F401
from benchmarks.random_play import unit_gaussian
from benchmarks.runner import Job
from benchmarks.suites.common import CLASSIC_PPO
from benchmarks.tabular import learn_and_transfer
from benchmarks.training import move_policy, record, train

MAZE, SHIFTED_MAZE = "sb3_adversarial/PointMazeRight-v0", "sb3_adversarial/PointMazeLeft-v0"
ANT, DISABLED_ANT = "sb3_adversarial/Ant-v0", "sb3_adversarial/DisabledAnt-v0"
SEEDS = range(5)

MAZE_PPO = {
    "algorithm": "PPO",
    "n_envs": 20,
    "normalize": True,
    "n_steps": 200,
    "batch_size": 1000,
    "learning_rate": 1e-3,
    "ent_coef": 0.01,
}
ANT_PPO = {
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
SWIMMER_EXPERT_PPO = {
    **ANT_PPO,
    "gamma": 0.9999,
    "gae_lambda": 0.98,
    "n_steps": 1000,
    "n_envs": 4,
    "batch_size": 250,
    "policy_kwargs": {"log_std_init": 0.0},
    "learning_rate": 6e-4,
    "final_learning_rate": 2e-4,
}
SWIMMER_PPO = {**ANT_PPO, "gamma": 0.99, "gae_lambda": 0.95}
CHEETAH_PPO = {
    **ANT_PPO,
    "n_steps": 128,
    "n_epochs": 6,
    "policy_kwargs": {"log_std_init": -0.7, "activation_fn": "ReLU"},
}
# With a shorter horizon, the expert dives forward and runs on its back.
CHEETAH_EXPERT_PPO = {**CHEETAH_PPO, "gamma": 0.99, "gae_lambda": 0.95}


def true_reward(name, env, learner, steps, seed):
    return Job(f"{name}-{seed}", train, {"env": env, "learner": learner, "steps": steps}, seed)


#: Each task's environment, and its experts' learner and steps.
EXPERTS = {
    "maze": (MAZE, MAZE_PPO, 300_000),
    "pendulum": ("Pendulum-v1", CLASSIC_PPO, 300_000),
    "ant": (ANT, ANT_PPO, 700_000),
    "swimmer": ("Swimmer-v5", SWIMMER_EXPERT_PPO, 600_000),
    "halfcheetah": ("HalfCheetah-v5", CHEETAH_EXPERT_PPO, 400_000),
}
CHEAP_EXPERTS = ("maze", "pendulum")


def demonstrations(task, seed):
    """Where experts are cheap, each seed has its own. The ant's come from four, so that no one gait stands out."""
    own = seed if task in CHEAP_EXPERTS else 0
    count, episodes = (4, 20) if task == "ant" else (1, 50)
    experts = {f"expert {i}": true_reward(f"experts/{task}", *EXPERTS[task], 100 + own + i) for i in range(count)}
    return Job(f"demonstrations/{task}-{own}", record, {"env": EXPERTS[task][0], "episodes": episodes}, own, experts)


#: The learner and the steps with which each task is imitated.
IMITATION = {
    "maze": (MAZE_PPO, 300_000),
    "pendulum": (CLASSIC_PPO, 160_000),
    "ant": (ANT_PPO, 400_000),
    "swimmer": (SWIMMER_PPO, 200_000),
    "halfcheetah": (CHEETAH_PPO, 600_000),
}
#: The changed environment, and the steps that a new policy gets there.
TRANSFER = {"maze": (SHIFTED_MAZE, 300_000), "ant": (DISABLED_ANT, 200_000)}


def discriminator(kind, gradient_steps=20, history=20, **kwargs):
    return {"discriminator": kind, "gradient_steps": gradient_steps, "history": history, "discriminator_kwargs": kwargs}


METHODS = {
    "gail": discriminator("GAIL"),
    "airl": discriminator("AIRL"),
    "state-only": discriminator("AIRL", inputs=["obs"]),
}
# A batch holds whole episodes: from 20 of the maze to 2 of Swimmer and HalfCheetah.
GAN_GCL = {
    "gan-gcl": discriminator("GAN-GCL") | {"batch_size": 2000},
    "gan-gcl-state-only": discriminator("GAN-GCL", inputs=["obs"]) | {"batch_size": 2000},
}
#: The settings in which a run departs from ``IMITATION`` and ``METHODS``.
TUNED = {
    # In the maze, imitation is done early. Only the state-only reward needs longer to settle on the goal.
    ("maze", "gail"): {"steps": 150_000},
    ("maze", "airl"): {"steps": 150_000},
    # As in the authors' code: 32 episodes a batch, and the policy earns f with an entropy bonus.
    **{
        ("maze", method): {
            "callback": discriminator("GAN-GCL", reward="f", **kwargs) | {"batch_size": 32 * 100},
            "steps": 150_000,
        }
        for method, kwargs in {"gan-gcl": {}, "gan-gcl-state-only": {"inputs": ["obs"]}}.items()
    },
    ("pendulum", "gan-gcl"): {
        "callback": discriminator("GAN-GCL", reward="f") | {"batch_size": 32 * 200},
        "learner": {**CLASSIC_PPO, "ent_coef": 0.01},
    },
    ("maze", "state-only"): {"callback": discriminator("AIRL", 40, history=75, inputs=["obs"], input_sparsity=0.02)},
    # With fewer steps, the policy still tips over in some episodes.
    ("ant", "gail"): {"steps": 1_200_000},
    # f − log π would keep the noise as wide as the four experts together, and the score is of sampled actions.
    ("ant", "airl"): {
        "callback": discriminator("AIRL", reward="f"),
        "learner": {**ANT_PPO, "ent_coef": 0.005},
        "steps": 600_000,
    },
    # Every round stays a negative. Against only a policy that has caught up, the sparsity penalty empties g.
    ("ant", "state-only"): {
        "callback": discriminator("AIRL", history=200, inputs=["obs"], net_arch=[], input_sparsity=0.1),
        "learner": {**ANT_PPO, "ent_coef": 0.005},
        "steps": 700_000,
    },
    ("halfcheetah", "gail"): {"callback": discriminator("GAIL", 10)},
    # f and g lack the −log π of AIRL's usual reward. With no entropy bonus the policy narrows, and AIRL saturates.
    **{
        ("halfcheetah", method): {
            "callback": discriminator("AIRL", 10, **kwargs),
            "learner": {**CHEETAH_PPO, "ent_coef": 0.03},
            "steps": 800_000,
        }
        for method, kwargs in {"airl": {"reward": "f"}, "state-only": {"inputs": ["obs"]}}.items()
    },
}


def imitate(task, method, seed):
    (learner, steps), source = IMITATION[task], demonstrations(task, seed)
    settings = {
        "env": source.settings["env"],
        "learner": learner,
        "steps": steps,
        "callback": (METHODS | GAN_GCL)[method],
        # Pendulum's return depends on its start far more than the others'.
        "episodes": 50 if task == "pendulum" else 10,
        **TUNED.get((task, method), {}),
    }
    return Job(f"{task}/{method}-{seed}", train, settings, seed, {"demonstrations": source})


def transfer(task, method, seed):
    env, steps = TRANSFER[task]
    settings = {"env": env, "learner": IMITATION[task][0], "steps": steps, "episodes": 10}
    return Job(f"{task}/{method}-transfer-{seed}", train, settings, seed, {"reward": imitate(task, method, seed)})


def jobs():
    for name, inputs in (("state-only", ["obs"]), ("airl", ["obs", "action"])):
        for seed in SEEDS:
            yield Job(f"tabular/{name}-{seed}", learn_and_transfer, {"inputs": inputs, "rounds": 500}, seed)
    for task in IMITATION:
        yield from (imitate(task, method, seed) for method in (*METHODS, "gan-gcl") for seed in SEEDS)
    for task, (env, steps) in TRANSFER.items():
        for seed in SEEDS:
            yield true_reward(f"{task}/true-reward", env, IMITATION[task][0], steps, seed)
            yield from (transfer(task, method, seed) for method in ("state-only", "airl", *GAN_GCL))
            moved = {"policy": imitate(task, "gail", seed)}
            yield Job(f"{task}/gail-moved-{seed}", move_policy, {"env": env, "episodes": 10}, seed, moved)
    for name, env in {"ours": ANT, "gymnasium": "Ant-v5"}.items():
        for actions, clip in {"clipped": True, "unclipped": False}.items():
            settings = {"env": env, "episodes": 20, "steps": 500, "clip": clip}
            yield Job(f"ant/untrained-{name}-{actions}", unit_gaussian, settings)
    sides = {"right": imitate("maze", "state-only", 0), "left": transfer("maze", "state-only", 0)}
    settings = {"envs": {"right": MAZE, "left": SHIFTED_MAZE}, "episodes": 4}
    yield Job("maze/picture", maze_picture.measure, settings, needs=sides)
