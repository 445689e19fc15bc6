"""X as a NumPy array or a memory map."""

from collections.abc import Callable

import numpy as np

from screening.resources import Device, is_host
from screening.sources.buffers import can_share, flat_strides, share, stored
from screening.sources.dense import DenseSource
from screening.sources.source import Span
from screening_kernels.windows import FlatWindow, Window


class HostSource(DenseSource):
    def __init__(self, array: np.ndarray) -> None:
        self.array = array if array.ndim == 3 else array[None]
        self.shape, self.dtype = self.array.shape, array.dtype
        _, row_stride, column_stride = np.abs(self.array.strides)
        self.by_column = bool(0 < row_stride < column_stride)

    def read(self, replicates: slice, rows: slice, columns: slice) -> np.ndarray:
        return self.array[replicates, rows, columns]

    def gather(self, replicates: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return self.array[replicates, :, columns]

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
