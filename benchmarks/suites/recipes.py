"""What a warm start, a lack of actions, and expert data in the replay batches each do."""

from benchmarks.figures import curves
from benchmarks.suites.common import (
    CLASSIC_PPO,
    EXPERT_DATA,
    LOCOMOTION_PPO,
    SMALL_OFF_POLICY,
    imitation,
    normalized,
    score,
)
from benchmarks.tables import by_experiment, each, first_step_at, markdown, score_table, spread

CHEETAH, HOPPER = "HalfCheetah-v5", "Hopper-v5"
GAIL = {"discriminator": "GAIL"}

#: Small steps that keep the clone, and an actor large enough to hold it.
CLONED_PPO = {
    **LOCOMOTION_PPO,
    "n_steps": 128,
    "n_epochs": 5,
    "learning_rate": 3e-4,
    "final_learning_rate": 5e-5,
    "gamma": 0.95,
    "policy_kwargs": {"log_std_init": -0.7, "activation_fn": "ReLU", "net_arch": {"pi": [128, 128], "vf": [64, 64]}},
}
CLONED_GAIL = {**GAIL, "warmup_steps": 16_000, "discriminator_kwargs": {"gradient_penalty": 0.3}}
HOPPER_SAC = {
    "algorithm": "SAC",
    **SMALL_OFF_POLICY,
    "gamma": 0.97,
    "learning_rate": 1e-3,
    "gradient_steps": 1,
    "batch_size": 256,
}


def jobs():
    cheetah = {"demonstrations": {"episodes": 5}, "episodes": 20, "evaluate_every": 50_000}
    hopper = {"demonstrations": {"episodes": 10}, "episodes": 20, "evaluate_every": 5_000}
    cloning = {"epochs": 200, "patience": 50}
    for seed in range(3):
        yield imitation("warm-start/GAIL", CHEETAH, LOCOMOTION_PPO, 1_500_000, GAIL, seed, **cheetah)
        yield imitation(
            "warm-start/cloning+GAIL", CHEETAH, CLONED_PPO, 500_000, CLONED_GAIL, seed, cloning=cloning, **cheetah
        )
        yield imitation(
            "states-only/Pendulum-v1-GAIL", "Pendulum-v1", CLASSIC_PPO, 163_840, GAIL, seed, {"actions": False}
        )
        for share in (0, 0.5):
            callback = {**GAIL, "train_freq": 256, "expert_share": share}
            yield imitation(f"expert-share/expert_share={share}", HOPPER, HOPPER_SAC, 40_000, callback, seed, **hopper)


def _steps_table(groups, level, more_rows=()):
    def steps(run):
        step = first_step_at(run, level)
        return "never" if step is None else f"{step // 1000:,}k"

    rows = [
        [
            name,
            f"{runs[0]['steps']:,}",
            spread([*map(score, runs)]),
            each(map(score, runs)),
            ", ".join(map(steps, runs)),
        ]
        for name, runs in groups.items()
    ]
    return markdown(["Run", "Steps", "Final score", "Each seed", f"First at {level}, each seed"], [*more_rows, *rows])


def report(results, figures):
    warm_start, expert_share = by_experiment(results, "warm-start/"), by_experiment(results, "expert-share/")
    panels = {CHEETAH: (warm_start, EXPERT_DATA[CHEETAH][1]), HOPPER: (expert_share, EXPERT_DATA[HOPPER][1])}
    curves(figures / "recipes.png", panels, columns=2)
    cloned = [normalized(run["cloned_return"], CHEETAH) for run in warm_start["cloning+GAIL"]]
    return {
        "warm-start": _steps_table(warm_start, 0.9, [["cloning", 0, spread(cloned), each(cloned), ""]]),
        "states-only": score_table(results, "states-only/"),
        "expert-share": _steps_table(expert_share, 0.5),
    }
