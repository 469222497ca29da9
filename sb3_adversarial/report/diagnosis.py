"""The report's answer, in words, to "is it working", and what to try next."""

from collections.abc import Mapping

import numpy as np

from sb3_adversarial.runs.folder import CALLBACK_NAME

GOOD_SCORE = 0.9
_SMALL_GAP = 0.25
_LARGE_GAP = 0.5
_CLEAR_LEAD = 0.1


def _known(log: Mapping[str, np.ndarray], key: str) -> np.ndarray:
    values = log.get(key, np.zeros(0))
    return values[np.isfinite(values)]


def diagnose(
    log: Mapping[str, np.ndarray],
    score: float,
    gaps: Mapping[str, float],
    *,
    by_distance: bool = False,
    lowest_score: float = np.nan,
    clone_score: float = np.nan,
    is_retrained: bool = False,
) -> tuple[str, list[str]]:
    """A verdict, and what to try next.

    :param score: NaN if it is unknown. ``lowest_score`` is the lower end of its interval.
    :param by_distance: Whether the score comes from the distance, and not from the return.
    """
    widest, gap = next(iter(gaps.items()), ("", np.nan))
    measure = "unknown" if np.isnan(score) else f"{score:.2f}{', by distance' * by_distance}"
    differs = [f"The policy differs most in {widest}, by {gap:.1f} standard deviations."] if gap > _LARGE_GAP else []
    if score >= GOOD_SCORE or (np.isnan(score) and gap < _SMALL_GAP):
        advice = [f"{remark} See whether that matters for your task." for remark in differs]
        if by_distance or np.isnan(score):
            advice.append("No return confirms it, so watch it: evaluate --video.")
        elif lowest_score < GOOD_SCORE - _CLEAR_LEAD:
            advice.append(f"The score may be as low as {lowest_score:.2f}. Measure it again with more --episodes.")
        if is_retrained:
            advice.append("Try the reward under other dynamics: retrain with --env or --env-arg.")
        else:
            if clone_score >= GOOD_SCORE:
                advice.append(f"Cloning alone scores {clone_score:.2f}, so fewer --steps may do for a policy.")
            advice.append("This is one seed. Train with --seeds N, and report on that folder, to see how runs vary.")
            advice.append("Deploy the policy with export, or see with retrain whether the reward teaches a new one.")
        working = "It looks like it is working" if by_distance or np.isnan(score) else "It is working"
        return f"{working}: the normalised score is {measure}.", advice
    advice = _for_retraining(log, by_distance) if is_retrained else _for_imitation(log, by_distance)
    if clone_score > score + _CLEAR_LEAD and not is_retrained:
        advice.insert(
            0,
            f"Cloning alone does better, with {clone_score:.2f}. Start from it with --preset fast, or if this run "
            "did, raise cloning_weight or lower the model's learning rate.",
        )
    differs = [f"{remark} Check its units, and that the policy can control it." for remark in differs]
    return f"It is not there yet: the normalised score is {measure}.", advice + differs


def _trend(values: np.ndarray) -> str:
    """For values of which more is better."""
    if len(values) < 4:
        return "unknown"
    if values[-1] - values[-max(len(values) // 4, 2)] > 0.1 * np.ptp(values):
        return "better"
    return "worse" if values.max() - values[-1] > 0.3 * np.ptp(values) else "level"


def _for_imitation(log: Mapping[str, np.ndarray], by_distance: bool) -> list[str]:
    values = -_known(log, f"{CALLBACK_NAME}/distance") if by_distance else _known(log, "rollout/ep_rew_mean")
    name, better, worse = (
        ("distance", "falling", "risen from its least") if by_distance else ("return", "rising", "fallen from its peak")
    )
    advice = [
        {
            "unknown": "Too few episodes have been logged to show a trend. Train for longer.",
            "better": f"The {name} is still {better}. Train for longer: --resume with more --steps.",
            "worse": f"The {name} has {worse}. Lower the model's learning rate, or raise history.",
            "level": f"The {name} has levelled off. Try more demonstrations, --preset frugal, or a higher gamma.",
        }[_trend(values)]
    ]
    expert, policy = (_known(log, f"{CALLBACK_NAME}/{side}_accuracy")[-5:] for side in ("expert", "policy"))
    accuracy = (expert.mean() + policy.mean()) / 2 if len(expert) else np.nan
    if accuracy > 0.97:
        advice.append(
            f"The discriminator is right {accuracy:.0%} of the time, so the policy gets little to climb. Check that "
            "the demonstrations are raw and from this environment, then raise gradient_penalty."
        )
    elif accuracy < 0.58:
        advice.append(
            f"The discriminator is right only {accuracy:.0%} of the time, so it cannot see what is still wrong. "
            "Raise gradient_steps, lower gradient_penalty, or give it more inputs."
        )
    return advice


def _for_retraining(log: Mapping[str, np.ndarray], by_distance: bool) -> list[str]:
    return [
        {
            "unknown": "Nothing in the log shows a trend. Retrain with more --steps.",
            "better": "The return is still rising. Retrain with more --steps.",
            "worse": "The return has fallen from its peak, so the policy may be exploiting a flaw in the reward.",
            "level": "The return has levelled off. Retrain with another --seed, to tell bad luck from a poor reward.",
        }["unknown" if by_distance else _trend(_known(log, "rollout/ep_rew_mean"))],
        "Compare the reward along the two episodes above. If the policy's is as high as the expert's, the reward is at "
        "fault: learn it again from more demonstrations. If it is lower, the learner is: give it more --steps.",
    ]
