"""A bounded memory of the whole run's policies."""

from dataclasses import dataclass, field
from typing import Any, TypedDict

from sb3_adversarial.adversarial.negatives import Negatives
from sb3_adversarial.core.observations import at_most, n_rows, take
from sb3_adversarial.core.samples import Sample, affordable_rows

_ROWS = 128
_MOST_SAMPLES = 64


class ReservoirData(TypedDict):
    samples: list[dict[str, Any]]  # "obs", "endings" and "termination_rate".
    interval: int
    rounds: int


@dataclass
class Reservoir:
    """A sample of every ``interval``-th round. When it is full, every other one goes, and the interval doubles."""

    samples: list[Sample] = field(default_factory=list)
    interval: int = 1
    rounds: int = 0

    def add(self, negatives: Negatives) -> None:
        self.rounds += 1
        if (self.rounds - 1) % self.interval:
            return
        newest = negatives.newest_rows()
        steps = negatives.steps.take(at_most(newest, _ROWS))
        rate = negatives.steps.termination_rate(len(newest))
        self.samples.append(Sample(steps.obs, take(steps.obs, steps.terminated.astype(bool)), float(rate)))
        if len(self.samples) > min(_MOST_SAMPLES, affordable_rows(steps.obs) // n_rows(steps.obs)):
            self.samples = self.samples[::2]
            self.interval = 2 * self.interval

    def to_data(self) -> ReservoirData:
        samples: list[dict[str, Any]] = [
            {"obs": s.obs, "endings": s.endings, "termination_rate": s.termination_rate} for s in self.samples
        ]
        return {"samples": samples, "interval": self.interval, "rounds": self.rounds}

    @classmethod
    def from_data(cls, data: ReservoirData | None) -> "Reservoir":
        """Format 1 has none."""
        if data is None:
            return cls()
        return cls([Sample(**sample) for sample in data["samples"]], data["interval"], data["rounds"])
