"""A spreadsheet's row of sums or means under a table, which need have no label."""

import numpy as np

from sb3_adversarial.core.observations import leaves
from sb3_adversarial.data.loading.columns import Columns
from sb3_adversarial.data.loading.log import Log

_SAMPLE = 1000


def _matches(values: np.ndarray, word: str) -> np.ndarray:
    """For each column that can tell, whether its last value is the sum, or the mean, of the others."""
    above = values[:-1].reshape(len(values) - 1, -1)
    last = values[-1].ravel()
    expected = np.einsum("ij->j", above, dtype=float) / (len(above) if word == "means" else 1)
    spread = above[:_SAMPLE].std(axis=0)
    # A spreadsheet rounds what it shows.
    slack = np.minimum(0.006, spread * (0.002 if word == "means" else 0.05)) + 1e-5 * np.abs(expected)
    telling = ((above[:_SAMPLE] != 0).sum(axis=0) > 1) & (np.abs(expected) > slack) & (spread > 0)
    # Whole numbers match by chance, unless they are far from any above them.
    if values.dtype.kind != "f":
        telling &= (last != expected) | (np.abs(last) > 2 * np.abs(above[:_SAMPLE]).max(axis=0))
    return (np.abs(last - expected) <= slack)[telling]


def require_no_totals_row(log: Log, source: Columns) -> None:
    parts = [*leaves(log.observations).values(), *(log.columns[r] for r in ("actions", "rewards") if r in log.columns)]
    parts = [part for part in parts if part.ndim < 3 and part.dtype.kind in "iuf" and len(part) > 4]
    for word in ("sums", "means") if parts else ():
        matches = np.concatenate([_matches(part, word) for part in parts])
        if matches.sum() >= 2 and matches.mean() > 0.5:
            raise ValueError(f"{source.row_name(len(log) - 1)} holds the {word} of the rows above it. Remove it.")
