"""Tiles that keep X's rows or its columns whole, and what can be computed from one.

Arrays lead with the tile's replicates.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from screening._runtime.buffers import grown, to_length
from screening._runtime.compiling import compiled, fetched, where_held
from screening._runtime.placement import Placement
from screening._sources.tiling import Axis
from screening_kernels.linalg.products import AnyArray, einsum, matmul
from screening_kernels.linalg.standardise import Scaling
from screening_kernels.scan.grams import (
    ColumnScales,
    means_and_deviations,
    standardised_columns,
    standardised_in_place,
    standardised_rows,
)

# Takes some replicates and columns, and raises an error that names a NaN or an infinity in them.
Refusal = Callable[[np.ndarray, np.ndarray], object]


class StandardTile(ABC):
    """A tile of Z: X less its means if centred, times its gains, times the roots of the weights."""

    @abstractmethod
    def gram(self, axis: Axis) -> AnyArray:
        """The products of the lines of `axis`: Z Zᵀ for rows, or Zᵀ Z for columns."""

    @abstractmethod
    def times(self, vectors: np.ndarray) -> AnyArray:
        """Z v, (R, p, rows), for vectors (R, p, columns)."""

    def deferred_times(self, vectors: np.ndarray) -> Callable[[], jax.Array]:
        """`times` as an argument for a kernel, which may then fuse the product with its other work."""
        return Partial(jnp.asarray, self.times(vectors))

    @abstractmethod
    def transposed_times(self, vectors: np.ndarray) -> AnyArray:
        """Zᵀ u, (R, p, columns), for vectors (R, p, rows)."""


class _DenseStandardTile(StandardTile):
    def __init__(self, z: AnyArray) -> None:
        self.on_device = z
        self.z = Placement.default().for_products(z)

    def gram(self, axis: Axis) -> AnyArray:
        lines = self.z if axis == Axis.ROWS else self.z.mT
        return matmul(lines, lines.mT)

    def times(self, vectors: np.ndarray) -> AnyArray:
        return matmul(vectors, self.z.mT)

    def deferred_times(self, vectors: np.ndarray) -> Callable[[], jax.Array]:
        return Partial(_times, self.on_device, vectors)

    def transposed_times(self, vectors: np.ndarray) -> AnyArray:
        return matmul(vectors, self.z)


@dataclass(frozen=True)
class Tile:
    """Some lines of some replicates. Its results have the padded `shape` that a pass's tiles share."""

    first_replicate: int  # of the pass
    replicates: slice  # counted from that one
    axis: Axis
    part: slice  # of that axis
    shape: tuple[int, int, int]
    values: AnyArray  # (replicates, rows, columns), as they were read

    def padded(self) -> AnyArray:
        """The values, with zeros up to `shape`."""
        return grown(self.values, self.shape)

    def of_replicates(self, array: np.ndarray) -> np.ndarray:
        """The tile's replicates of one of the pass's arrays, repeated to fill its padding."""
        some = array[self.replicates]
        count = self.shape[0]
        return some if len(some) == count else np.resize(some, (count, *array.shape[1:]))

    def of_lines(self, array: np.ndarray) -> np.ndarray:
        """The same for an array whose last axis is the one that was cut, with zeros in the padding."""
        return to_length(self.of_replicates(array[..., self.part]), self.shape[self.axis])

    def unpadded(self, result: AnyArray) -> np.ndarray:
        """A result whose last axis is the one that was cut, on the host and without its padding."""
        count = self.replicates.stop - self.replicates.start
        return np.asarray(result)[:count, ..., : self.part.stop - self.part.start]

    def check_finite(self, refuse: Refusal) -> None:
        replicates, columns = self._not_finite()
        if len(columns):
            first_column = self.part.start if self.axis == Axis.COLUMNS else 0
            first_replicate = self.first_replicate + self.replicates.start
            refuse(first_replicate + replicates[:1], first_column + columns[:1])

    def _not_finite(self) -> tuple[np.ndarray, np.ndarray]:
        if all_finite(self.values):
            return np.empty(0, int), np.empty(0, int)
        replicates, _, columns = np.nonzero(~np.isfinite(np.asarray(self.values)))
        return replicates, columns

    def means_and_deviations(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of each column, under `weights` that sum to 1 over this tile's rows."""
        return fetched(compiled(means_and_deviations, batched=True)(self.padded(), weights))

    def standardised(
        self, weights: np.ndarray, scaling: Scaling
    ) -> tuple[StandardTile, ColumnScales]:
        """For whole columns, which give their scales themselves."""
        if self.shape[0] == 1 and Placement.default().shares_memory:
            copy = grown(np.asarray(self.values), self.shape, np.dtype(float))
            z, (mean, gain), _ = standardised_in_place(copy[0], weights[0], scaling)
            return _DenseStandardTile(z[None]), ColumnScales(mean[None], gain[None])
        z, scales = compiled(standardised_columns, batched=True, scaling=scaling)(
            self.padded(), weights
        )
        return _DenseStandardTile(z), fetched(scales)

    def standardised_by(self, weights: np.ndarray, scales: ColumnScales) -> StandardTile:
        """For whole rows. The means must be zeros if the columns are not to be centred."""
        return _DenseStandardTile(compiled(standardised_rows)(self.padded(), weights, scales))


def all_finite(values: AnyArray) -> bool:
    if values.dtype.kind in "biu":
        return True
    return bool(where_held(_is_finite, values)(values))


def _times(z: jax.Array, vectors: jax.Array) -> jax.Array:
    return einsum("...pm,...nm->...pn", vectors, z)


def _is_finite(values: AnyArray) -> AnyArray:
    return values.__array_namespace__().isfinite(values).all()
