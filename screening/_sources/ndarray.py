"""X as a NumPy array or a memory map."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np

from screening._runtime.buffers import can_share, flat_strides, share, stored
from screening._runtime.placement import is_host
from screening._runtime.resources import Resources
from screening._runtime.shards import Block, Device, Span
from screening._runtime.threads import cores, one_blas_thread
from screening._sources import tiling
from screening._sources.computed import finish_blocks
from screening._sources.dense import DenseSource
from screening._sources.source import Scan, evenly_sampled
from screening_kernels.linalg.products import AnyArray, dots, einsum, matmul
from screening_kernels.scan.moments import RowVectors
from screening_kernels.scan.windows import FlatWindow, Window

MOST_BLAS_VECTORS = 4


class HostSource(DenseSource):
    is_dense_array = True

    def __init__(self, array: np.ndarray) -> None:
        self.array = array if array.ndim == 3 else array[None]
        self.shape, self.dtype = self.array.shape, array.dtype
        _, row_stride, column_stride = np.abs(self.array.strides)
        self.by_column = bool(0 < row_stride < column_stride)

    def read(self, replicates: slice, rows: slice, columns: slice) -> np.ndarray:
        return self.array[replicates, rows, columns]

    def gather(self, replicates: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return self.array[replicates, :, columns]

    def sample(self) -> list[AnyArray]:
        return [evenly_sampled(self.array)]

    def scan(self, scan: Scan, consume: Callable[[Block, Any], None], resources: Resources) -> None:
        """BLAS sums a small float64 X where it lies, in less time than it takes to pad a copy."""
        if not (resources.placement.shares_memory and self._suits_blas(scan.vectors)):
            return super().scan(scan, consume, resources)
        X, (responses, basis, weights) = self.array[0], (part[0] for part in scan.vectors)
        linear = np.concatenate([responses, basis])

        @np.errstate(all="ignore")
        def moments(part: slice) -> list[np.ndarray]:
            x = X[:, part]
            cross = np.array([matmul(vector, x) for vector in linear])
            square = weights[:, :1] * _squares(x, self.by_column) if len(weights) else cross[:0]
            return [np.zeros_like(cross[:1]), *np.split(cross, [len(responses)]), square]

        shared = X.size > tiling.CELLS_SHARED and len(weights) > 0
        with one_blas_thread() if shared else nullcontext():
            return finish_blocks(
                scan, consume, resources, X.shape[1], moments, share=cores() if shared else 1
            )

    def _suits_blas(self, probe: RowVectors) -> bool:
        """The sums are not shifted, so nearly all of a sample of columns must lie near zero."""
        X, (responses, basis, weights) = self.array[0], (part[0] for part in probe)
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

    def is_readable_by(self, device: Device) -> bool:
        return is_host(device) and can_share(stored(self.array, self.by_column))

    def windows(self, device: Device) -> Callable[[Span, Span, Span], Window]:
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
