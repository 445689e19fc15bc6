"""The squares and pairwise products of a matrix's columns, which are never stored."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import jax
import numpy as np
from numpy.typing import ArrayLike

from screening._runtime.compiling import compiled
from screening._runtime.placement import shares_memory
from screening._runtime.resources import Resources
from screening._runtime.shards import Block, Device, Shards, Span
from screening._runtime.threads import one_blas_thread
from screening._sources.filled import fill_missing
from screening._sources.ndarray import HostSource
from screening._sources.scanning import Scan, scan_moments
from screening._sources.source import Reader, Source, evenly_sampled
from screening._sources.tiling import MOST_ROWS
from screening_kernels.linalg.products import AnyArray, matmul
from screening_kernels.scan.pairs import ProductWindow, pairs_of
from screening_kernels.scan.windows import stored_values

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class PairNames:
    """Reads as an array of the columns' names, each made when it is asked for."""

    factors: np.ndarray  # as text

    def __len__(self) -> int:
        return len(self.factors) * (len(self.factors) + 1) // 2

    def __getitem__(self, columns: slice | ArrayLike) -> np.ndarray:
        if isinstance(columns, slice):
            columns = np.arange(*columns.indices(len(self)))
        columns = np.asarray(columns)
        if (columns >= len(self)).any():
            raise IndexError(f"there are {len(self):,} columns")
        i, j = pairs_of(len(self.factors), columns.ravel() % len(self))
        names = np.where(i == j, self.factors[i] + "^2", self.factors[i] + "*" + self.factors[j])
        return names.reshape(columns.shape)[()]


class ProductSource(Source):
    by_column = True

    def __init__(self, factors: np.ndarray, dtype: np.dtype) -> None:
        """`factors` (m, n) is float64, so that a gathered product of narrower values is exact."""
        self.factors = factors
        self.dtype = dtype
        self.shape = 1, factors.shape[1], len(factors) * (len(factors) + 1) // 2

    def gather(self, replicates: np.ndarray, columns: np.ndarray) -> np.ndarray:
        i, j = pairs_of(len(self.factors), columns)
        with np.errstate(all="ignore"):
            return self.factors[i] * self.factors[j]

    def read(self, replicates: slice, rows: slice, columns: slice) -> np.ndarray:
        some_rows = ProductSource(self.factors[:, rows], self.dtype)
        numbers = np.arange(columns.start, columns.stop)
        return some_rows.gather(np.zeros_like(numbers), numbers).T[None]

    def _prepared(self) -> Source:
        return self  # it has its own copy of the factors

    def _filled(self, weights: np.ndarray, resources: Resources) -> Source:
        # Any part of the products needs all the factors.
        factors = fill_missing(HostSource(self.factors.T), weights, resources.alone())
        return ProductSource(factors._read_box()[0].T, self.dtype)

    def _sample(self) -> list[AnyArray]:
        return [evenly_sampled(self.factors)]

    def _is_readable_in_place(self, shards: Shards) -> bool:
        return not shares_memory(shards)

    def _windows(self, device: Device) -> Callable[[Span, Span, Span], ProductWindow]:
        """Only the factors cross, once for a pass."""
        factors = jax.device_put(self.factors.T, device)

        def window(r: Span, i: Span, j: Span) -> ProductWindow:
            origin = np.array([0, i.start, j.start])
            return ProductWindow(factors, origin, (1, i.size, j.size), by_column=False)

        return window

    def _expanding(self, device: Device) -> Reader:
        window = self._windows(device)
        return lambda *box: compiled(stored_values)(
            window(*(Span.of(s.start, s.stop) for s in box))
        )

    def scan(
        self, scan: Scan[T], consume: Callable[[Block, T], None], resources: Resources
    ) -> None:
        """With x = a + u, a product less its shift aᵢ aⱼ is uᵢ xⱼ + aᵢ uⱼ, whose sums are matrix products."""
        if not resources.placement.shares_memory:
            return super().scan(scan, consume, resources)
        count, rows = self.factors.shape
        responses, basis, weights = (part[0] for part in scan.vectors)
        dtype = responses.dtype if rows <= MOST_ROWS else np.float64
        with np.errstate(all="ignore"):
            mean = self.factors.mean(axis=1, keepdims=True)
            a = np.where(
                np.abs(mean) > 2 * self.factors.std(axis=1, keepdims=True), mean, 0
            ).astype(dtype)
            x = self.factors.astype(dtype)
            u = (self.factors - a).astype(dtype)
            squares = x * x
            mixed = x * u
            linear = np.concatenate([responses, basis]).astype(dtype)
            sums = matmul(linear, u.T)[:, None]
            square_sums = matmul(weights, (u * u).T)[:, None]

        def moments(part: slice) -> list[np.ndarray]:
            (top, bottom), (left, _) = pairs_of(count, np.array([part.start, part.stop - 1]))
            i = slice(top, bottom + 1)
            j = slice(top, count)

            def product(vectors: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
                stacked = (vectors[:, None] * first).reshape(-1, rows)
                return matmul(stacked, second[j].T).reshape(len(vectors), len(first), count - top)

            def listed(box: np.ndarray) -> np.ndarray:
                lines = [box[:, k, k if k else left - top :] for k in range(box.shape[1])]
                return np.concatenate(lines, axis=1)[:, : part.stop - part.start]

            with np.errstate(all="ignore"):
                cross = product(linear, u[i], x)
                square = product(weights, u[i] ** 2, squares)
                if a[i].any():
                    cross += a[i] * sums[..., j]
                    square += a[i] ** 2 * square_sums[..., j]
                    rest = square + product(weights, 2 * a[i] * u[i], mixed)
                    # A sum that has cancelled is left to a gather.
                    square = np.where(rest > square / 8, rest, np.nan)
                shift = listed((a[i] * a[j].T)[None])
            return [shift, *np.split(listed(cross), [len(responses)]), listed(square)]

        # A block is whole rows of the triangle, and few of them would make a poor matrix product.
        most = max(
            min(64 * count, 2**20, resources.memory.block_size(64 * rows) * count // len(linear)),
            16,
        )
        with one_blas_thread():
            return scan_moments(self, scan, consume, resources, moments, most)
