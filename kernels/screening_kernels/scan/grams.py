"""Sums over Z, which is X standardised and times the roots of the row weights.

X is read a tile at a time, in a loop of known length, so no copy of it is ever whole. Every tile is
centred before it is multiplied, so a column's offset costs no digits.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from screening_kernels.linalg.products import AnyArray, dots, einsum, matmul
from screening_kernels.linalg.standardise import Scaling, standardise
from screening_kernels.scan.windows import Window

T = TypeVar("T")
ROWS = 1
COLUMNS = 2
# A sum of squares that is this far from 1, either way, may have lost some of its terms.
MOST_SQUARES = 1e280


class ColumnScales(NamedTuple):
    """Each (…, columns). A constant column cannot be scaled, and its gain is 0."""

    mean: AnyArray
    gain: AnyArray


class RowGram(NamedTuple):
    """Sums over the columns z of Z."""

    matrix: AnyArray  # (n, n): z zᵀ
    offset: AnyArray  # (n,): z times the column's mean in standard units
    fingerprint: AnyArray  # (n + 2,): changes if X does


class ColumnGram(NamedTuple):
    """Sums over the rows of Z, and the statistics that made Z of X."""

    matrix: AnyArray  # (m, m): Zᵀ Z
    cross: AnyArray  # (p, m): the given vectors times Z
    scales: ColumnScales
    deviation: AnyArray  # (m,): of X's columns


def gains(deviation: AnyArray, scaling: Scaling) -> AnyArray:
    """What multiplies columns of these standard deviations."""
    xp = deviation.__array_namespace__()
    if not scaling.scale:
        return xp.ones_like(deviation)
    return 1 / xp.where(deviation == 0, xp.inf, deviation)


def means_and_deviations(x: jax.Array, weights: jax.Array) -> tuple[AnyArray, AnyArray]:
    """Of the columns of x (n, w), under weights that sum to 1."""
    _, mean, gain = standardise(x, weights, Scaling(centre=True, scale=True), by_column=False)
    return mean, jnp.where(gain == 0, 0, 1 / gain)


def standardised_columns(
    x: jax.Array, weights: jax.Array, scaling: Scaling
) -> tuple[AnyArray, ColumnScales]:
    """Some columns of Z, from those of X, which give their scales themselves."""
    values, *scales = standardise(x, weights, scaling, by_column=False)
    return values * jnp.sqrt(weights)[:, None], ColumnScales._make(scales)


def standardised_in_place(
    z: np.ndarray, weights: np.ndarray, scaling: Scaling
) -> tuple[np.ndarray, ColumnScales, np.ndarray]:
    """The same in NumPy, with the deviations too, given a float64 copy that it may overwrite.

    On a CPU these few passes take half of XLA's time, and need no compiling.
    """
    z[weights == 0] = 0
    uncentred = None if scaling.centre else z.copy()
    # About a value of its own, a constant column is exactly zero.
    shift = z[weights.argmax()].copy()
    z -= shift
    middle = matmul(weights, z)
    z -= middle
    root = np.sqrt(weights)
    even = (root == root[0]).all()  # then the roots are one number, which joins the gains
    common = root[0] if even else 1.0
    if not even:
        z *= root[:, None]
    deviation = _norms(z) * common
    if uncentred is not None:
        z = uncentred if even else uncentred * root[:, None]
    gain = gains(deviation, scaling)
    z *= gain * common
    return z, ColumnScales(shift + middle, gain), deviation


def _norms(columns: np.ndarray) -> np.ndarray:
    squares = einsum("nm,nm->m", columns, columns)
    norms = np.sqrt(squares)
    extreme = np.flatnonzero((squares < 1 / MOST_SQUARES) | (squares > MOST_SQUARES))
    if len(extreme):
        some = columns[:, extreme]
        unit = np.maximum(np.abs(some).max(axis=0), np.finfo(float).tiny)
        norms[extreme] = unit * np.linalg.norm(some / unit, axis=0)
    return norms


def standardised_rows(x: jax.Array, weights: jax.Array, scales: ColumnScales) -> jax.Array:
    """Some rows of Z. The means must be zeros if the columns are not to be centred."""
    root = jnp.sqrt(weights)[..., None]
    values = (x - scales.mean[..., None, :]) * scales.gain[..., None, :]
    return jnp.where(root > 0, values * root, 0)


def fingerprint(
    times: Callable[[AnyArray], AnyArray], first: AnyArray, scales: ColumnScales
) -> AnyArray:
    """A linear summary of the columns from `first` on: of Z's rows, then of the means and the gains.

    `times` multiplies those columns of Z by a vector.
    """
    xp = scales.mean.__array_namespace__()
    signature = xp.cos((first + xp.arange(scales.mean.shape[-1])).astype(scales.mean.dtype))
    log_gain = xp.log(xp.where(scales.gain > 0, scales.gain, 1))
    of_scales = dots(xp.stack([scales.mean * scales.gain, log_gain], axis=-2), signature)
    return xp.concatenate([times(signature), of_scales], axis=-1)


class Lines(NamedTuple):
    """A tile of whole rows or whole columns. The last tile steps back over its neighbour."""

    values: jax.Array  # (rows, columns)
    start: jax.Array
    fresh: jax.Array  # which of its lines no earlier tile has had

    def of(self, array: jax.Array) -> jax.Array:
        """The part of an array whose last axis is the one that was cut."""
        return lax.dynamic_slice_in_dim(array, self.start, len(self.fresh), axis=-1)


def fold(
    X: Window, axis: int, parts: Callable[[Lines], tuple], tile_cells: int, beside: int = 0
) -> tuple:
    """Each tile of one matrix gives some arrays to join along their last axis, and some to add up.

    A tile has about `tile_cells` values, counting `beside` more for each of its lines.
    """
    _, rows, columns = X.shape
    length = X.shape[axis]
    count = min(-(-(rows * columns + beside * length) // tile_cells), length)
    size = -(-length // count)
    count = -(-length // size)

    def tile(number: AnyArray) -> Lines:
        start = jnp.minimum(number * size, length - size)
        fresh = start + jnp.arange(size) >= number * size
        return Lines(X.cut(axis, start, size).read()[0], start, fresh)

    if count == 1:
        return parts(tile(0))
    # It is traced once, for its shapes and for the loop.
    parts_at = jax.jit(lambda number: (tile(number), parts(tile(number))), inline=True)
    joined, sums = parts_at.eval_shape(jnp.int32(0))[1]

    def step(so_far: tuple, number: jax.Array) -> tuple[tuple, None]:
        lines, (pieces, terms) = parts_at(number)

        def write(whole: jax.Array, piece: jax.Array) -> jax.Array:
            piece = jnp.where(lines.fresh, piece, lines.of(whole))
            return lax.dynamic_update_slice_in_dim(whole, piece, lines.start, axis=-1)

        wholes = jax.tree.map(write, so_far[0], pieces)
        return (wholes, jax.tree.map(jnp.add, so_far[1], terms)), None

    zeros = (
        jax.tree.map(lambda a: jnp.zeros((*a.shape[:-1], length), a.dtype), joined),
        jax.tree.map(jnp.zeros_like, sums),
    )
    return lax.scan(step, zeros, jnp.arange(count, dtype=jnp.int32))[0]


class Matrix(ABC):
    """One matrix X, under row weights (n,) that sum to 1 and that set the precision."""

    weights: AnyArray
    scaling: Scaling

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """(n, m)."""

    @abstractmethod
    def row_gram(self) -> RowGram:
        """Z Zᵀ, for a wide X."""

    @abstractmethod
    def column_gram(self, vectors: AnyArray) -> ColumnGram:
        """Zᵀ Z, and vectors (p, n) times Z, for a tall X."""

    @abstractmethod
    def transposed_times(self, vectors: AnyArray) -> tuple[AnyArray, ColumnScales, AnyArray]:
        """Vectors (p, n) times Z, the scales of the columns, and the fingerprint."""

    @abstractmethod
    def over_rows(
        self, terms: Callable[..., T], scales: ColumnScales, by_row: Sequence[AnyArray], beside: int
    ) -> T:
        """The sum of `terms(z, *parts)` over runs of Z's rows, with their parts of arrays (…, n).

        The terms may make `beside` more values for each row.
        """

    @abstractmethod
    def is_finite(self) -> AnyArray:
        """Whether every value is finite on the rows of no weight. Any other would show in a sum."""


def row_terms(z: AnyArray, scales: ColumnScales, first: AnyArray) -> RowGram:
    """Of the columns of Z from `first` on."""
    offset = matmul(z, scales.mean * scales.gain)
    return RowGram(matmul(z, z.T), offset, fingerprint(partial(matmul, z), first, scales))


@dataclass(frozen=True)
class TiledMatrix(Matrix):
    """X in a compiled program, which works on about `tile_cells` of its values at a time."""

    window: Window
    weights: jax.Array
    scaling: Scaling
    tile_cells: int

    @property
    def shape(self) -> tuple[int, ...]:
        return self.window.shape[1:]

    def row_gram(self) -> RowGram:
        """In one read of X, since a tile of whole columns can standardise itself."""
        return self._total(COLUMNS, lambda tile: row_terms(*self._standardised(tile), tile.start))

    def column_gram(self, vectors: jax.Array) -> ColumnGram:
        """In two reads, since a tile of rows cannot be centred before the means are known."""
        mean, deviation = self._fold(
            COLUMNS, lambda tile: (means_and_deviations(tile.values, self.weights), ())
        )[0]
        scales = ColumnScales(mean, gains(deviation, self.scaling))

        def terms(z: jax.Array, vectors: jax.Array) -> tuple[jax.Array, jax.Array]:
            return matmul(z.T, z), matmul(vectors, z)

        return ColumnGram(*self.over_rows(terms, scales, [vectors], 0), scales, deviation)

    def transposed_times(self, vectors: jax.Array) -> tuple[jax.Array, ColumnScales, jax.Array]:
        def parts(tile: Lines) -> tuple[tuple, jax.Array]:
            z, scales = self._standardised(tile)
            return (matmul(vectors, z), scales), fingerprint(partial(matmul, z), tile.start, scales)

        (product, scales), summary = self._fold(COLUMNS, parts, beside=len(vectors))
        return product, scales, summary

    def over_rows(
        self, terms: Callable[..., T], scales: ColumnScales, by_row: Sequence[AnyArray], beside: int
    ) -> T:
        applied = ColumnScales(scales.mean * self.scaling.centre, scales.gain)

        def of_tile(tile: Lines) -> T:
            weights, *parts = (tile.of(array) * tile.fresh for array in (self.weights, *by_row))
            return terms(standardised_rows(tile.values, weights, applied), *parts)

        return self._total(ROWS, of_tile, beside)

    def is_finite(self) -> jax.Array:
        def everywhere() -> jax.Array:
            flawed = self._total(COLUMNS, lambda tile: jnp.int32(~jnp.isfinite(tile.values).all()))
            return flawed == 0

        return lax.cond((self.weights > 0).all(), lambda: jnp.array(True), everywhere)

    def _total(self, axis: int, terms: Callable[[Lines], T], beside: int = 0) -> T:
        return self._fold(axis, lambda tile: ((), terms(tile)), beside)[1]

    def _standardised(self, tile: Lines) -> tuple[jax.Array, ColumnScales]:
        """A column that is not fresh becomes a constant of 0, which adds to no sum."""
        x = jnp.where(tile.fresh, tile.values, 0)
        return standardised_columns(x, self.weights, self.scaling)

    def _fold(self, axis: int, parts: Callable[[Lines], tuple], beside: int = 0) -> tuple:
        return fold(self.window, axis, parts, self.tile_cells, beside)
