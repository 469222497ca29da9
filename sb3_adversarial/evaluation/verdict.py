"""Whether a policy does as well as the expert: by its successes where they are known, and else by its return."""

import math
from dataclasses import replace
from typing import Literal, NamedTuple

import gymnasium as gym
from stable_baselines3.common.vec_env import VecEnv

from sb3_adversarial.core.vec_envs import as_vec_env
from sb3_adversarial.data.demonstrations import Demonstrations, episodes_of
from sb3_adversarial.evaluation.comparison import Comparison
from sb3_adversarial.evaluation.intervals import Estimate
from sb3_adversarial.evaluation.scores import Scorer
from sb3_adversarial.evaluation.trial import Trial

#: The normalised score, or the share of the expert's success rate, that counts as the expert's level.
GOOD_SCORE = 0.9
#: Below this score by distance, a policy is short. It is lower, because a few episodes differ by chance.
_NEAR_SCORE = 0.75
#: An interval that reaches this far beyond ``GOOD_SCORE`` leaves the verdict in doubt.
_DOUBT = 0.1


class Verdict(NamedTuple):
    """:param measure: What decided it: "success", "return" or "distance"."""

    value: Literal["expert", "short", "unknown"]
    measure: str | None
    text: str


def judge(comparison: Comparison) -> Verdict:
    """A distance can show that a policy is short, but never that it solves the task."""
    score = comparison.table["policy"]["score"]
    if (verdict := _by_success(comparison)) is not None:
        return verdict
    if comparison.scored_by == "return":
        reason = f"the normalised score is {score.mean:.2f}."
        return _decided("return", score.mean >= GOOD_SCORE, reason + _doubt(score, GOOD_SCORE, ".2f"))
    if comparison.scored_by is None:
        return _unknown(None, "no demonstrations set an expert apart from random play.")
    if score.mean < _NEAR_SCORE:
        return _decided("distance", False, f"the normalised score is {score.mean:.2f}, by distance.")
    return _unknown(
        "distance",
        f"its states are like the expert's ({score.mean:.2f}, by distance), but no reward or success confirms it.",
    )


def verdict_without_reward(
    demonstrations: Demonstrations, played: Demonstrations, env: VecEnv | gym.Env | str
) -> Verdict:
    """What ``evaluate`` would conclude from a policy's episodes if ``env`` gave no reward. It plays at random there."""
    env = as_vec_env(env)
    trial = Trial(played.n_episodes)
    expert, policy, random = (
        Demonstrations(replace(episodes_of(each), rewards=None))
        for each in (demonstrations, played, trial.play_randomly(env))
    )
    return judge(Comparison.of(trial, {"policy": policy, "random": random}, expert, Scorer(expert, env)))


def _by_success(comparison: Comparison) -> Verdict | None:
    """``None`` where successes are unknown, or do not set the expert apart from random play."""
    table = comparison.table
    success = table["policy"]["success"]
    expert = table["expert"]["success"] if "expert" in table else Estimate()
    # Demonstrations that do not record their successes are taken to be all successful.
    needed = GOOD_SCORE * (expert.mean if expert.is_known else 1)
    if not success.is_known or table["random"]["success"].mean >= needed:
        return None
    reason = f"it succeeds in {success.mean:.0%} of episodes"
    is_good = success.mean >= needed or math.isclose(success.mean, needed)
    if expert.is_known:
        reason += f", and the expert in {expert.mean:.0%}"
    elif not is_good and comparison.scored_by == "return" and table["policy"]["score"].mean >= GOOD_SCORE:
        return _unknown("success", f"its return is the expert's, but {reason}, and the expert's rate is not recorded.")
    return _decided("success", is_good, f"{reason}.{_doubt(success, needed, '.0%')}")


def _doubt(estimate: Estimate, needed: float, style: str) -> str:
    if estimate.mean >= needed and estimate.low < needed - _DOUBT:
        return f" It may be as low as {estimate.low:{style}}, so measure it with more --episodes."
    if estimate.mean < needed < estimate.high:
        return f" It may be as high as {estimate.high:{style}}, so measure it with more --episodes."
    return ""


def _decided(measure: str, is_good: bool, reason: str) -> Verdict:
    if is_good:
        return Verdict("expert", measure, f"It is working: {reason}")
    return Verdict("short", measure, f"It is not there yet: {reason}")


def _unknown(measure: str | None, reason: str) -> Verdict:
    return Verdict("unknown", measure, f"Whether it works is unknown: {reason}")
