"""Passes that add up float64 Gram matrices of a standardised X: over its rows, or over its columns.

Arrays lead with the replicates, for one group of rows in each.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from screening._data.units import check_squares
from screening._passes.float64 import Tile, Tiles, cut_like, of_tile
from screening._runtime.compiling import compiled, fetched
from screening_kernels.linalg.products import AnyArray, dots, matmul
from screening_kernels.linalg.row_groups import divided
from screening_kernels.linalg.standardise import Scaling, standardise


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

    def columns(self, replicate: int, part: slice) -> np.ndarray:
        """Some columns (k, n) of one of the replicates, as they were given, in float64."""
        numbers = np.arange(part.start, part.stop)[None]
        return self.design.padded_columns(np.array([self.first_replicate + replicate]), numbers)[0]

    def row_sums(self) -> RowSums:
        def terms(tile: Tile) -> RowSums:
            z, *sums = self.on_tile(_row_terms, tile)
            return RowSums(self.gram(z), *sums)

        sums = self.summed(2, terms, "multiplying X")
        if not self.scaling.scale:  # the fingerprint is linear in X, so it outlasts the squares
            check_squares(np.abs(sums.fingerprint[:, :-2]).max(axis=1), "X")
        return sums

    def column_statistics(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the gain (R, m) of each column, merged from those of tiles of rows."""
        found: dict[int, np.ndarray] = {}
        shape = len(self.weights), self.design.shape[-1]

        def measure(tile: Tile) -> list[np.ndarray]:
            weights, r = cut_like(self.weights, tile), tile.replicates
            share = weights.sum(axis=1)
            own = compiled(_statistics, batched=True)(tile.values, divided(weights, share))
            table = found.setdefault(tile.part.start, np.zeros((3, *shape)))
            for row, part in zip(table, (share[:, None], *fetched(own)), strict=True):
                row[r] = part[: r.stop - r.start]
            return [table[:, r]]

        self.each_tile(1, measure, "measuring X")
        share, means, deviations = np.stack([found[key] for key in sorted(found)], axis=-1)
        shift = np.take_along_axis(means, share.argmax(axis=2, keepdims=True), 2)
        middle = dots(means - shift, share)
        spreads = np.hypot(deviations, means - shift - middle[..., None]) * np.sqrt(share)
        deviation = np.hypot.reduce(spreads, axis=2)
        if not self.scaling.scale:
            check_squares(deviation.max(axis=1), "X")
        gain = 1 / np.where(deviation > 0, deviation, np.inf)
        return shift[..., 0] + middle, gain if self.scaling.scale else np.ones_like(gain)

    def rows_of(self, tile: Tile, mean: np.ndarray, gain: np.ndarray) -> jax.Array:
        """A tile of rows of Z."""
        statistics = of_tile(mean * self.scaling.centre, tile), of_tile(gain, tile)
        return compiled(_rows)(tile.values, cut_like(self.weights, tile), *statistics)

    def column_sums(self, mean: np.ndarray, gain: np.ndarray, vectors: np.ndarray) -> ColumnSums:
        def terms(tile: Tile) -> ColumnSums:
            z = self.rows_of(tile, mean, gain)
            return ColumnSums(self.gram(z, of_columns=True), matmul(cut_like(vectors, tile), z))

        return self.summed(1, terms, "multiplying X")


def _columns(
    x: jax.Array, weights: jax.Array, first: jax.Array, scaling: Scaling
) -> tuple[jax.Array, ...]:
    values, mean, gain = standardise(x, weights, scaling, by_column=False)
    z, signature = values * jnp.sqrt(weights)[:, None], jnp.cos(first + jnp.arange(x.shape[1]))
    scales = jnp.stack([mean * gain, jnp.log(jnp.where(gain > 0, gain, 1))])
    offset, marks = matmul(z, mean * gain), matmul(z, signature)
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


def _statistics(x: jax.Array, weights: jax.Array) -> tuple[jax.Array, jax.Array]:
    _, mean, gain = standardise(x, weights, Scaling(True, True), by_column=False)
    return mean, jnp.where(gain == 0, 0, 1 / gain)


def _rows(x: jax.Array, weights: jax.Array, mean: jax.Array, gain: jax.Array) -> jax.Array:
    root = jnp.sqrt(weights)[..., None]
    return jnp.where(root > 0, (x - mean[:, None]) * gain[:, None] * root, 0)
