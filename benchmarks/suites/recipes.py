"""The fastest way to 0.9 on HalfCheetah, and what a warm start, a lack of actions and expert batches each do."""

from benchmarks.comparison import steps_to_reach
from benchmarks.figures import curves
from benchmarks.suites.common import (
    CLASSIC_PPO,
    EXPERT_DATA,
    LOCOMOTION_PPO,
    SMALL_OFF_POLICY,
    imitate,
    normalized,
    score,
)
from benchmarks.tables import by_experiment, each, markdown, score_table, spread, thousands

CHEETAH = "HalfCheetah-v5"
GAIL = {"discriminator": "GAIL"}
SMOOTH_GAIL = {**GAIL, "discriminator_kwargs": {"gradient_penalty": 0.3}}

WARM_START_PPO = {
    **{name: value for name, value in LOCOMOTION_PPO.items() if name != "ent_coef"},
    "n_envs": 16,
    "n_steps": 128,
    "n_epochs": 5,
    "learning_rate": 7e-4,
}
#: Smaller steps, which keep the clone.
CLONED_PPO = {**WARM_START_PPO, "learning_rate": 3e-4, "final_learning_rate": 5e-5}
CHEETAH_SAC = {
    "algorithm": "SAC",
    **SMALL_OFF_POLICY,
    "n_envs": 6,
    "learning_rate": 1.5e-3,
    "gradient_steps": 1,
    "batch_size": 256,
}


def warm_start(seed):
    settings = {"demonstrations": {"episodes": 5}, "episodes": 20, "evaluate_every": 50_000}
    yield imitate("warm-start/GAIL", CHEETAH, WARM_START_PPO, 1_500_000, SMOOTH_GAIL, seed, **settings)
    callback, settings["cloning"] = {**SMOOTH_GAIL, "warmup_steps": 16_000}, {"epochs": 200, "patience": 50}
    yield imitate("warm-start/cloning+GAIL", CHEETAH, CLONED_PPO, 500_000, callback, seed, **settings)


def expert_share(seed):
    settings = {"demonstrations": {"episodes": 10}, "episodes": 20, "evaluate_every": 6_000}
    for share in (0, 0.5):
        callback = {**SMOOTH_GAIL, "train_freq": 512, "expert_share": share}
        yield imitate(f"expert-share/expert_share={share}", CHEETAH, CHEETAH_SAC, 96_000, callback, seed, **settings)


def fastest(seed):
    """Cloning alone: with 10 episodes, adversarial steps after it cost time and gain no return."""
    learner = {"algorithm": "SAC", "n_envs": 1, "normalize": True, "policy_kwargs": {"net_arch": [128, 128]}}
    settings = {"demonstrations": {"episodes": 10}, "episodes": 20, "cloning": {"validation_fraction": 0}}
    return imitate("fastest/cloning", CHEETAH, learner, 0, None, seed, **settings)


def jobs():
    yield from map(fastest, range(5))
    for seed in range(3):
        yield from warm_start(seed)
        yield from expert_share(seed)
        name, states = "states-only/Pendulum-v1-GAIL", {"actions": False}
        yield imitate(name, "Pendulum-v1", CLASSIC_PPO, 163_840, GAIL, seed, states)


def _steps_table(groups, level, more_rows=()):
    rows = [
        [
            name,
            f"{runs[0]['steps']:,}",
            spread([*map(score, runs)]),
            each(map(score, runs)),
            ", ".join(thousands(steps_to_reach(run, level)) for run in runs),
        ]
        for name, runs in groups.items()
    ]
    return markdown(["Run", "Steps", "Final score", "Each seed", f"First at {level}, each seed"], [*more_rows, *rows])


def report(results, figures):
    started, shared = by_experiment(results, "warm-start/"), by_experiment(results, "expert-share/")
    panels = {"HalfCheetah, PPO": (started, EXPERT_DATA[CHEETAH][1]), "HalfCheetah, SAC": (shared, None)}
    curves(figures / "recipes.png", panels, columns=2)
    cloned = [normalized(run["cloned_return"], CHEETAH) for run in started["cloning+GAIL"]]
    quickest = by_experiment(results, "fastest/")["cloning"]
    fastest_row = [
        spread([*map(score, quickest)]),
        each(map(score, quickest)),
        spread([score(run, "sampled_return") for run in quickest]),
        each((run["training_seconds"] for run in quickest), digits=0),
    ]
    return {
        "fastest": markdown(["Score", "Each seed", "Score, sampling actions", "CPU seconds, each seed"], [fastest_row]),
        "warm-start": _steps_table(started, 0.9, [["cloning", 0, spread(cloned), each(cloned), ""]]),
        "states-only": score_table(results, "states-only/"),
        "expert-share": _steps_table(shared, 0.25),
    }
