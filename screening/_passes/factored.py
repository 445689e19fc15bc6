"""Ridge coefficients as the factors of a decomposition, which are multiplied out on request."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from screening._core.errors import InputError
from screening._passes.grams import Standardised
from screening._runtime.memory import slices
from screening._sources.gram import fingerprint
from screening._sources.tiles import Tile
from screening._sources.tiling import Axis
from screening_kernels.linalg.products import matmul
from screening_kernels.penalised.ridge import PENALTIES_AT_ONCE

BLOCK_CELLS = 2**22
SHRUNK_CELLS = 2**17
# A fingerprint that has moved by more than this share is of another X.
FINGERPRINT_TOLERANCE = 1e-11

# Takes some problems (R, q) and columns, their coefficients (R, q, L, w) and the means and gains (R, w).
Receiver = Callable[[np.ndarray, slice, np.ndarray, np.ndarray, np.ndarray], None]


class Primal(NamedTuple):
    """For a tall X. The coefficients are the fit's coordinates times `vectors`."""

    vectors: np.ndarray  # (R, k, m)
    mean: np.ndarray  # (R, m)
    gain: np.ndarray  # (R, m)
    slopes: np.ndarray  # (R, c, m): of the standardised columns on the basis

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
        X = self.X
        duals = fits.times(self.vectors)
        flat = duals.reshape(len(duals), -1, duals.shape[3])

        def multiply(tile: Tile) -> tuple[np.ndarray]:
            z, scales = tile.standardised(tile.of_replicates(X.weights), X.scaling)
            mean, gain = map(tile.unpadded, scales)
            coef = tile.unpadded(z.transposed_times(tile.of_replicates(flat))) * gain[:, None]
            r = tile.replicates
            receive(fits.problems[r], tile.part, coef.reshape(*duals[r].shape[:3], -1), mean, gain)
            return (fingerprint(tile, z, scales),)

        (now,) = X.summed(Axis.COLUMNS, multiply, "multiplying X", *tables, outputs=flat.shape[1])
        size = np.abs(now) + np.abs(now[:, :-2]).max()
        if (np.abs(now - self.fingerprint) > FINGERPRINT_TOLERANCE * size).any():
            raise InputError(
                "X has changed since this ridge path was fitted, and its coefficients need X; "
                "fit again, or fit on prepare(X), which keeps a copy"
            )


@dataclass(frozen=True)
class Factored:
    """Problems (R, q) that share a decomposition in each replicate."""

    problems: np.ndarray
    values: np.ndarray  # (R, k)
    along: np.ndarray  # (R, q, k)
    alphas: np.ndarray  # (R, q, L)
    columns: Primal | Dual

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
