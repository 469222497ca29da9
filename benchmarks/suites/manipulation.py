"""The ``chunked`` preset beside its own clone."""

from typing import NamedTuple

from benchmarks.manipulation_runs import PUSH_T, PUSH_T_PIXELS, improve
from benchmarks.runner import Job
from benchmarks.scripted import PICK_AND_PLACE
from benchmarks.tables import by_experiment, each, markdown, spread

_PEOPLE = "public/pusht_human.npz"
_STAGES = {"clone": "cloning_seconds", "final": "learning_seconds"}


class Row(NamedTuple):
    label: str
    env: str | dict
    demonstrations: dict
    steps: int
    measure: str
    seeds: int = 3


_FIFTY, _ALL = ({"file": _PEOPLE, "episodes": count} for count in (50, 206))
ROWS = {
    "pusht-50": Row("PushT, best reward", PUSH_T, _FIFTY, 100_000, "best_reward"),
    "pusht-206": Row("PushT, best reward", PUSH_T, _ALL, 100_000, "best_reward"),
    "pusht-pixels": Row("PushT from pixels, best reward", PUSH_T_PIXELS, _ALL, 0, "best_reward", 1),
    "pick-25": Row("FetchPickAndPlace, success", PICK_AND_PLACE, {"episodes": 25}, 200_000, "success"),
}


def jobs():
    for name, row in ROWS.items():
        settings = {"env": row.env, "demonstrations": row.demonstrations, "steps": row.steps, "episodes": 100}
        smoke = {"demonstrations": row.demonstrations | {"episodes": 5}, "model_kwargs": {"cloning_steps": 64}}
        for seed in range(row.seeds):
            yield Job(f"manipulation/{name}-{seed}", improve, settings, seed, smoke=smoke)


def report(results, figures):
    rows = []
    groups = by_experiment(results, "manipulation/")
    for name, row in ROWS.items():
        runs = groups[name]
        scores = [each([run[stage][row.measure] for run in runs]) if stage in runs[0] else "" for stage in _STAGES]
        seconds = [spread([run[key] for run in runs], 0) if key in runs[0] else "" for key in _STAGES.values()]
        rows.append([row.label, row.demonstrations["episodes"], f"{row.steps:,}", len(runs), *scores, *seconds])
    header = ["Task", "Demonstrations", "Steps", "Seeds", "Clone", "Trained", "Cloning, CPU s", "Training, CPU s"]
    return {"manipulation": markdown(header, rows)}
