"""X as a JAX array on an accelerator, where it stays."""

from collections.abc import Callable

import jax
import numpy as np

from screening.resources import Device
from screening.sources.dense import DenseSource
from screening.sources.source import Span
from screening_kernels.windows import GridWindow, Window


class ResidentSource(DenseSource):
    """`array` stays (n, m) or (R, n, m), because adding an axis outside `jit` would copy it."""

    def __init__(self, array: jax.Array) -> None:
        self.array, self.by_column = array, False
        self.shape = (len(array) if array.ndim == 3 else 1, array.shape[-2], array.shape[-1])
        self.dtype, self.home = np.dtype(array.dtype), list(array.devices())

    def read(self, replicates: slice, rows: slice, columns: slice) -> jax.Array:
        if self.array.ndim == 2:
            return self.array[rows, columns][None]
        return self.array[replicates, rows, columns]

    def gather(self, replicates: np.ndarray, columns: np.ndarray) -> jax.Array:
        return _gather(self.array, replicates, columns)

    def windows(self, device: Device) -> Callable[[Span, Span, Span], Window] | None:
        if self.array.devices() != {device}:
            return None

        def window(r: Span, i: Span, j: Span) -> Window:
            origin = np.array([r.start, i.start, j.start])
            return GridWindow(self.array, origin, (r.size, i.size, j.size), by_column=False)

        return window


@jax.jit
def _gather(array: jax.Array, replicates: jax.Array, columns: jax.Array) -> jax.Array:
    return array[:, columns].T if array.ndim == 2 else array[replicates, :, columns]
