"""The off-policy preset on tasks whose observations hold a goal, with and without measuring states from it."""

from benchmarks import preset_runs
from benchmarks.runner import Job
from benchmarks.scripted import PICK_AND_PLACE
from benchmarks.tables import by_experiment, each, markdown, scores_of

SEEDS = 3
#: The episodes of each environment.
TASKS = {"FetchReach-v4": 4, "PointMaze": 4, PICK_AND_PLACE: 25}
VARIANTS = {
    "plain": preset_runs.train_without_goals,
    "from-goal": preset_runs.train_with_plain_critic,
    "preset": preset_runs.train,
}


def jobs():
    for seed in range(SEEDS):
        for env, count in TASKS.items():
            settings = {"env": env, "preset": "off-policy", "discriminator": "GAIL", "demonstrations": count}
            settings |= {"first": seed * count, "steps": 15_000, "episodes": 50}
            for variant, function in VARIANTS.items():
                yield Job(f"goals/{env}-{variant}-{seed}", function, settings, seed)


def _cells(runs):
    return [f"{scores_of(runs, 'cloned_return').mean():.2f}", each(scores_of(runs))]


def report(results, figures):
    groups = by_experiment(results, "goals/")
    rows = []
    for env, count in TASKS.items():
        plain, from_goal, (_, preset) = (_cells(groups[f"{env}-{variant}"]) for variant in VARIANTS)
        rows.append([env, count, *plain, *from_goal, preset])
    scores = ["Plain: clone", "Plain: trained", "From the goal: clone", "From the goal: trained", "The preset"]
    return {"goals": markdown(["Task", "Episodes", *scores], rows)}
