"""The ``chunked`` preset beside its own clone."""

from typing import NamedTuple

from benchmarks.manipulation_runs import PUSH_T, improve
from benchmarks.runner import Job
from benchmarks.scripted import PICK_AND_PLACE
from benchmarks.tables import by_experiment, each, markdown, spread

_PEOPLE = "public/pusht_human.npz"


class Row(NamedTuple):
    label: str
    env: str
    demonstrations: dict
    steps: int
    measure: str
    seeds: int


ROWS = {
    "pusht-50": Row("PushT, best reward", PUSH_T, {"file": _PEOPLE, "episodes": 50}, 100_000, "best_reward", 2),
    "pick-25": Row("FetchPickAndPlace, success", PICK_AND_PLACE, {"episodes": 25}, 60_000, "success", 1),
}


def jobs():
    for name, row in ROWS.items():
        settings = {"env": row.env, "demonstrations": row.demonstrations, "steps": row.steps, "episodes": 100}
        for seed in range(row.seeds):
            yield Job(f"manipulation/{name}-{seed}", improve, settings, seed)


def report(results, figures):
    rows = []
    for name, runs in by_experiment(results, "manipulation/").items():
        row = ROWS[name]
        clone, final = ([run[stage][row.measure] for run in runs] for stage in ("clone", "final"))
        seconds = [spread([run[f"{stage}_seconds"] for run in runs], 0) for stage in ("cloning", "learning")]
        sizes = [row.demonstrations["episodes"], f"{row.steps:,}", len(runs)]
        rows.append([row.label, *sizes, each(clone), each(final), *seconds])
    header = ["Task", "Demonstrations", "Steps", "Seeds", "Clone", "Trained", "Cloning, CPU s", "Training, CPU s"]
    return {"manipulation": markdown(header, rows)}
