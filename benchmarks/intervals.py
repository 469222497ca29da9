"""95% intervals by the stratified percentile bootstrap of rliable (Agarwal et al., 2021)."""

import zlib

import numpy as np

REPLICATES = 50_000


class Bootstrap:
    """``cells`` maps a name to the values of its runs. Each cell is resampled on its own, so sizes may differ."""

    def __init__(self, cells):
        self.means, self._replicates = {name: np.mean(values) for name, values in cells.items()}, {}
        for name, values in cells.items():
            rng = np.random.default_rng(zlib.crc32(name.encode()))  # So that a new cell moves no other's interval.
            self._replicates[name] = rng.choice(values, (REPLICATES, len(values))).mean(axis=1)

    def estimate(self, statistic):
        """The value, lower and upper bound of a function of the cells' means, which must take arrays too."""
        return statistic(self.means), *np.percentile(statistic(self._replicates), [2.5, 97.5])


def shown(estimate, digits=2):
    return "{:.{d}f} [{:.{d}f}, {:.{d}f}]".format(*(round(value, digits) + 0.0 for value in estimate), d=digits)


def verdict(estimate, low=-np.inf, high=np.inf):
    """Whether the whole interval lies between ``low`` and ``high``, or none of it."""
    _, lower, upper = estimate
    return "yes" if low <= lower and upper <= high else "**no**" if upper < low or lower > high else "undecided"
