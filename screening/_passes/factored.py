"""Ridge coefficients as the factors of a decomposition, which are multiplied out on request."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import numpy as np

from screening._core.errors import InputError
from screening._passes.float64 import Tile
from screening._passes.grams import Standardised, from_duals
from screening._runtime.compiling import fetched
from screening._runtime.memory import slices
from screening_kernels.linalg.products import matmul
from screening_kernels.penalised.ridge import PENALTIES_AT_ONCE

BLOCK_CELLS = 2**22
SHRUNK_CELLS = 2**17

# Takes some problems (R, q) and columns, their coefficients (R, q, L, w) and the means and gains (R, w).
Receiver = Callable[[np.ndarray, slice, np.ndarray, np.ndarray, np.ndarray], None]


class Primal(NamedTuple):
    """For a tall X. The coefficients are the fit's coordinates times `vectors`."""

    vectors: np.ndarray  # (R, k, m)
    mean: np.ndarray  # (R, m)
    gain: np.ndarray  # (R, m)
    slopes: np.ndarray  # (R, c, m): of the standardised columns on the basis


class Dual(NamedTuple):
    """For a wide X. The coefficients are the fit's coordinates times `vectors`, times X."""

    vectors: np.ndarray  # (R, k, n)
    X: Standardised
    fingerprint: np.ndarray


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
        values, along, alphas = self.values, self.along, self.alphas
        product = np.empty((*alphas.shape, vectors.shape[2]))
        at_once = max(SHRUNK_CELLS // values.size, PENALTIES_AT_ONCE)
        for q in slices(alphas.shape[1], at_once // alphas.shape[2]):
            for some in slices(alphas.shape[2], at_once):
                shrunk = values[:, None, None] + alphas[:, q, some, None]
                np.divide(along[:, q, None], shrunk, out=shrunk)
                product[:, q, some] = matmul(shrunk, vectors[:, None])
        return product

    def deliver(self, receive: Receiver, *tables: np.ndarray) -> None:
        """On several hosts, what `receive` writes to `tables` of zeros reaches all of them."""
        columns = self.columns
        if isinstance(columns, Primal):
            width = max(BLOCK_CELLS // self.alphas.size, 64)
            for j in slices(columns.mean.shape[1], width):
                receive(
                    self.problems,
                    j,
                    self.times(columns.vectors[..., j]),
                    columns.mean[:, j],
                    columns.gain[:, j],
                )
            return
        X, duals = columns.X, self.times(columns.vectors)
        flat = duals.reshape(len(duals), -1, duals.shape[3])

        def multiply(tile: Tile) -> tuple[jax.Array]:
            r, j = tile.replicates, tile.part
            found = fetched(X.on_tile(from_duals, tile, flat))
            coef, mean, gain = (a[: r.stop - r.start, ..., : j.stop - j.start] for a in found[:3])
            receive(self.problems[r], j, coef.reshape(*duals[r].shape[:3], -1), mean, gain)
            return (found[3],)

        (now,) = X.summed(2, multiply, "multiplying X", *tables)
        if (
            np.abs(now - columns.fingerprint) > 1e-11 * (np.abs(now) + np.abs(now[:, :-2]).max())
        ).any():
            raise InputError(
                "X has changed since this ridge path was fitted, and its coefficients need X; "
                "fit again, or fit on prepare(X), which keeps a copy"
            )

    def of(self, first: int, end: int) -> "Factored":
        keep = (first <= self.problems) & (self.problems < end)
        rows, q, columns = np.flatnonzero(keep.any(axis=1)), keep.any(axis=0), self.columns
        r = slice(rows[0], rows[-1] + 1)
        if isinstance(columns, Primal):
            columns = Primal(*(array[r] for array in columns))
        else:
            X = replace(
                columns.X,
                first_replicate=columns.X.first_replicate + r.start,
                weights=columns.X.weights[r],
            )
            columns = Dual(columns.vectors[r], X, columns.fingerprint[r])
        return Factored(
            self.problems[r, q] - first,
            self.values[r],
            self.along[r, q],
            self.alphas[r, q],
            columns,
        )
