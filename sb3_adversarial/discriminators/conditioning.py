"""Keeps badly scaled columns and lone spikes from defeating a float32 standardiser. Other values pass unchanged."""

from collections.abc import Sequence

import numpy as np
import torch as th
from torch import nn

from sb3_adversarial.core.tensors import as_tensor
from sb3_adversarial.discriminators.networks import ABSOLUTE_FLOOR, RELATIVE_FLOOR, RunningStandardizer

_SAMPLE = 128
# A spike lies this many times the width of the middle 90% beyond it: for a Gaussian, 330 standard deviations.
_SPIKE = 100
# In a column that is mostly constant, such as a contact force, rare values thousands of deviations out are the signal.
_SPARSE_SPIKE = 1e6
# A column is rescaled if its spread is less than this many times the standardiser's floor.
_HIDDEN = 4
# Less than this is taken for the rounding noise of a constant: in absolute terms, and relative to a float64's size.
_NOISE = 1e-12
_FLOAT64_NOISE = 1e-10


class Conditioner(nn.Module):
    """``(values − origin) / unit``, in float64 and on the CPU, because some devices have no float64."""

    origin: th.Tensor
    unit: th.Tensor

    def __init__(self, shape: Sequence[int]):
        super().__init__()
        self.register_buffer("origin", th.zeros(tuple(shape)))
        self.register_buffer("unit", th.ones(tuple(shape)))

    def forward(self, values: np.ndarray | th.Tensor) -> np.ndarray | th.Tensor:
        if not _row(self.origin).any() and (_row(self.unit) == 1).all():
            return values
        return (as_tensor(values, "float64").reshape(-1, *self.origin.shape) - self.origin.cpu()) / self.unit.cpu()

    def fit(self, batches: Sequence[np.ndarray], standardizer: RunningStandardizer) -> list[np.ndarray | th.Tensor]:
        """Rescale the columns that ``standardizer`` would flatten, and return what it should learn from."""
        batches = [batch.reshape(len(batch), -1) for batch in batches]
        samples = [batch[:: len(batch) // _SAMPLE + 1].astype(np.float64) for batch in batches]
        ordered = np.sort(np.concatenate(samples), axis=0)
        low, middle, high = (ordered[round(share * (len(ordered) - 1))] for share in (0.05, 0.5, 0.95))
        unit = _row(self.unit).astype(np.float64)
        so_far = np.sqrt(_row(standardizer.variance)) * unit * bool(standardizer.count)
        with np.errstate(invalid="ignore", over="ignore"):  # The trainer reports values that are not finite.
            sparse_reach = np.where(so_far, _SPARSE_SPIKE * so_far, np.inf)
            reach = np.where(high > low, _SPIKE * np.maximum(high - low, so_far), sparse_reach)
            batches = [_without_spikes(batch, low - reach, high + reach, middle) for batch in batches]
            floor = RELATIVE_FLOOR * np.abs(middle - _row(self.origin)) + ABSOLUTE_FLOOR * unit
            suspects = np.flatnonzero((high > low) & (np.maximum((high - low) / 10, so_far) < _HIDDEN * floor))
            for column in suspects.tolist():
                self._rescale(column, [batch[:, column] for batch in batches], floor[column], standardizer)
        return [self(batch) for batch in batches]

    def _rescale(self, column: int, batches: list[np.ndarray], floor: float, standardizer: RunningStandardizer) -> None:
        values = np.concatenate(batches, dtype=np.float64)
        mean = values.mean()
        spread = values.std()
        # It must vary within the expert's or the policy's rows, because the two may round one constant differently.
        if spread < _HIDDEN * floor and any(map(_varies, batches)):
            origin = float(np.float32(mean))
            self.origin.view(-1)[column] = origin
            self.unit.view(-1)[column] = float(spread)
            standardizer.mean.view(-1)[column] = float((mean - origin) / spread)
            standardizer.variance.view(-1)[column] = 1


def _row(buffer: th.Tensor) -> np.ndarray:
    return buffer.cpu().numpy().reshape(-1)


def _without_spikes(values: np.ndarray, low: np.ndarray, high: np.ndarray, middle: np.ndarray) -> np.ndarray:
    is_spike = (values < low) | (values > high)
    return np.where(is_spike & np.isfinite(values), middle, values) if is_spike.any() else values


def _varies(values: np.ndarray) -> bool:
    values = values.astype(np.float64)
    resolution = 2 * np.finfo(np.float32).eps if (values == values.astype(np.float32)).all() else _FLOAT64_NOISE
    return bool(values.std() > max(resolution * abs(values.mean()), _NOISE))
