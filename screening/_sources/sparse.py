"""X as a SciPy sparse matrix, or as AnnData's sparse array on disk. Centring is left to the moments."""

import threading
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np
from scipy import sparse

from screening._core.errors import reading
from screening._runtime.memory import machine_memory
from screening._runtime.resources import Resources
from screening._runtime.shards import Block
from screening._runtime.threads import cores, in_parallel
from screening._sources.computed import finish_blocks
from screening._sources.filled import rounding_of_mean
from screening._sources.source import MOST_COMPARED, Gatherer, Scan, Source, evenly_sampled
from screening_kernels.linalg.products import AnyArray, precision_of

# Entries in a block, whose squares should stay in cache.
ENTRIES = 2**18


class SparseSource(Source):
    by_column = True

    def __init__(self, matrix: Any, name: str = "X") -> None:
        self.in_memory, self.name = sparse.issparse(matrix), name
        if self.in_memory and not (matrix.format in ("csr", "csc") and matrix.has_canonical_format):
            matrix = matrix.tocsc(copy=True)
            matrix.sum_duplicates()
        self.matrix, self.dtype = matrix, np.dtype(matrix.dtype)
        self.shape = 1, int(matrix.shape[0]), int(matrix.shape[1])
        self.starts = matrix.indptr if self.in_memory else matrix.group["indptr"][:]
        self.by_row, self.lock = matrix.format == "csr", threading.Lock()
        self.converted: Any = None
        if not self.by_row:
            self.empty = np.diff(self.starts) == 0

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"lock": None, "converted": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, lock=threading.Lock())

    def lines(self, part: slice) -> sparse.csr_array:
        """Some rows, or some columns as rows, whichever way the entries are stored. A view, if it can be."""
        shape = part.stop - part.start, self.shape[1 + self.by_row]
        if not self.in_memory:
            with reading(self.name, f"{'rows' if self.by_row else 'columns'} from {part.start}"):
                found = sparse.csr_array(
                    self.matrix[part] if self.by_row else self.matrix[:, part].T
                )
                found.check_format()
            found.sum_duplicates()
            return found
        starts, view = (
            self.starts[part.start : part.stop + 1],
            sparse.csr_array(shape, dtype=self.dtype),
        )
        # The constructor would copy a small part of a large array.
        view.data, view.indices = (
            a[starts[0] : starts[-1]] for a in (self.matrix.data, self.matrix.indices)
        )
        view.indptr = starts - starts[0]
        return view

    def parts(self, whole: slice, entries: int) -> list[slice]:
        starts = self.starts[whole.start : whole.stop + 1]
        cuts = np.searchsorted(starts, np.arange(int(starts[0]) + entries, starts[-1], entries))
        edges = np.unique([whole.start, *(whole.start + cuts), whole.stop]).tolist()
        return [slice(*edge) for edge in pairwise(edges)]

    def scan(self, scan: Scan, consume: Callable[[Block, Any], None], resources: Resources) -> None:
        _, rows, columns = self.shape
        linear = np.concatenate([scan.vectors.responses[0], scan.vectors.basis[0]]).T.astype(
            float, order="C"
        )
        weights, count = (
            scan.vectors.weights[0].T.astype(float, order="F"),
            scan.vectors.responses.shape[1],
        )

        def fields(sums: np.ndarray) -> list[np.ndarray]:
            return [np.zeros((1, sums.shape[1])), *np.split(sums, [count, linear.shape[1]])]

        def of_columns(part: slice) -> list[np.ndarray]:
            source = self._by_column(part)
            own = part if source.shape[2] == columns else slice(0, part.stop - part.start)
            blocks = (source.lines(some) for some in source.parts(own, ENTRIES))
            return fields(np.hstack([_sums(block, linear, weights, False) for block in blocks]))

        table = 8 * columns * (linear.shape[1] + weights.shape[1])
        if not self.by_row or self.converted or not resources.memory.fits(3 * table * cores()):
            most = max(columns // (4 * cores()), 1024)
            finish_blocks(scan, consume, resources, columns, of_columns, min(most, 2**18))
            return
        totals: dict[int, np.ndarray] = {}

        def add(part: slice) -> None:
            sums, thread = (
                _sums(self.lines(part), linear[part], weights[part], True),
                threading.get_ident(),
            )
            totals[thread] = np.add(sums, totals.get(thread, 0), sums)

        resources.map(add, self.parts(slice(0, rows), max(ENTRIES, 4 * columns)), "reading X")
        total = np.sum(list(totals.values()), axis=0)
        if not total.any(axis=0).all():
            self.empty = self._counts == 0
        finish_blocks(
            scan,
            consume,
            replace(resources, progress=False),
            columns,
            lambda j: fields(total[:, j]),
        )

    @cached_property
    def _counts(self) -> np.ndarray:
        _, rows, columns = self.shape
        parts = self.parts(slice(0, rows), max(ENTRIES, 4 * columns))
        return sum(
            (np.bincount(self.lines(p).indices, minlength=columns) for p in parts),
            np.zeros(columns, int),
        )

    def _picked(self, columns: np.ndarray) -> sparse.csc_array:
        """From rows, which takes a pass."""
        parts = self.parts(slice(0, self.shape[1]), max(ENTRIES, 4 * self.shape[2]))
        return sparse.vstack(
            in_parallel(lambda part: self.lines(part)[:, columns], parts), "csr"
        ).tocsc()

    def _by_column(self, needed: slice) -> "SparseSource":
        """All of X stored by column, which is kept; or if it has no room for that, the `needed` columns."""
        if not self.by_row:
            return self
        if not self._has_room:
            return SparseSource(self._picked(np.arange(self.shape[2])[needed]))
        with self.lock:
            self.converted = self.converted or SparseSource(
                self.lines(slice(0, self.shape[1])).tocsc()
            )
        return self.converted

    def entries(self, columns: np.ndarray) -> sparse.csr_array:
        """These columns, as rows."""
        distinct, which = np.unique(columns, return_inverse=True)
        source = self.converted or self
        with reading(self.name, "its columns"):
            picked = self._picked(distinct) if source.by_row else source.matrix[:, distinct]
        return sparse.csr_array(picked.T)[which]

    def holding(self, columns: np.ndarray) -> Gatherer:
        columns = np.unique(columns)
        held = self.entries(columns)
        return lambda _, wanted: held[np.searchsorted(columns, wanted)].toarray()

    def gather(self, replicates: np.ndarray, columns: np.ndarray) -> np.ndarray:
        if self._has_room:
            self._by_column(slice(None))  # more gathers will follow
        return self.entries(columns).toarray()

    @property
    def _has_room(self) -> bool:
        """For a copy of the entries, and for making it."""
        return self.in_memory or 30 * int(self.starts[-1]) < machine_memory() / 2

    def read(self, replicates: slice, rows: slice, columns: slice) -> np.ndarray:
        rows, columns = (
            slice(*part.indices(size)[:2])
            for part, size in zip((rows, columns), self.shape[1:], strict=True)
        )
        if self.by_row and columns.stop - columns.start == self.shape[2]:
            return self.lines(rows).toarray()[None]
        source = self._by_column(columns)
        own = columns if source.shape == self.shape else slice(0, source.shape[2])
        return source.lines(own)[:, rows].toarray().T[None]

    def copy(self) -> Self:
        """In memory, by column."""
        lines = self.lines(slice(0, len(self.starts) - 1))
        return type(self)((lines if self.by_row else lines.T).tocsc(copy=True))

    def filled(self, weights: np.ndarray, resources: Resources) -> Source:
        parts = self.parts(slice(0, len(self.starts) - 1), ENTRIES)
        if self.dtype.kind != "f" or not any(
            np.isnan(self.lines(part).data).any() for part in parts
        ):
            return self
        copy = self.copy()
        for part in copy.parts(slice(0, self.shape[2]), ENTRIES):
            _fill_gaps(copy.lines(part), weights[0])
        return copy

    def sample(self) -> list[AnyArray]:
        """CSR and CSC give different values, so the hosts must store X alike."""
        first = self.lines(self.parts(slice(0, len(self.starts) - 1), MOST_COMPARED)[0])
        places = (evenly_sampled(self.starts), first.indices)
        return [first.data, *(array.astype(np.int64) for array in places)]


@np.errstate(invalid="ignore", over="ignore")
def _fill_gaps(columns: sparse.csr_array, weights: np.ndarray) -> None:
    """In place, with each column's weighted mean, in time that follows the entries."""
    gaps = np.isnan(columns.data)
    if not gaps.any():
        return
    count = columns.shape[0]
    column_of_entry = np.arange(count).repeat(np.diff(columns.indptr))
    weight_of_entry = weights[columns.indices]
    weighed = weight_of_entry > 0
    has_zeros = np.bincount(column_of_entry, weighed, count) < np.count_nonzero(weights)
    zeros_weight = has_zeros * (
        weights.sum() - np.bincount(column_of_entry, weight_of_entry, count)
    )
    counted = weighed & ~gaps
    column = column_of_entry[counted]
    value = columns.data[counted].astype(float)
    weight = weight_of_entry[counted]

    # About a value of its own, the mean of a constant column is exactly that constant.
    shift = np.zeros(count)
    shift[column] = np.where(has_zeros[column], 0, value)
    shifted = value - shift[column]
    share = np.bincount(column, weight, count) + zeros_weight.clip(0)
    mean = shift + np.bincount(column, weight * shifted, count) / np.where(share > 0, share, 1)

    if precision_of(columns.dtype) == np.float64:
        spread = np.zeros(count)
        np.maximum.at(spread, column, np.abs(shifted))
        rounding = rounding_of_mean(mean, spread)
        mean[has_zeros & (np.abs(mean) <= rounding)] = 0
        equal = np.abs(value - mean[column]) <= rounding[column]
        mean[column[equal]] = value[equal]
    # An infinity is reported where it stands, not where it would have been copied to.
    columns.data[gaps] = np.where(np.isfinite(mean), mean, 0)[column_of_entry[gaps]]


@np.errstate(all="ignore")
def _sums(
    lines: sparse.csr_array, linear: np.ndarray, weights: np.ndarray, across: bool
) -> np.ndarray:
    """(vectors, columns), in float64: the values times `linear`, then their squares times `weights`."""
    matrix = (sparse.csc_array if across else sparse.csr_array)(lines.shape[:: -1 if across else 1])
    matrix.data, matrix.indices, matrix.indptr = (
        lines.data.astype(float, copy=False),
        lines.indices,
        lines.indptr,
    )

    def times(vectors: np.ndarray) -> list[np.ndarray]:
        # SciPy's loop over several vectors pays only from a few of them.
        return list((matrix @ vectors).T if vectors.shape[1] > 3 else map(times_one, vectors.T))

    def times_one(vector: np.ndarray) -> np.ndarray:
        if across or np.ptp(vector):
            return matrix @ vector
        sums, stored = np.zeros(matrix.shape[0]), np.flatnonzero(np.diff(matrix.indptr))
        sums[stored] = np.add.reduceat(matrix.data, matrix.indptr[stored])
        return sums * vector[0]

    sums = times(linear)
    matrix.data = np.square(matrix.data)
    return np.array(sums + times(weights))
