"""A ridge path's coefficients, kept as the decomposition that gives them on request."""

import math
import pickle
import threading
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from screening.compiling import fetched
from screening.errors import InputError
from screening.new_rows import NewRows
from screening.paths.coefficients import Entries, Sparse
from screening.paths.grams import Standardised, from_duals
from screening.paths.units import check_coefficients, narrowed
from screening.resources import slices
from screening.threads import serially
from screening.tiles import Tile
from screening_kernels.products import matmul
from screening_kernels.ridge import PENALTIES_AT_ONCE

MOST_PICKLED_BYTES = 2**30
BLOCK_CELLS = 2**22
SHRUNK_CELLS = 2**17
PENALTIES_PER_PASS = 1024

# Takes some problems (R, q) and columns, their coefficients (R, q, L, w) and the means and gains (R, w).
Receiver = Callable[[np.ndarray, slice, np.ndarray, np.ndarray, np.ndarray], None]
# The same after a run of the penalties, and without the gains.
PathReceiver = Callable[[slice, np.ndarray, slice, np.ndarray, np.ndarray], None]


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


@dataclass(frozen=True)
class Spectral:
    parts: list[Factored]
    shape: tuple[int, int, int]  # P, L and m

    def _deliver(self, receive: PathReceiver, *tables: np.ndarray) -> None:
        """A very long path takes a pass over X for each run of its penalties."""
        for part in self.parts:
            for some in slices(self.shape[1], PENALTIES_PER_PASS):
                run = replace(part, alphas=part.alphas[..., some])
                run.deliver(partial(_checked, receive, some, np.abs(part.along).max()), *tables)

    def _table(self, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
        table, means = np.zeros(self.shape, dtype), np.zeros(self.shape[::2])

        def write(
            run: slice, problems: np.ndarray, j: slice, coef: np.ndarray, mean: np.ndarray
        ) -> None:
            table[problems, run, j] = narrowed(coef, dtype)
            means[problems, j] = mean[:, None]

        self._deliver(write, table, means)
        return table, means

    def dense(self, dtype: np.dtype) -> np.ndarray:
        return self._table(dtype)[0]

    def of_columns(self, columns: np.ndarray) -> np.ndarray:
        table = np.zeros((*self.shape[:2], len(columns)))

        def write(
            run: slice, problems: np.ndarray, j: slice, coef: np.ndarray, mean: np.ndarray
        ) -> None:
            for k in np.flatnonzero((j.start <= columns) & (columns < j.stop)):
                table[problems, run, k] = coef[..., columns[k] - j.start]

        self._deliver(write, table)
        return table

    def times(self, new: NewRows, replicate: np.ndarray) -> np.ndarray:
        total, lock = np.zeros((*self.shape[:2], new.design.shape[-2])), threading.Lock()

        def add(
            run: slice, problems: np.ndarray, j: slice, coef: np.ndarray, mean: np.ndarray
        ) -> None:
            used = np.arange(j.start, j.stop)
            if (
                new.matching is not None
            ):  # New data may lack a column that was constant in training.
                is_used = coef.any(axis=(0, 1, 2))
                used = used[is_used]
                coef = coef[..., is_used]
                mean = mean[:, is_used]
            for some in slices(len(used), max(BLOCK_CELLS // (len(problems) * total.shape[2]), 16)):
                columns = used[some]
                pairs = (
                    replicate[problems[:, 0]].repeat(len(columns)),
                    np.tile(columns, len(problems)),
                )
                values, gaps = (
                    a.reshape(len(problems), len(columns), -1) for a in new.gather(*pairs)
                )
                term = matmul(coef[..., some], np.where(gaps, mean[:, some, None], values)[:, None])
                with lock:
                    total[problems, run] += term

        with serially() if new.design.source.owned else nullcontext():  # hosts gather in one order
            self._deliver(add, total)
        return total

    def at(self, penalty: np.ndarray) -> Sparse:
        parts = [
            replace(p, alphas=np.take_along_axis(p.alphas, penalty[p.problems][..., None], 2))
            for p in self.parts
        ]
        return _as_sparse(
            *Spectral(parts, (self.shape[0], 1, self.shape[2]))._table(np.dtype(float))
        )

    def of(self, problems: slice) -> "Spectral":
        first, end = problems.start, problems.stop
        parts = [
            p.of(first, end)
            for p in self.parts
            if ((first <= p.problems) & (p.problems < end)).any()
        ]
        return Spectral(parts, (end - first, *self.shape[1:]))

    def __reduce__(self) -> tuple[Any, ...]:
        """A wide path is saved as its coefficients, since X may not be there when it is loaded."""
        if isinstance(self.parts[0].columns, Primal):
            return Spectral, (self.parts, self.shape)
        if 8 * math.prod(self.shape) > MOST_PICKLED_BYTES:
            raise pickle.PicklingError(
                f"this ridge path has {8e-9 * math.prod(self.shape):.1f} GB of coefficients; "
                "pickle the fits that you need, from path.at(i)"
            )
        return _as_sparse, self._table(np.dtype(float))


def _checked(
    receive: PathReceiver,
    run: slice,
    y_size: float,
    problems: np.ndarray,
    j: slice,
    coef: np.ndarray,
    mean: np.ndarray,
    gain: np.ndarray,
) -> None:
    if y_size:
        with np.errstate(over="ignore"):
            check_coefficients(y_size * gain[gain > 0])
    receive(run, problems, j, coef, mean)


def _as_sparse(table: np.ndarray, means: np.ndarray) -> Sparse:
    problem, step, column = cells = np.nonzero(table)
    coef = table[cells]
    entries = Entries(problem * table.shape[1] + step, column, coef, means[problem, column], coef)
    return Sparse(entries, (len(table), table.shape[1], table.shape[2]))
