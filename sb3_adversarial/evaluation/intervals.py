"""The mean of a sample, and how far it can be trusted."""

import math
import re
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

_Z = 1.959964
#: Student's t at 97.5% for 1 to 4 degrees of freedom. From 5 on, Fisher's series is right to three digits.
_SMALL_T = (12.7062, 4.3027, 3.1824, 2.7764)
_MOST_DECIMALS = 6


def _formatted(value: float, style: str) -> str:
    return re.sub(r"^-(?=[0.%]*$)", "", format(value, style))  # No "-0.00".


class Estimate(NamedTuple):
    """A mean and its 95% interval. What is unknown is NaN."""

    mean: float = math.nan
    low: float = math.nan
    high: float = math.nan

    @classmethod
    def of(cls, sample: ArrayLike | None) -> "Estimate":
        """Student's interval."""
        if sample is None:
            return cls()
        values = np.asarray(sample, float)
        mean = float(values.mean())
        freedom = len(values) - 1
        if freedom == 0:
            return cls(mean)
        series = _Z + 2.3723 / freedom + 2.8225 / freedom**2 + 2.5558 / freedom**3 + 1.5895 / freedom**4
        t = _SMALL_T[freedom - 1] if freedom <= len(_SMALL_T) else series
        half = t * float(values.std(ddof=1)) / math.sqrt(len(values))
        return cls(mean, mean - half, mean + half)

    @classmethod
    def of_rate(cls, flags: np.ndarray | None) -> "Estimate":
        """Wilson's interval, which does not shrink to nothing when every flag is the same."""
        if flags is None:
            return cls()
        rate = float(flags.mean())
        weight = _Z**2 / len(flags)
        middle = rate + weight / 2
        half = math.sqrt(weight * rate * (1 - rate) + weight**2 / 4)
        return cls(rate, max((middle - half) / (1 + weight), 0), min((middle + half) / (1 + weight), 1))

    @property
    def is_known(self) -> bool:
        return math.isfinite(self.mean)

    @property
    def style(self) -> str:
        """A format with one decimal, or more for a small value or a narrow interval, up to three significant digits."""
        size = max((abs(value) for value in self if math.isfinite(value)), default=0.0) or 1.0
        half_width = self.high - self.mean
        detail = min(size / 10, half_width) if half_width > 0 else size / 10
        decimals = min(math.ceil(-math.log10(detail)), 2 - math.floor(math.log10(size)), _MOST_DECIMALS)
        return f".{max(decimals, 1)}f"

    def interval_text(self, style: str) -> str:
        """Such as "2.5 to 3.5". It is empty if the interval is unknown, or too narrow for ``style`` to show."""
        low = _formatted(self.low, style)
        high = _formatted(self.high, style)
        return "" if low == high else f"{low} to {high}"

    def text(self, style: str | None = None) -> str:
        """Such as "3.0 (2.5 to 3.5)", for a format such as ".1f"."""
        if not self.is_known:
            return "-"
        style = style or self.style
        mean = _formatted(self.mean, style)
        return f"{mean} ({interval})" if (interval := self.interval_text(style)) else mean

    def to_data(self) -> dict[str, float | list[float] | None] | None:
        interval = [self.low, self.high] if math.isfinite(self.low) else None
        return {"mean": self.mean, "interval": interval} if self.is_known else None
