"""X as a NumPy array or a memory map."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import TypeVar

import numpy as np

from screening._runtime.buffers import can_share, flat_strides, share, stored
from screening._runtime.placement import shares_memory
from screening._runtime.resources import Resources
from screening._runtime.shards import Block, Device, Shards, Span
from screening._runtime.threads import cores, one_blas_thread
from screening._sources import tiling
from screening._sources.scan_plan import CELLS_SHARED
from screening._sources.scanning import Scan, StagedTiles, scan_moments
from screening._sources.source import Source, evenly_sampled
from screening_kernels.linalg.products import AnyArray, dots, einsum, matmul
from screening_kernels.scan.moments import RowVectors
from screening_kernels.scan.windows import FlatWindow, Window

T = TypeVar("T")

MOST_BLAS_VECTORS = 4


class HostSource(Source):
    is_dense_array = True

    def __init__(self, array: np.ndarray) -> None:
        self.array = array if array.ndim == 3 else array[None]
        self.shape = self.array.shape
        self.dtype = array.dtype
        _, row_stride, column_stride = np.abs(self.array.strides)
        self.by_column = bool(0 < row_stride < column_stride)
        self._staged = StagedTiles()

    def read(self, replicates: slice, rows: slice, columns: slice) -> np.ndarray:
        return self.array[replicates, rows, columns]

    def gather(self, replicates: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return self.array[replicates, :, columns]

    def _sample(self) -> list[AnyArray]:
        return [evenly_sampled(self.array)]

    def scan(
        self, scan: Scan[T], consume: Callable[[Block, T], None], resources: Resources
    ) -> None:
        """BLAS sums a small float64 X where it lies, in less time than it takes to pad a copy."""
        if not (resources.placement.shares_memory and self._suits_blas(scan.vectors)):
            return super().scan(scan, consume, resources)
        X = self.array[0]
        responses, basis, weights = (part[0] for part in scan.vectors)
        linear = np.concatenate([responses, basis])

        @np.errstate(all="ignore")
        def moments(part: slice) -> list[np.ndarray]:
            x = X[:, part]
            cross = np.array([matmul(vector, x) for vector in linear])
            square = weights[:, :1] * _squares(x, self.by_column) if len(weights) else cross[:0]
            return [np.zeros_like(cross[:1]), *np.split(cross, [len(responses)]), square]

        shared = X.size > CELLS_SHARED and len(weights) > 0
        with one_blas_thread() if shared else nullcontext():
            blocks = cores() if shared else 1
            return scan_moments(self, scan, consume, resources, moments, least_blocks=blocks)

    def _suits_blas(self, vectors: RowVectors) -> bool:
        """The sums are not shifted, so nearly all of a sample of columns must lie near zero."""
        X = self.array[0]
        responses, basis, weights = (part[0] for part in vectors)
        if not (
            self.array.size == X.size <= tiling.SMALL
            and X.dtype == responses.dtype == np.float64
            and X.flags.forc
            and 0 < len(responses) + len(basis) <= MOST_BLAS_VECTORS
            and len(weights) <= 1
            and (weights == weights[:, :1]).all()
        ):
            return False
        sample = X[:4, :: -(-X.shape[1] // 64)]
        with np.errstate(all="ignore"):
            return (
                np.count_nonzero(np.abs(sample[0]) > 20 * np.ptp(sample, axis=0))
                <= sample.shape[1] // 16
            )

    def _is_readable_in_place(self, shards: Shards) -> bool:
        return shares_memory(shards) and can_share(stored(self.array, self.by_column))

    def _windows(self, device: Device) -> Callable[[Span, Span, Span], Window]:
        memory = stored(self.array, self.by_column)
        data, lead = share(memory, device)
        strides = flat_strides(memory.shape)

        def window(r: Span, i: Span, j: Span) -> Window:
            outer, inner = (j, i) if self.by_column else (i, j)
            origin = lead + r.start * strides[0] + outer.start * strides[1] + inner.start
            return FlatWindow(
                data, np.int64(origin), (r.size, i.size, j.size), self.by_column, strides
            )

        return window


def _squares(x: np.ndarray, by_column: bool) -> np.ndarray:
    return dots(x.T, x.T) if by_column else einsum("nm,nm->m", x, x)
