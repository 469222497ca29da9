"""What the report suggests trying next."""

import math
from collections.abc import Mapping

import numpy as np

from sb3_adversarial.evaluation.comparison import Comparison
from sb3_adversarial.evaluation.summary import gain_text
from sb3_adversarial.evaluation.verdict import judge
from sb3_adversarial.report.figures import Log, logged
from sb3_adversarial.runs.folder import CALLBACK_NAME, RunFolder
from sb3_adversarial.sb3.success_log import SUCCESS_SHARE

RETURN = "rollout/ep_rew_mean"
DISTANCE = f"{CALLBACK_NAME}/distance"
_LARGE_GAP = 0.5
_FEWEST_POINTS = 8
#: Over how many episodes SB3 averages a logged return or success rate.
_LOGGED_EPISODES = 100
#: The least change that counts as a trend, as a share of the way from random play to the expert.
_LEAST_CHANGE = 0.05
_STANDARD_ERRORS = 3


def success_key(log: Log) -> str:
    """Runs of earlier versions have only SB3's own."""
    return SUCCESS_SHARE if SUCCESS_SHARE in log else "rollout/success_rate"


def trend(values: np.ndarray, least_change: float) -> str:
    """Compares the last quarter of a curve, on which more is better, with the earlier ones.

    :return: "better", "worse", "level", or "unknown" if there are too few points.
    """
    if len(values) < _FEWEST_POINTS:
        return "unknown"
    *earlier, last = (quarter.mean() for quarter in np.array_split(values, 4))
    # The deviation of successive differences is √2 times a point's noise, whatever the slope.
    standard_error = np.diff(values[len(values) // 2 :]).std() / math.sqrt(len(values) // 4)
    noise = max(_STANDARD_ERRORS * standard_error, least_change)
    if last - earlier[-1] > noise:
        return "better"
    return "worse" if max(earlier) - last > noise else "level"


def advise(run: RunFolder, comparison: Comparison, gaps: Mapping[str, float], has_box_actions: bool) -> list[str]:
    """:param gaps: From ``dimension_gaps``, largest first."""
    verdict = judge(comparison)
    log = run.log()
    why_unchanged = _why_still_the_clone(log, comparison) if run.has_cloned() else None
    advice = [why_unchanged] if why_unchanged else _if_clone_is_better(run, comparison)
    if verdict.value == "expert":
        advice += _when_working(run)
    elif verdict.value == "unknown":
        advice.append(
            "Watch it before you rely on it: evaluate --video. For a verdict, have the environment set "
            "info['is_success'] or give a reward, and record the demonstrations with that."
        )
    elif run.settings.is_retrained:
        advice += _for_retraining(*_progress(log, comparison))
    elif why_unchanged:
        advice.append(_other_learner(run, has_box_actions))
    else:
        advice += [_for_imitation(run, *_progress(log, comparison), has_box_actions), *_for_discriminator(log)]
    widest, gap = next(iter(gaps.items()), ("", 0.0))
    if gap > _LARGE_GAP:
        is_short = verdict.value == "short"
        check = "Check its units, and that the policy can control it." if is_short else "See whether that matters."
        advice.append(f"The policy differs most in {widest}, by {gap:.1f} standard deviations. {check}")
    return advice


def _accuracy(log: Log) -> float:
    expert, policy = (logged(log, f"{CALLBACK_NAME}/{source}_accuracy")[1][-5:] for source in ("expert", "policy"))
    return float(expert.mean() + policy.mean()) / 2 if len(expert) else math.nan


def _why_still_the_clone(log: Log, comparison: Comparison) -> str | None:
    """``None`` if training has changed it."""
    acts_as_clone = comparison.gain is not None and comparison.gain.acts_as_clone
    speeds = logged(log, f"{CALLBACK_NAME}/actor_speed")[1]
    # The speeds of the warm-up have no effect, so where the actions are unchanged, the latest speed is the reason.
    if len(speeds) and (not speeds.any() or (acts_as_clone and speeds[-1] == 0)):
        return (
            "The policy is still the clone. protect_clone holds the actor still until the discriminator can tell it "
            f"from the expert, and that is right only {_accuracy(log):.0%} of the time. To let it move, train again "
            "with --callback-arg protect_clone=false."
        )
    if acts_as_clone:
        return (
            "The policy is still the clone: no update has changed any of its actions. The actor does not train during "
            "warmup_steps, so a short run needs more --steps, and a long one a higher learning_rate."
        )
    return None


def _if_clone_is_better(run: RunFolder, comparison: Comparison) -> list[str]:
    gain = comparison.gain
    if run.settings.is_retrained or gain is None or not gain.estimate.high < 0:
        return []
    if run.has_cloned():
        fix = f"Use {run.files.cloned_model}, or train again with a higher cloning_weight or a lower learning_rate."
    else:
        fix = "Start from it, with --preset fast."
    return [f"The gain over the clone is {gain_text(gain)}. {fix}"]


def _when_working(run: RunFolder) -> list[str]:
    if run.settings.is_retrained:
        return ["Try the reward under other dynamics: retrain with --env or --env-arg."]
    return [
        "This is one seed. Train with --seeds N, and report on that folder, to see how runs vary.",
        "Deploy the policy with export, or see with retrain whether the reward teaches a new one.",
    ]


def _progress(log: Log, comparison: Comparison) -> tuple[str, str]:
    """The name of the best curve that the log has, and its trend."""
    table = comparison.table
    policy = comparison.outcomes["policy"]
    # Two logged means differ by chance in proportion to the deviation of single episodes.
    chance = _STANDARD_ERRORS * math.sqrt(2 / _LOGGED_EPISODES)
    if judge(comparison).measure == "success" and len(rates := logged(log, success_key(log))[1]):
        return "success rate", trend(rates, max(_LEAST_CHANGE, chance * math.sqrt(rates[-1] * (1 - rates[-1]))))
    if comparison.scored_by == "return" and policy.returns is not None:
        span = table["expert"]["return"].mean - table["random"]["return"].mean
        return "return", trend(logged(log, RETURN)[1], max(_LEAST_CHANGE * span, chance * policy.returns.std()))
    return "distance", trend(-logged(log, DISTANCE)[1], _LEAST_CHANGE * table["random"]["distance"].mean)


def _other_learner(run: RunFolder, has_box_actions: bool) -> str:
    preset = "off-policy" if has_box_actions else "frugal"
    if preset == run.settings.preset:
        return "Try more demonstrations, or a higher gamma."
    return f"Try --preset {preset}, more demonstrations, or a higher gamma."


def _for_imitation(run: RunFolder, curve: str, direction: str, has_box_actions: bool) -> str:
    best = run.files.best_model
    nearest = f" {best} came nearest to the demonstrations: evaluate it." if best.exists() else ""
    return {
        "unknown": "Too few episodes have been logged to show a trend. Train for longer.",
        "better": f"The {curve} is still improving. Train for longer: --resume with more --steps.",
        "worse": f"The {curve} was better earlier.{nearest} Lower the model's learning rate, or raise history.",
        "level": f"The {curve} shows no trend beyond noise. {_other_learner(run, has_box_actions)}",
    }[direction]


def _for_discriminator(log: Log) -> list[str]:
    accuracy = _accuracy(log)
    if accuracy > 0.97:
        return [
            f"The discriminator is right {accuracy:.0%} of the time, so its reward has little gradient. Check that "
            "the demonstrations are raw and from this environment, then raise gradient_penalty."
        ]
    if accuracy < 0.58:
        return [
            f"The discriminator is right only {accuracy:.0%} of the time, so it cannot see what is still wrong. "
            "Raise gradient_steps to 60 or more, lower gradient_penalty, or give it more inputs."
        ]
    return []


def _for_retraining(curve: str, direction: str) -> list[str]:
    return [
        {
            "unknown": "Nothing in the log shows a trend. Retrain with more --steps.",
            "better": f"The {curve} is still improving. Retrain with more --steps.",
            "worse": f"The {curve} was better earlier, so the policy may be exploiting a flaw in the reward.",
            "level": f"The {curve} shows no trend beyond noise. Another --seed tells bad luck from a poor reward.",
        }[direction],
        "Compare the reward along the two episodes above. If the policy's is as high as the expert's, the reward is at "
        "fault: learn it again from more demonstrations. If it is lower, the learner is: give it more --steps.",
    ]
