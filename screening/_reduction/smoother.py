"""One replicate's fitted directions, and the smoother that predicts from them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from screening._core.errors import Status
from screening._runtime.buffers import grown
from screening._runtime.compiling import compiled, padded
from screening._runtime.memory import slices
from screening._runtime.placement import CACHED_CELLS
from screening._runtime.threads import in_parallel
from screening_kernels.linalg.products import AnyArray, dots, matmul
from screening_kernels.linalg.row_groups import centred
from screening_kernels.reduction.bins import fine_bins
from screening_kernels.reduction.local import Sample, spread_anchors, usual_bandwidth
from screening_kernels.reduction.mave_fit import MOST_JUDGED_ROWS
from screening_kernels.reduction.smoothing import left_out_errors, smooth
from screening_kernels.reduction.transforms import rescaled

# As multiples of the usual bandwidth. At the last, every neighbourhood is the few nearest rows.
WIDENINGS = np.array([np.inf, 4.5, 3, 2, 1.4, 1, 0.7, 0.45, 0.3, *np.geomspace(0.2, 0.005, 9)])
WIDENINGS_AT_ONCE = 9
MOST_POINTS = 1024


@dataclass(frozen=True)
class Projection:
    """The indices are `weights` times the centred `columns`."""

    columns: np.ndarray  # (s,)
    mean: np.ndarray  # (s,)
    weights: np.ndarray  # (d, s)

    def of(self, values: np.ndarray) -> np.ndarray:
        """(d, n), from the columns (s, n). They are centred a block at a time, which stays in cache."""
        blocks = slices(max(values.shape[1], 1), CACHED_CELLS // max(len(values), 1))
        return np.hstack([matmul(self.weights, values[:, b] - self.mean[:, None]) for b in blocks])

    def pruned(self) -> "Projection":
        used = self.weights.any(axis=0)
        if used.all():
            return self
        return Projection(self.columns[used], self.mean[used], self.weights[:, used])


@dataclass(frozen=True)
class Smoother:
    projection: Projection
    training: Sample  # with indices of unit variance
    status: Status = Status.OK
    chosen: np.ndarray | None = None  # each response's bandwidth, if not left to `bandwidths`
    tuning: dict[str, float] = field(default_factory=dict)
    criteria: np.ndarray | None = None  # of each dimension, if they chose it

    def noting(self, **settings: float) -> "Smoother":
        """Add these to the settings that `tuning` reports."""
        return replace(self, tuning=self.tuning | settings)

    @cached_property
    def plane(self) -> tuple[np.ndarray, np.ndarray]:
        """The level (q,) and the slopes (q, d) of least squares, for centred, uncorrelated indices."""
        index, y, present = self.training
        if not present.any():
            return np.full(len(y), np.nan), np.empty((len(y), 0))
        varying, level = centred(y, present)
        return level, matmul(varying, index.T) / present.sum()

    @cached_property
    def _standard(self) -> tuple[Sample, np.ndarray, np.ndarray]:
        """The sample with standardised responses, and their levels and deviations (q, 1)."""
        index, y, present = self.training
        varying, level = centred(y, present)
        scaled, gain = rescaled(varying, present)
        deviation = 1 / np.where(gain > 0, gain, np.inf)
        return Sample(index, scaled, present), level[:, None], deviation[:, None]

    @cached_property
    def bandwidths(self) -> np.ndarray:
        """(q,): each response's bandwidth, by default that of least leave-one-out error."""
        if self.chosen is not None:
            return self.chosen
        sample = self._standard[0]
        d = len(sample.x)
        anchors = spread_anchors(sample, MOST_JUDGED_ROWS)
        usual = usual_bandwidth(sample.present.sum(), d)

        def errors_at(widenings: np.ndarray) -> AnyArray:
            bins = fine_bins(len(sample.present), d, usual * widenings.min())
            program = compiled(left_out_errors, tuning="large", bins=bins)
            return program(sample, anchors, d, usual * widenings)

        errors = over_widenings(errors_at, WIDENINGS, WIDENINGS_AT_ONCE)
        return usual * WIDENINGS[dots(errors, errors).argmin(axis=0)]

    def predict(self, index: np.ndarray) -> np.ndarray:
        """The predictions (q, rows), from indices (d, rows)."""
        d, rows = index.shape
        q = len(self.training.y)
        if not self.training.present.any():
            return np.full((q, rows), np.nan)
        sample, level, unit = self._standard
        if not d:
            return level.repeat(rows, axis=1)
        grid, which = np.unique(self.bandwidths, return_inverse=True)
        size = min(padded(max(rows, 64), 1), MOST_POINTS)

        def some(part: slice) -> np.ndarray:
            found = compiled(smooth, tuning="large")(
                sample, grown(index[:, part], (d, size)), None, d, grid
            )
            return np.asarray(found)[which, np.arange(q), : part.stop - part.start]

        return level + unit * np.hstack(in_parallel(some, slices(rows, size)))


def over_widenings(
    errors_at: Callable[[np.ndarray], AnyArray], widenings: np.ndarray, at_once: int
) -> np.ndarray:
    """The errors (…, H, q, rows) at the first widenings, and at more while the last is the best."""
    tables = []
    for some in widenings.reshape(-1, at_once):
        tables.append(np.asarray(errors_at(some)))
        errors = np.concatenate(tables, axis=-3)
        squares = dots(errors, errors).reshape(-1, *errors.shape[-3:-1])
        best_lane = squares[squares.min(axis=1).sum(axis=1).argmin()]
        if (best_lane.argmin(axis=0) < len(best_lane) - 1).all():
            break
    return errors
