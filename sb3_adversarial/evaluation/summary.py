"""A comparison as text, and as the data that ``--json`` prints."""

import math

from sb3_adversarial.evaluation.comparison import PLAYERS, Comparison, Gain, Table
from sb3_adversarial.evaluation.intervals import Estimate
from sb3_adversarial.evaluation.verdict import judge

#: A return has no fixed format, because its scale is the task's.
_FORMATS = {"return": None, "score": ".2f", "success": ".0%", "length": ".1f", "distance": ".2f"}


def headline(comparison: Comparison) -> str:
    """The line that ``train`` ends with, and ``evaluate`` begins with."""
    policy = comparison.outcomes["policy"]
    trial = comparison.trial
    if policy.returns is None or not (comparison.has_reward or math.isnan(policy.distance)):
        parts = [
            f"distance: {policy.distance:.2f} from the demonstrations over {trial}",
            "the environment gave no reward",
        ]
    else:
        estimate = Estimate.of(policy.returns)
        style = estimate.style
        parts = [f"return: {estimate.mean:{style}} ± {policy.returns.std():{style}} over {trial}"]
        if interval := estimate.interval_text(style):
            parts.append(f"the mean's 95% interval is {interval}")
    if policy.successes is not None and policy.successes.any():
        parts.append(f"success: {policy.successes.mean():.0%}")
    if (gain := comparison.gain) is not None:
        parts.append(f"gain over the clone: {gain_text(gain)}")
    return "; ".join(parts)


def gain_text(gain: Gain, samples: str = "episodes") -> str:
    """Such as "3.0 (1.0 to 5.0) in return, so it beats cloning"."""
    estimate = gain.estimate
    if gain.acts_as_clone:
        return "none, because it still acts as the clone does at every step"
    if estimate.low == estimate.high == 0:
        return f"none, with the same {gain.measure} every time"
    if estimate.low > 0:
        conclusion = "so it beats cloning"
    elif estimate.high < 0:
        conclusion = "so cloning alone does better"
    else:
        conclusion = f"too close to tell without more --{samples}"
    return f"{estimate.text(_FORMATS[gain.measure])} in {gain.measure}, {conclusion}"


def full_text(comparison: Comparison) -> str:
    table = comparison.table
    if comparison.scored_by is None:
        score = "unknown; it needs --demos of an expert that does better than random play"
    else:
        score = f"{table['policy']['score'].text('.2f')}, by {comparison.scored_by}; random is 0 and the expert 1"
    lines = [headline(comparison), "", text_table(table), "", f"normalised score: {score}", judge(comparison).text]
    return "\n".join(lines)


def to_data(comparison: Comparison) -> dict[str, object]:
    """``docs/evaluating.md`` has the schema."""
    gain = comparison.gain
    data: dict[str, object] = {
        "version": 1,
        **vars(comparison.trial),
        "scored_by": comparison.scored_by,
        "verdict": judge(comparison).value,
        "gain_over_clone": None if gain is None else gain.estimate.to_data(),
        "gain_in": None if gain is None else gain.measure,
        **dict.fromkeys(PLAYERS),
    }
    for name, row in comparison.table.items():
        returns = comparison.outcomes[name].returns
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
