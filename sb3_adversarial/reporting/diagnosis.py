"""The report's answer, in words, to "is it working, and if not, why"."""

from collections.abc import Mapping

import numpy as np

from sb3_adversarial.training.run_folder import CALLBACK_NAME

_GOOD_SCORE, _SMALL_GAP, _LARGE_GAP = 0.9, 0.25, 0.5


def _known(log: Mapping[str, np.ndarray], key: str) -> np.ndarray:
    values = log.get(key, np.zeros(0))
    return values[np.isfinite(values)]


def diagnose(log: Mapping[str, np.ndarray], score: float, gaps: dict[str, float]) -> tuple[str, list[str]]:
    """A verdict and its reasons. ``score`` is NaN where the demonstrations have no rewards."""
    widest, gap = next(iter(gaps.items()), ("", np.nan))
    if score >= _GOOD_SCORE:
        remarks = (
            [f"When it samples actions, it still differs from the expert in {widest}."] if gap > _LARGE_GAP else []
        )
        return f"It is working: the normalised score is {score:.2f}.", remarks
    if np.isnan(score) and gap < _SMALL_GAP:
        return "It looks like it is working: no dimension is far from the expert's.", [
            "The expert's return is unknown."
        ]
    reasons = []
    returns = _known(log, "rollout/ep_rew_mean")
    if len(returns) >= 4 and np.ptp(returns) > 0:
        recent = (returns[-1] - returns[-max(len(returns) // 4, 2)]) / np.ptp(returns)
        if recent > 0.1:
            reasons.append("The return is still rising. Train for longer: --resume with more --steps.")
        elif returns.max() - returns[-1] > 0.3 * np.ptp(returns):
            reasons.append("The return has fallen from its peak. Lower the model's learning rate, or raise history.")
        else:
            reasons.append("The return has levelled off. Try more demonstrations, --preset frugal, or a higher gamma.")
    else:
        reasons.append("Too few episodes have been logged to show a trend. Train for longer.")
    expert, policy = (_known(log, f"{CALLBACK_NAME}/{side}_accuracy")[-5:] for side in ("expert", "policy"))
    accuracy = (expert.mean() + policy.mean()) / 2 if len(expert) else np.nan
    if accuracy > 0.97:
        reasons.append(
            f"The discriminator is right {accuracy:.0%} of the time, so the policy gets little to climb. Check that "
            "the demonstrations are raw and from this environment, then raise gradient_penalty."
        )
    elif accuracy < 0.58:
        reasons.append(
            f"The discriminator is right only {accuracy:.0%} of the time, so it cannot see what is still wrong. "
            "Raise gradient_steps, lower gradient_penalty, or give it more inputs."
        )
    if gap > _LARGE_GAP:
        reasons.append(f"The policy differs most in {widest}, by {gap:.1f} standard deviations.")
    measure = "the expert's return is unknown" if np.isnan(score) else f"the normalised score is {score:.2f}"
    return f"It is not there yet: {measure}.", reasons
