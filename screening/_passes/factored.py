"""Ridge coefficients as the factors of a decomposition, which are multiplied out on request."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import numpy as np

from screening._core.errors import InputError
from screening._passes.grams import Standardised
from screening._runtime.compiling import fetched
from screening._runtime.memory import slices
from screening._runtime.shards import Span
from screening._sources.gram import fingerprint
from screening._sources.tiles import Tile
from screening._sources.tiling import Axis
from screening_kernels.linalg.products import matmul
from screening_kernels.linalg.standardise import Scaling
from screening_kernels.penalised.ridge.decomposition import Factors
from screening_kernels.penalised.ridge.leave_one_out import PENALTIES_AT_ONCE
from screening_kernels.scan.grams import ColumnScales, TiledMatrix
from screening_kernels.scan.windows import Window

BLOCK_CELLS = 2**22
SHRUNK_CELLS = 2**17
# A fingerprint that has moved by more than this share is of another X.
FINGERPRINT_TOLERANCE = 1e-11

# Takes some problems (R, q) and columns, their coefficients (R, q, L, w) and the means and gains (R, w).
Receiver = Callable[[np.ndarray, slice, np.ndarray, np.ndarray, np.ndarray], None]
_Taker = Callable[[slice, slice, np.ndarray, ColumnScales], None]


class Primal(NamedTuple):
    """For a tall X. The coefficients are the fit's coordinates times `vectors`."""

    vectors: np.ndarray  # (R, k, m)
    mean: np.ndarray  # (R, m)
    gain: np.ndarray  # (R, m)

    @property
    def primal(self) -> "Primal":
        return self

    def of(self, replicates: slice) -> "Primal":
        return Primal(*(array[replicates] for array in self))

    def deliver(self, fits: "Factored", receive: Receiver, *tables: np.ndarray) -> None:
        for j in slices(self.mean.shape[1], max(BLOCK_CELLS // fits.alphas.size, 64)):
            coef = fits.times(self.vectors[..., j])
            receive(fits.problems, j, coef, self.mean[:, j], self.gain[:, j])


class Dual(NamedTuple):
    """For a wide X. The coefficients are the fit's coordinates times `vectors`, times X."""

    vectors: np.ndarray  # (R, k, n)
    X: Standardised
    fingerprint: np.ndarray

    @property
    def primal(self) -> None:
        """The form that needs no X, which would be as large as X."""
        return None

    def of(self, replicates: slice) -> "Dual":
        first = self.X.first_replicate + replicates.start
        X = replace(self.X, first_replicate=first, weights=self.X.weights[replicates])
        return Dual(self.vectors[replicates], X, self.fingerprint[replicates])

    def deliver(self, fits: "Factored", receive: Receiver, *tables: np.ndarray) -> None:
        duals = fits.times(self.vectors)
        flat = duals.reshape(len(duals), -1, duals.shape[3])

        @np.errstate(all="ignore")  # `receive` refuses what has overflowed
        def hand_over(r: slice, j: slice, on_z: np.ndarray, scales: ColumnScales) -> None:
            coef = (on_z * scales.gain[:, None]).reshape(*duals[r].shape[:3], -1)
            receive(fits.problems[r], j, coef, *scales)

        now = self._in_numpy(flat, hand_over)
        now = self._in_one_launch(flat, hand_over) if now is None else now
        now = self._in_a_pass(flat, hand_over, tables) if now is None else now
        size = np.abs(now) + np.abs(now[:, :-2]).max()
        if not (np.abs(now - self.fingerprint) <= FINGERPRINT_TOLERANCE * size).all():
            raise InputError(
                "X has changed since this ridge path was fitted, and its coefficients need X; "
                "fit again, or fit on prepare(X), which keeps a copy"
            )

    def _in_numpy(self, duals: np.ndarray, hand_over: _Taker) -> np.ndarray | None:
        """Hand over `duals` (R, p, n) times Z. Returns X's fingerprint, or None if X is not for this way."""
        small = self.X.small()
        if small is None or duals.shape[1] * small.shape[1] > BLOCK_CELLS:
            return None
        with np.errstate(all="ignore"):
            on_z, (mean, gain), now = small.transposed_times(duals[0])
        if np.isfinite(now).all():
            every = slice(0, len(mean))
            hand_over(slice(1), every, on_z[None], ColumnScales(mean[None], gain[None]))
        return now[None]

    def _in_one_launch(self, duals: np.ndarray, hand_over: _Taker) -> np.ndarray | None:
        """The same, for matrices that a device takes whole."""
        X = self.X
        whole = X.whole()
        j = slice(0, X.design.shape[-1])
        values = (duals.shape[1] + 2) * j.stop
        if whole is None or not X.resources.memory.fits(16 * values * whole.at_once):
            return None
        now = np.empty_like(self.fingerprint)

        def consume(span: Span, found: tuple) -> None:
            on_z, scales, summary = jax.tree.map(lambda a: a[span.local, 0], fetched(found))
            now[span.owned] = summary
            if np.isfinite(summary).all():
                hand_over(span.owned, j, *jax.tree.map(lambda a: a[..., j], (on_z, scales)))

        operands = duals[:, None], X.weights[:, None]
        whole.map(_transposed_times, operands, values, consume, scaling=X.scaling)
        return now

    def _in_a_pass(self, duals: np.ndarray, hand_over: _Taker, tables: tuple) -> np.ndarray:
        """The same, a tile at a time."""
        X = self.X

        def multiply(tile: Tile) -> tuple[np.ndarray]:
            z, scales = tile.standardised(tile.of_replicates(X.weights), X.scaling)
            on_z = tile.unpadded(z.transposed_times(tile.of_replicates(duals)))
            hand_over(tile.replicates, tile.part, on_z, ColumnScales(*map(tile.unpadded, scales)))
            return (fingerprint(tile, z, scales),)

        return X.summed(Axis.COLUMNS, multiply, "multiplying X", *tables, outputs=duals.shape[1])[0]


def _transposed_times(
    X: Window, duals: jax.Array, weights: jax.Array, scaling: Scaling, tile_cells: int
) -> tuple:
    return TiledMatrix(X, weights, scaling, tile_cells).transposed_times(duals)


@dataclass(frozen=True)
class Factored:
    """Problems (R, q) that share a decomposition in each replicate."""

    problems: np.ndarray
    values: np.ndarray  # (R, k)
    along: np.ndarray  # (R, q, k)
    alphas: np.ndarray  # (R, q, L)
    columns: Primal | Dual

    @classmethod
    def of_kernel(
        cls, problems: np.ndarray, alphas: np.ndarray, factors: Factors, X: Standardised
    ) -> "Factored":
        """`alphas` are for weights that sum to 1."""
        values, along, vectors, scales, summary = factors
        if scales is None:
            return cls(problems, values, along, alphas, Dual(vectors, X, summary))
        return cls(problems, values, along, alphas, Primal(vectors * scales.gain[:, None], *scales))

    def times(self, vectors: np.ndarray) -> np.ndarray:
        """The coordinates of every fit, (R, q, L, k), times `vectors` (R, k, p)."""
        alphas = self.alphas
        product = np.empty((*alphas.shape, vectors.shape[2]))
        at_once = max(SHRUNK_CELLS // self.values.size, PENALTIES_AT_ONCE)
        for q in slices(alphas.shape[1], at_once // alphas.shape[2]):
            for some in slices(alphas.shape[2], at_once):
                shrunk = self.values[:, None, None] + alphas[:, q, some, None]
                np.divide(self.along[:, q, None], shrunk, out=shrunk)
                product[:, q, some] = matmul(shrunk, vectors[:, None])
        return product

    def deliver(self, receive: Receiver, *tables: np.ndarray) -> None:
        """Hand `receive` the coefficients, some columns at a time. It may fill `tables` of zeros."""
        self.columns.deliver(self, receive, *tables)

    def of(self, first: int, end: int) -> "Factored":
        """The problems from `first` up to `end`, numbered from 0."""
        keep = (first <= self.problems) & (self.problems < end)
        rows = np.flatnonzero(keep.any(axis=1))
        r = slice(rows[0], rows[-1] + 1)
        q = keep.any(axis=0)
        return Factored(
            self.problems[r, q] - first,
            self.values[r],
            self.along[r, q],
            self.alphas[r, q],
            self.columns.of(r),
        )
