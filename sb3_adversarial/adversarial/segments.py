"""Runs of consecutive steps, for a discriminator that judges more than one step at a time."""

import numpy as np


def segment_rows(episode_ids: np.ndarray, rows: np.ndarray, length: int) -> np.ndarray:
    """``length`` rows for each of ``rows``, oldest first, end to end.

    That is the row's whole episode if it has this length, and otherwise the steps that lead up to the row. Episodes
    lie in a ring, so a segment that needs more steps begins in the episode before, as if after a reset.

    :param episode_ids: One for each row of the source. Episodes may be interleaved.
    """
    ring = np.argsort(episode_ids, kind="stable")
    places = np.empty_like(ring)
    places[ring] = np.arange(len(ring))
    first, end = (np.searchsorted(episode_ids[ring], episode_ids[rows], side) for side in ("left", "right"))
    ends = np.where(end - first == length, end, places[rows] + 1)
    return ring[(ends[:, None] + np.arange(-length, 0)) % len(ring)].ravel()
