"""A policy beside its clone, the expert and random play."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from sb3_adversarial.data.demonstrations import Demonstrations, episodes_of
from sb3_adversarial.evaluation.intervals import Estimate
from sb3_adversarial.evaluation.scores import Outcome, Scorer
from sb3_adversarial.evaluation.trial import Trial

PLAYERS = ("policy", "clone", "expert", "random")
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


class Gain(NamedTuple):
    """By how much the policy does better than the clone on the same seeds.

    :param measure: "return", "success", or "distance", for which a fall is a gain.
    :param acts_as_clone: Whether the policy took the clone's action at every step.
    """

    measure: str
    estimate: Estimate
    acts_as_clone: bool = False


@dataclass(frozen=True)
class Comparison:
    """:param outcomes: Those of "policy", and of the other ``PLAYERS`` that there are."""

    trial: Trial
    outcomes: Mapping[str, Outcome]
    gain: Gain | None = None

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
        outcomes = {name: outcomes[name] for name in PLAYERS if name in outcomes}
        if "clone" not in played:
            return cls(trial, outcomes)
        ours, its = (episodes_of(played[name]).actions for name in ("policy", "clone"))
        acts_as_clone = ours.shape == its.shape and np.allclose(ours, its)
        return cls(trial, outcomes, Gain(*_paired_difference(outcomes, played, scorer), acts_as_clone))

    @property
    def has_reward(self) -> bool:
        return any(outcome.has_reward for name, outcome in self.outcomes.items() if name in ("policy", "expert"))

    @property
    def scored_by(self) -> str | None:
        """The measure in which the expert is ahead of random play: "return" if possible, or else "distance"."""
        return next((name for name in ("return", "distance") if math.isfinite(self._score(name, 0))), None)

    def _score(self, measure: str, value: float) -> float:
        if not {"expert", "random"} <= self.outcomes.keys():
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


def _paired_difference(
    outcomes: Mapping[str, Outcome], played: Mapping[str, Demonstrations], scorer: Scorer | None
) -> tuple[str, Estimate]:
    policy = outcomes["policy"]
    clone = outcomes["clone"]
    if not (policy.has_reward or clone.has_reward):
        if policy.successes is not None and clone.successes is not None:
            differences = Estimate.of(policy.successes.astype(float) - clone.successes)
            return "success", Estimate(*np.clip(differences, -1, 1).tolist())
        if scorer is not None and not outcomes["expert"].has_reward:
            ours, its = (scorer.group_distances(played[name]) for name in ("policy", "clone"))
            return "distance", Estimate.of(its - ours)
    return "return", Estimate.of(np.asarray(policy.returns) - np.asarray(clone.returns))


def over_runs(comparisons: Sequence[Comparison]) -> Table:
    """Each run counts as one sample, so the intervals say how much a run depends on its seed."""
    tables = [comparison.table for comparison in comparisons]
    return {
        name: {measure: _over_runs(measure, [table[name][measure].mean for table in tables]) for measure in row}
        for name, row in tables[0].items()
        if all(name in table for table in tables)
    }


def _over_runs(measure: str, means: list[float]) -> Estimate:
    if measure == "success" and not np.isnan(means).all():  # A run that reported none had none.
        means = np.nan_to_num(means).tolist()
    if len(set(means)) == 1:
        return Estimate(means[0])
    return Estimate(*np.clip(Estimate.of(means), *_BOUNDS.get(measure, (-np.inf, np.inf))).tolist())
