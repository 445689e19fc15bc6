"""Passes that add up float64 Gram matrices of a standardised X: over its rows, or over its columns.

Arrays lead with the replicates, for one group of rows in each.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from screening.compiling import compiled
from screening.tiles import Tile, Tiles, of_rows, of_tile
from screening_kernels.products import AnyArray, dots, einsum, matmul
from screening_kernels.standardise import Scaling, standardise


class RowSums(NamedTuple):
    """Sums over the columns z of X, standardised and times the roots of the weights."""

    gram: AnyArray  # (n, n): z zᵀ
    offset: AnyArray  # (n,): z times the column's mean in standard units
    fingerprint: AnyArray  # (n + 2,): changes if X does


class ColumnSums(NamedTuple):
    gram: AnyArray  # (m, m): Zᵀ Z, with Z standardised and times the roots of the weights
    cross: AnyArray  # (p, m): the given vectors times Z


@dataclass(frozen=True)
class Standardised(Tiles):
    scaling: Scaling

    def on_tile(self, kernel: Callable[..., Any], tile: Tile, *more: np.ndarray) -> Any:
        """A kernel of one replicate's tile of columns, weights, first column and `more`."""
        first = np.full(len(tile.values), tile.part.start)
        weights, *rest = (of_tile(array, tile) for array in (self.weights, *more))
        return compiled(kernel, batched=True, scaling=self.scaling)(
            tile.values, weights, first, *rest
        )

    def row_sums(self) -> RowSums:
        def terms(tile: Tile) -> RowSums:
            z, *sums = self.on_tile(_row_terms, tile)
            return RowSums(self.gram(z), *sums)

        return self.summed(2, terms, "multiplying X")

    def column_statistics(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the gain (R, m) of each column."""
        statistics = np.zeros((2, len(self.weights), self.design.shape[-1]))

        def measure(tile: Tile) -> np.ndarray:
            own = statistics[:, tile.replicates, tile.part]
            found = np.asarray(self.on_tile(_statistics, tile)).swapaxes(0, 1)
            own[...] = found[:, : own.shape[1], : own.shape[2]]
            return own

        self.each_tile(2, measure, "measuring X", statistics)
        return statistics[0], statistics[1]

    def rows_of(self, tile: Tile, mean: np.ndarray, gain: np.ndarray) -> jax.Array:
        """A tile of rows of Z."""
        statistics = of_tile(mean * self.scaling.centre, tile), of_tile(gain, tile)
        return compiled(_rows)(tile.values, of_rows(self.weights, tile), *statistics)

    def column_sums(self, mean: np.ndarray, gain: np.ndarray, vectors: np.ndarray) -> ColumnSums:
        def terms(tile: Tile) -> ColumnSums:
            z = self.rows_of(tile, mean, gain)
            return ColumnSums(self.gram(z, of_columns=True), matmul(of_rows(vectors, tile), z))

        return self.summed(1, terms, "multiplying X")


def _columns(
    x: jax.Array, weights: jax.Array, first: jax.Array, scaling: Scaling
) -> tuple[jax.Array, ...]:
    values, mean, gain = standardise(x, weights, scaling, by_column=False)
    z, signature = values * jnp.sqrt(weights)[:, None], jnp.cos(first + jnp.arange(x.shape[1]))
    scales = jnp.stack([mean * gain, jnp.log(jnp.where(gain > 0, gain, 1))])
    offset, marks = einsum("nm,km->kn", z, jnp.stack([mean * gain, signature]))
    return z, mean, gain, offset, jnp.concatenate([marks, dots(scales, signature)])


def _row_terms(
    x: jax.Array, weights: jax.Array, first: jax.Array, scaling: Scaling
) -> tuple[jax.Array, ...]:
    z, _, _, offset, fingerprint = _columns(x, weights, first, scaling)
    return z, offset, fingerprint


def from_duals(
    x: jax.Array, weights: jax.Array, first: jax.Array, duals: jax.Array, scaling: Scaling
) -> tuple[jax.Array, ...]:
    """From (p, n) duals: a tile's coefficients in X's units, means, gains and part of the fingerprint."""
    z, mean, gain, _, fingerprint = _columns(x, weights, first, scaling)
    return matmul(duals, z) * gain, mean, gain, fingerprint


def _statistics(x: jax.Array, weights: jax.Array, first: jax.Array, scaling: Scaling) -> jax.Array:
    return jnp.stack(standardise(x, weights, scaling, by_column=False)[1:])


def _rows(x: jax.Array, weights: jax.Array, mean: jax.Array, gain: jax.Array) -> jax.Array:
    root = jnp.sqrt(weights)[..., None]
    return jnp.where(root > 0, (x - mean[:, None]) * gain[:, None] * root, 0)
