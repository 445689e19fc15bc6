"""The candidates of a pass: each (problem, column) pair that may yet be selected."""

import threading
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from screening._runtime.compiling import compiled, fetched
from screening._runtime.resources import Resources
from screening._runtime.shards import Block
from screening_kernels.linalg.products import AnyArray
from screening_kernels.marginal.finishes import Bounds
from screening_kernels.scan.largest import sift

BYTES_PER_CANDIDATE = 96  # with the copies made in sorting
# NumPy sifts a table of up to this many bounds sooner than an accelerator could.
MOST_COPIED = 2**17


class Candidates(NamedTuple):
    """A flat list of (problem, column) pairs."""

    problem: np.ndarray
    column: np.ndarray
    upper: np.ndarray  # bounds on |score|
    lower: np.ndarray

    def where(self, keep: np.ndarray) -> "Candidates":
        return Candidates(*(field[keep] for field in self))

    @classmethod
    def joined(cls, parts: list[Self]) -> "Candidates":
        nothing = (np.empty(0, int),) * 2 + (np.empty(0),) * 2
        return cls(*map(np.concatenate, zip(nothing, *parts, strict=True)))


class Sifted(NamedTuple):
    """A block's candidates, by their flat places in it."""

    count: AnyArray  # of the candidates; if it exceeds the lists, they are incomplete
    flat: AnyArray
    upper: AnyArray
    lower: AnyArray


def spread(
    problem: np.ndarray, problems: int
) -> tuple[tuple[np.ndarray, np.ndarray], tuple[int, int]]:
    """Cells for a list of entries in a table with a row for each problem, and that table's shape."""
    counts = np.bincount(problem, minlength=problems)
    slot = np.empty_like(problem)
    narrow = problem.astype(np.min_scalar_type(problems))  # NumPy sorts 16 bits in linear time
    slot[np.argsort(narrow, kind="stable")] = np.arange(len(problem)) - (
        counts.cumsum() - counts
    ).repeat(counts)
    return (problem, slot), (problems, counts.max(initial=0))


class Shortlist:
    """Keeps the pairs whose upper bound reaches their problem's floor.

    Given k, the floor rises to the kth largest lower bound seen. When the list outgrows `capacity`,
    `shrink` is asked to cut it down.
    """

    def __init__(
        self,
        floor: np.ndarray,
        k: int | None,
        capacity: int,
        shrink: Callable[[Candidates], Candidates],
    ) -> None:
        self.responses = floor.shape[1]
        self.floor = floor.ravel().copy()
        self.k = k
        self.capacity = capacity
        self.shrink = shrink
        self.best = np.zeros((floor.size, k or 0))  # the largest lower bounds so far
        self.offered = np.zeros(floor.size, int)  # with those that were dropped
        self.parts: list[Candidates] = []
        self.size = 0
        self.lock = threading.Lock()

    def sift(self, block: Block, bounds: Bounds, least: int = 0) -> Sifted:
        """Start on a block. A device's result is not waited for, so that it can come back with others."""
        replicates, responses, _ = bounds.upper.shape
        r = block.replicates
        floor = np.full((replicates, responses), np.inf, bounds.upper.dtype)
        floor[r.local] = self.floor.reshape(-1, responses)[r.owned]
        if isinstance(bounds.upper, np.ndarray):
            return _sift_on_host(bounds, floor, self.k)
        expected = min(max(4 * floor.size * (self.k or 128), least), bounds.upper.size)
        capacity = 1 << max(expected - 1, 1).bit_length()
        return Sifted(*compiled(sift, k=self.k, capacity=capacity)(*bounds, floor))

    def found(self, block: Block, bounds: Bounds, sifted: Sifted) -> Candidates:
        """The block's candidates, from what `sift` gave."""
        while (sifted := fetched(sifted)).count > len(sifted.flat):
            sifted = self.sift(block, bounds, 2 * int(sifted.count))
        flat, upper, lower = (field[: int(sifted.count)] for field in sifted[1:])
        problem, column = np.divmod(flat, bounds.upper.shape[2])
        first = block.replicates.start * self.responses
        return Candidates(problem + first, column + block.columns.start, upper, lower)

    def add(self, found: Candidates) -> None:
        """Take in candidates, from any thread, and raise the floors that they raise."""
        if not len(found.problem):
            return
        first = found.problem.min()
        end = found.problem.max() + 1
        cells, shape = spread(found.problem - first, end - first)
        with self.lock:
            self.offered[first:end] += np.bincount(cells[0])
            if self.k:
                lower = np.zeros((shape[0], shape[1] + self.k))
                lower[cells] = found.lower
                lower[:, shape[1] :] = self.best[first:end]
                lower.partition(shape[1], axis=1)
                self.best[first:end] = lower[:, shape[1] :]
                self.floor[first:end] = np.maximum(self.floor[first:end], lower[:, shape[1]])
                found = found.where(found.upper >= self.floor[found.problem])
            self.parts.append(found)
            self.size += len(found.problem)
            if self.size > self.capacity:
                kept = self.candidates()
                self.parts = [self.shrink(kept) if 2 * len(kept.problem) > self.capacity else kept]
                self.size = len(self.parts[0].problem)
                self.capacity = max(self.capacity, 2 * self.size)

    def candidates(self) -> Candidates:
        """Those that still reach their floors."""
        found = Candidates.joined(self.parts)
        return found.where(found.upper >= self.floor[found.problem])


def _sift_on_host(bounds: Bounds, floor: np.ndarray, k: int | None) -> Sifted:
    """What `sift` does, in NumPy, which needs no fixed capacity."""
    upper, slack = bounds
    if k and k <= upper.shape[2] and not floor.all():
        lower = np.fmax(upper - 2 * slack, 0)
        if k > 1:
            lower.partition(-k, axis=2)
        floor = np.maximum(floor, lower.max(axis=2) if k == 1 else lower[..., -k])
    flat = np.flatnonzero(upper >= floor[..., None])
    row, column = np.divmod(flat, upper.shape[2])
    found_slack = slack.reshape(-1, upper.shape[2])[row * slack.shape[1] // upper.shape[1], column]
    found = upper.ravel()[flat]
    return Sifted(len(flat), flat, found, found - 2 * found_slack)


def for_sifting(bounds: Bounds, resources: Resources) -> Bounds:
    """NumPy reads a CPU's table in place, and a small one sooner than a GPU could sift it."""
    return (
        fetched(bounds)
        if resources.placement.shares_memory or bounds.upper.size <= MOST_COPIED
        else bounds
    )
