"""A resident X whose missing values are filled by the program that reads it, at no cost in launches."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from screening._runtime.resources import Resources
from screening._runtime.shards import Block
from screening._sources.filled import column_means
from screening._sources.scanning import Scan, T
from screening._sources.source import Source
from screening_kernels.linalg.products import AnyArray, precision_of
from screening_kernels.linalg.pytree import pytree
from screening_kernels.scan.grams import COLUMNS, Lines, fold
from screening_kernels.scan.windows import Offset, Window


class FilledLater(Source):
    """`WholeMatrices` reads the values where they lie. For any other reader the means are found first."""

    on_device = True

    def __init__(self, incomplete: Source, weights: np.ndarray, resources: Resources) -> None:
        self.incomplete = incomplete
        self.resources = resources
        self.shape = incomplete.shape
        self.dtype = precision_of(incomplete.dtype)
        self._shards = incomplete._shards
        self._fill_weights = self.weights = weights

    @cached_property
    def complete(self) -> Source:
        return self.incomplete._filled(self.weights, self.resources)

    def read(self, replicates: slice, rows: slice, columns: slice) -> AnyArray:
        return self.complete.read(replicates, rows, columns)

    def gather(self, replicates: np.ndarray, columns: np.ndarray) -> AnyArray:
        return self.complete.gather(replicates, columns)

    def scan(
        self, scan: Scan[T], consume: Callable[[Block, T], None], resources: Resources
    ) -> None:
        self.complete.scan(scan, consume, resources)

    def _unfilled(self) -> Source:
        return self.incomplete


@pytree
class FilledWindow(Window):
    """One matrix. Its `data` are the means of all the columns, and its `origin` is its first column."""

    incomplete: Window

    @classmethod
    def of(cls, X: Window, weights: jax.Array, tile_cells: int) -> Self:
        """The means take one more pass over X."""

        def of_tile(tile: Lines) -> tuple[jax.Array, tuple]:
            missing = jnp.isnan(tile.values)
            means = lax.cond(
                missing.any(),
                lambda: column_means(tile.values[None], missing[None], weights[None])[0],
                lambda: jnp.zeros(missing.shape[1]),
            )
            return means.astype(tile.values.dtype), ()

        return cls(fold(X, COLUMNS, of_tile, tile_cells)[0], 0, X.shape, False, X)

    def cut(self, axis: int, start: Offset, size: int) -> Self:
        part = self.incomplete.cut(axis, start, size)
        first = self.origin + start * (axis == COLUMNS)
        return replace(self, origin=first, shape=part.shape, incomplete=part)

    def read(self) -> jax.Array:
        values = self.incomplete.read()
        means = lax.dynamic_slice_in_dim(self.data, self.origin, self.shape[2])
        return jnp.where(jnp.isnan(values), means, values)
