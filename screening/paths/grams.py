"""Passes that add up float64 Gram matrices of a standardised X: over its rows, or over its columns.

Arrays lead with the replicates, for one group of rows in each.
"""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from screening.compiling import compiler_options
from screening.design import Design
from screening.errors import InputError
from screening.resources import Resources, cores, one_blas_thread, slices
from screening.sources.buffers import grown
from screening.sources.tiling import padded
from screening_kernels.products import AnyArray, dots, einsum, matmul
from screening_kernels.standardise import Scaling, standardise

CPU_CELLS = 2**19
GPU_CELLS = 2**26
# A shorter product runs well below a processor's speed.
LEAST_LENGTH = 512
EVERYTHING = slice(None)


class Tile(NamedTuple):
    replicates: slice
    part: slice  # of the rows or of the columns
    values: AnyArray  # (replicates, rows, columns), padded with zeros


class RowSums(NamedTuple):
    """Sums over the columns z of X, standardised and times the roots of the weights."""

    gram: AnyArray  # (n, n): z zᵀ
    offset: AnyArray  # (n,): z times the column's mean in standard units
    fingerprint: AnyArray  # (n + 2,): changes if X does


class ColumnSums(NamedTuple):
    gram: AnyArray  # (m, m): Zᵀ Z, with Z standardised and times the roots of the weights
    cross: AnyArray  # (p, m): the given vectors times Z


@dataclass(frozen=True)
class Standardised:
    """Some replicates of X under the weights (R, n) of one group of rows."""

    design: Design
    first_replicate: int
    weights: np.ndarray
    scaling: Scaling
    resources: Resources

    def each_tile(
        self, axis: int, work: Callable[[Tile], Iterable[np.ndarray]], label: str
    ) -> None:
        """Cuts the rows (axis 1) or the columns (axis 2), and keeps the other axis whole."""
        shape = self.design.source.shape
        cells = CPU_CELLS if self.resources.on_cpu else GPU_CELLS
        affordable = self.resources.memory // (32 * cores() * shape[3 - axis])
        most = max(min(max(cells // shape[3 - axis], LEAST_LENGTH), affordable), 1)
        parts = slices(shape[axis], padded(-(-shape[axis] // len(slices(shape[axis], most))), 8))
        length = padded(parts[0].stop, 8)
        count = min(len(self.weights), max(most // length, 1))

        weighed = self.weights.all()

        def read(place: tuple[slice, slice]) -> None:
            r, part = place
            own = slice(r.start + self.first_replicate, r.stop + self.first_replicate)
            box = (own, part, EVERYTHING) if axis == 1 else (own, EVERYTHING, part)
            # A NaN or an infinity shows in the results, unless its row has no weight.
            values = (self.design.source.read if weighed else self.design.finite_block)(*box)
            size = (count, length, shape[2]) if axis == 1 else (count, shape[1], length)
            with jax.default_device(self.resources.devices[0]):
                found = work(Tile(r, part, grown(values, size)))
            if not all(np.isfinite(array).all() for array in found):
                self.design.finite_block(*box)
                raise InputError(
                    "X's values are too large to square; rescale it, or standardise it"
                )

        self.resources.map(
            read, [(r, part) for r in slices(len(self.weights), count) for part in parts], label
        )

    def summed(self, axis: int, terms: Callable[[Tile], Any], label: str) -> Any:
        """The total over all tiles, for each replicate, of a tuple of arrays."""
        totals: list[Any] = []
        lock = threading.Lock()

        def add(tile: Tile) -> Any:
            found, r = jax.device_get(terms(tile)), tile.replicates
            with lock:
                if not totals:
                    totals.append(
                        jax.tree.map(lambda a: np.zeros((len(self.weights), *a.shape[1:])), found)
                    )
                for total, term in zip(totals[0], found, strict=True):
                    total[r] += term[: r.stop - r.start]
            return found

        with one_blas_thread():
            self.each_tile(axis, add, label)
        return totals[0]

    def _gram(self, z: AnyArray, of_columns: bool = False) -> AnyArray:
        """On a CPU through a NumPy view, since BLAS knows that z zᵀ is symmetric and does half the work."""
        z = np.asarray(z) if self.resources.on_cpu else z
        with np.errstate(all="ignore"):
            return matmul(z.mT, z) if of_columns else matmul(z, z.mT)

    def row_sums(self) -> RowSums:
        def terms(tile: Tile) -> RowSums:
            z, *sums = _row_terms(
                tile.values, of_tile(self.weights, tile), tile.part.start, self.scaling
            )
            return RowSums(self._gram(z), *sums)

        return self.summed(2, terms, "multiplying X")

    def column_statistics(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the gain (R, m) of each column."""
        statistics = np.empty((2, len(self.weights), self.design.shape[-1]))

        def measure(tile: Tile) -> np.ndarray:
            own = statistics[:, tile.replicates, tile.part]
            found = np.asarray(_statistics(tile.values, of_tile(self.weights, tile), self.scaling))
            own[...] = found[:, : own.shape[1], : own.shape[2]]
            return own

        self.each_tile(2, measure, "measuring X")
        return statistics[0], statistics[1]

    def rows_of(self, tile: Tile, mean: np.ndarray, gain: np.ndarray) -> jax.Array:
        """A tile of rows of Z."""
        statistics = of_tile(mean * self.scaling.centre, tile), of_tile(gain, tile)
        return _rows(tile.values, of_rows(self.weights, tile), *statistics)

    def column_sums(self, mean: np.ndarray, gain: np.ndarray, vectors: np.ndarray) -> ColumnSums:
        def terms(tile: Tile) -> ColumnSums:
            z = self.rows_of(tile, mean, gain)
            return ColumnSums(self._gram(z, of_columns=True), matmul(of_rows(vectors, tile), z))

        return self.summed(1, terms, "multiplying X")


def of_tile(array: np.ndarray, tile: Tile) -> np.ndarray:
    """The tile's replicates, repeated to fill its padding."""
    return np.resize(array[tile.replicates], (len(tile.values), *array.shape[1:]))


def of_rows(array: np.ndarray, tile: Tile) -> np.ndarray:
    """The same for an array whose last axis is the rows, with zeros in the padding."""
    own = of_tile(array[..., tile.part], tile)
    return np.pad(own, [(0, 0)] * (own.ndim - 1) + [(0, tile.values.shape[1] - own.shape[-1])])


def _columns(
    x: jax.Array, weights: jax.Array, first: jax.Array, scaling: Scaling
) -> tuple[jax.Array, ...]:
    values, mean, gain = standardise(x, weights, scaling, by_column=False)
    z, signature = values * jnp.sqrt(weights)[:, None], jnp.cos(first + jnp.arange(x.shape[1]))
    scales = jnp.stack([mean * gain, jnp.log(jnp.where(gain > 0, gain, 1))])
    offset, marks = einsum("nm,km->kn", z, jnp.stack([mean * gain, signature]))
    return z, mean, gain, offset, jnp.concatenate([marks, dots(scales, signature)])


@partial(
    jax.jit, static_argnums=3, compiler_options=compiler_options("cpu") | compiler_options("gpu")
)
@partial(jax.vmap, in_axes=(0, 0, None, None))
def _row_terms(
    x: jax.Array, weights: jax.Array, first: jax.Array, scaling: Scaling
) -> tuple[jax.Array, ...]:
    z, _, _, offset, fingerprint = _columns(x, weights, first, scaling)
    return z, offset, fingerprint


@partial(jax.jit, static_argnums=4)
@partial(jax.vmap, in_axes=(0, 0, 0, None, None))
def from_duals(
    x: jax.Array, weights: jax.Array, duals: jax.Array, first: jax.Array, scaling: Scaling
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """A tile's coefficients in X's units from (p, n) duals, its means, and its part of the fingerprint."""
    z, mean, gain, _, fingerprint = _columns(x, weights, first, scaling)
    return matmul(duals, z) * gain, mean, fingerprint


@partial(jax.jit, static_argnums=2)
def _statistics(x: jax.Array, weights: jax.Array, scaling: Scaling) -> jax.Array:
    return jnp.stack(
        jax.vmap(partial(standardise, scaling=scaling, by_column=False))(x, weights)[1:]
    )


@jax.jit
def _rows(x: jax.Array, weights: jax.Array, mean: jax.Array, gain: jax.Array) -> jax.Array:
    root = jnp.sqrt(weights)[..., None]
    return jnp.where(root > 0, (x - mean[:, None]) * gain[:, None] * root, 0)
