"""A small X on a CPU, which NumPy standardises and multiplies before a program could be launched."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import TypeVar

import jax
import numpy as np

from screening._runtime.memory import slices
from screening._runtime.resources import Resources
from screening._sources.source import Source
from screening._sources.streaming import BYTES_PER_VALUE
from screening._sources.tiling import equal_size
from screening_kernels.linalg.products import matmul
from screening_kernels.linalg.standardise import Scaling
from screening_kernels.scan.grams import (
    ColumnGram,
    ColumnScales,
    Matrix,
    RowGram,
    fingerprint,
    row_terms,
    standardised_in_place,
)

T = TypeVar("T")

# A pass is faster over more values than this, since it uses every core and stays in their caches.
MOST_SMALL_CELLS = 2**20
# Larger temporary arrays than this cost more in fresh pages than in arithmetic.
CELLS_IN_A_RUN = 2**15


def is_small(source: Source, replicates: int, resources: Resources) -> bool:
    """Whether so many replicates of X make one `SmallMatrix`."""
    _, rows, columns = source.shape
    cells = rows * columns
    return (
        replicates == 1
        and source.is_dense_array
        and resources.placement.shares_memory
        and not (source.on_device or resources.placement.divides_columns)
        and cells <= MOST_SMALL_CELLS
        and resources.memory.fits(BYTES_PER_VALUE * (cells + CELLS_IN_A_RUN))
    )


@dataclass(frozen=True)
class SmallMatrix(Matrix):
    """Z is held whole. Floating-point errors must be ignored, and show as values that are not finite."""

    x: np.ndarray
    weights: np.ndarray
    scaling: Scaling

    @property
    def shape(self) -> tuple[int, ...]:
        return self.x.shape

    def row_gram(self) -> RowGram:
        z, scales, _ = self._standardised
        return row_terms(z, scales, 0)

    def column_gram(self, vectors: np.ndarray) -> ColumnGram:
        z, scales, deviation = self._standardised
        return ColumnGram(matmul(z.T, z), matmul(vectors, z), scales, deviation)

    def transposed_times(self, vectors: np.ndarray) -> tuple[np.ndarray, ColumnScales, np.ndarray]:
        z, scales, _ = self._standardised
        return matmul(vectors, z), scales, fingerprint(partial(matmul, z), 0, scales)

    def over_rows(
        self,
        terms: Callable[..., T],
        scales: ColumnScales,
        by_row: Sequence[np.ndarray],
        beside: int,
    ) -> T:
        z = self._standardised[0]
        runs = slices(len(z), equal_size(len(z), CELLS_IN_A_RUN // max(beside, 1)))
        found = (terms(z[run], *(array[..., run] for array in by_row)) for run in runs)
        return reduce(partial(jax.tree.map, np.add), found)

    def is_finite(self) -> np.bool_:
        return np.isfinite(self.x[self.weights == 0]).all()

    @cached_property
    def _standardised(self) -> tuple[np.ndarray, ColumnScales, np.ndarray]:
        return standardised_in_place(self.x.astype(float), self.weights, self.scaling)
