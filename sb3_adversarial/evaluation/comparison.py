"""A policy beside its clone, the expert and random play."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from sb3_adversarial.data.demonstrations import Demonstrations
from sb3_adversarial.evaluation.intervals import Estimate
from sb3_adversarial.evaluation.scores import Outcome, Scorer, headline
from sb3_adversarial.evaluation.trial import Trial

_PLAYERS = ("policy", "clone", "expert", "random")
_FORMATS = {"return": ".1f", "score": ".2f", "success": ".0%", "length": ".1f", "distance": ".2f"}
_BOUNDS = {"success": (0, 1), "length": (0, np.inf), "distance": (0, np.inf)}
#: For each player, an estimate of each measure.
Table = Mapping[str, Mapping[str, Estimate]]


def random_return(env: VecEnv, episodes: int, seed: int = 0) -> float:
    env.action_space.seed(seed)
    return mean_return(Demonstrations.record(lambda _: env.action_space.sample(), env, episodes, seed))


def mean_return(demonstrations: Demonstrations) -> float:
    return Estimate.of(demonstrations.returns).mean


def normalized_score(achieved: float, random: float, expert: float) -> float:
    """NaN where it is unknown."""
    return (achieved - random) / (expert - random) if expert > random else np.nan


@dataclass(frozen=True)
class Comparison:
    """:param outcomes: Those of "policy" and "random", and where there is one, of "clone" and "expert"."""

    trial: Trial
    outcomes: Mapping[str, Outcome]

    @classmethod
    def of(
        cls, trial: Trial, played: Mapping[str, Demonstrations], expert: Demonstrations | None, scorer: Scorer | None
    ) -> "Comparison":
        """:param played: Each player's episodes of ``trial``.
        :param scorer: ``None`` if the demonstrations do not fit the environment.
        """
        measure = Outcome.of if scorer is None else scorer.outcome
        outcomes = {name: measure(episodes) for name, episodes in played.items()}
        if expert is not None:
            outcomes["expert"] = Outcome.of(expert) if scorer is None else scorer.expert_outcome(trial)
        if any(outcome.successes is not None for outcome in outcomes.values()):
            # Some environments set is_success only on a success.
            for name in [name for name in played if outcomes[name].successes is None]:
                outcomes[name] = replace(outcomes[name], successes=np.zeros(trial.episodes, bool))
        return cls(trial, {name: outcomes[name] for name in _PLAYERS if name in outcomes})

    @property
    def has_reward(self) -> bool:
        return any(outcome.has_reward for name, outcome in self.outcomes.items() if name in ("policy", "expert"))

    @property
    def scored_by(self) -> str | None:
        """The measure in which the expert is ahead of random play: "return" if possible, or else "distance"."""
        return next((name for name in ("return", "distance") if math.isfinite(self._score(name, 0))), None)

    def _score(self, measure: str, value: float) -> float:
        if "expert" not in self.outcomes:
            return math.nan
        random = self.outcomes["random"]
        expert = self.outcomes["expert"]
        if measure == "return":
            return normalized_score(value, Estimate.of(random.returns).mean, Estimate.of(expert.returns).mean)
        return normalized_score(-value, -random.distance, -float(np.nan_to_num(expert.distance)))

    @property
    def table(self) -> Table:
        table = {}
        measure = self.scored_by
        for name, outcome in self.outcomes.items():
            table[name] = row = {
                "return": Estimate.of(outcome.returns if self.has_reward or measure is None else None),
                "score": Estimate(),
                "success": Estimate.of_rate(outcome.successes),
                "length": Estimate(Estimate.of(outcome.lengths).mean),
                "distance": Estimate(outcome.distance),
            }
            if measure is not None:
                row["score"] = Estimate(*(self._score(measure, value) + 0.0 for value in row[measure]))
        return table

    @property
    def headline(self) -> str:
        return headline(self.outcomes["policy"], self.trial, self.has_reward)

    def __str__(self) -> str:
        if self.scored_by is None:
            score = "unknown; it needs --demos of an expert that does better than random play"
        else:
            score = f"{self.table['policy']['score'].text('.2f')}, by {self.scored_by}; random is 0 and the expert 1"
        return "\n".join([self.headline, "", text_table(self.table), "", f"normalised score: {score}"])

    def to_data(self) -> dict[str, object]:
        """What ``evaluate --json`` prints; ``docs/evaluating.md`` has the schema."""
        data: dict[str, object] = {"version": 1, **vars(self.trial), "scored_by": self.scored_by}
        data |= dict.fromkeys(_PLAYERS)
        for name, row in self.table.items():
            returns = self.outcomes[name].returns
            listed = returns.tolist() if returns is not None and row["return"].is_known else None
            data[name] = {measure: estimate.to_data() for measure, estimate in row.items()} | {"returns": listed}
        return data


def cells(table: Table) -> list[list[str]]:
    """As text, under a row of headings, without the measures that nobody has."""
    shown = [measure for measure in _FORMATS if any(row[measure].is_known for row in table.values())]
    return [["", *shown], *([name, *(row[key].text(_FORMATS[key]) for key in shown)] for name, row in table.items())]


def text_table(table: Table) -> str:
    rows = [[f"{name}:" if name else "", *rest] for name, *rest in cells(table)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def over_runs(comparisons: Sequence[Comparison]) -> Table:
    """Each run counts as one sample, so the intervals say how much a run depends on its seed."""
    tables = [comparison.table for comparison in comparisons]
    return {
        name: {measure: _over_runs(measure, [table[name][measure].mean for table in tables]) for measure in _FORMATS}
        for name in tables[0]
        if all(name in table for table in tables)
    }


def _over_runs(measure: str, means: list[float]) -> Estimate:
    if measure == "success" and not np.isnan(means).all():  # A run that reported none had none.
        means = np.nan_to_num(means).tolist()
    if len(set(means)) == 1:
        return Estimate(means[0])
    return Estimate(*np.clip(Estimate.of(means), *_BOUNDS.get(measure, (-np.inf, np.inf))).tolist())
