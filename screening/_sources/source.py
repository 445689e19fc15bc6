"""What every kind of X offers to the methods above it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from screening._runtime.resources import Device, Resources
from screening_kernels.linalg.products import AnyArray
from screening_kernels.scan.moments import Moments, Place, Probe

Gatherer = Callable[[np.ndarray, np.ndarray], AnyArray]

# Hosts compare an array of up to this many values whole, and a larger one at this many places an axis.
MOST_COMPARED = 2**22
SAMPLED_PLACES = 128


class Span(NamedTuple):
    """A tile's extent on one axis. It covers `size` from `start`, and answers for [first, end)."""

    start: int
    size: int
    first: int
    end: int

    @property
    def owned(self) -> slice:
        return slice(self.first, self.end)

    @property
    def local(self) -> slice:
        """The owned part, counted from the tile's start."""
        return slice(self.first - self.start, self.end - self.start)

    @property
    def length(self) -> int:
        return self.end - self.first

    def owns(self, numbers: np.ndarray) -> np.ndarray:
        return (self.first <= numbers) & (numbers < self.end)

    def moved(self, by: int) -> "Span":
        return Span(self.start + by, self.size, self.first + by, self.end + by)

    def within(self, bounds: range) -> "Span":
        """Owning no more than these. If that is nothing, `first` and `end` are still within the span."""
        first = min(max(self.first, bounds.start), self.end)
        return Span(self.start, self.size, first, max(min(self.end, bounds.stop), first))

    def inside(self, outer: "Span") -> "Span":
        """A span that is counted from the start of another, in that one's numbers."""
        return self.moved(outer.start).within(range(outer.first, outer.end))


class Block(NamedTuple):
    """The replicates, counted from the scan's first, and the columns of one delivery of a scan."""

    replicates: Span
    columns: Span

    @property
    def place(self) -> Place:
        r, j = self.replicates.local, self.columns.local
        return Place(np.array([self.columns.start, r.start, r.stop, j.start, j.stop]))

    def owns(self, replicates: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return self.replicates.owns(replicates) & self.columns.owns(columns)

    def write(self, table: np.ndarray, values: AnyArray) -> np.ndarray:
        """Put what this block owns of `values` (replicates, ..., columns) in `table`, and return it."""
        owned = table[self.replicates.owned, :, self.columns.owned]
        owned[...] = np.asarray(values)[self.replicates.local, :, self.columns.local]
        return owned


@dataclass(frozen=True)
class Scan:
    """One pass over X: contract it with `probe`, and `finish` each block's moments on the device.

    `finish` is a pytree. Its arrays, like the probe's, lead with the scanned replicates or with 1.
    """

    probe: Probe
    finish: Callable[[Moments, Place], Any]
    replicates: range
    rough: bool = False  # whether the responses' product may be rounded to bfloat16
    plain: bool = False  # whether the basis and the weights are those of `plain_probe`


def plain_probe(responses: np.ndarray) -> Probe:
    """A probe for `responses` and for each column's unweighted mean and mean square."""
    rows = responses.shape[2]
    uniform = np.full((1, 1, rows), 1 / rows, responses.dtype)
    return Probe(responses, uniform, uniform)


class Source(ABC):
    shape: tuple[int, int, int]  # replicates, rows and columns; a plain matrix is one replicate
    dtype: np.dtype  # of the stored values
    by_column: bool  # whether a column's values lie together
    shards: dict[Device, Block] | None = None  # what each device holds, if X is not on the host
    owned: range | None = None  # this host's columns, if the others are only on other hosts
    empty: np.ndarray | None = None  # (m,): columns known to be all zeros, which need no gathering

    @abstractmethod
    def scan(self, scan: Scan, consume: Callable[[Block, Any], None], resources: Resources) -> None:
        """Hand each block's finished moments to `consume`, in any order and from several threads.

        On several hosts, it covers this one's columns.
        """

    @abstractmethod
    def gather(self, replicates: np.ndarray, columns: np.ndarray) -> AnyArray:
        """The k named columns as (k, n), on the device if X lives there."""

    @abstractmethod
    def read(self, replicates: slice, rows: slice, columns: slice) -> AnyArray:
        """A box of X as a dense array, for a Gram matrix or a staged tile."""

    @abstractmethod
    def filled(self, weights: np.ndarray, resources: Resources) -> "Source":
        """With each gap taking its column's mean under `weights`, (replicates or 1, n)."""

    def stack(self, replicates: np.ndarray) -> AnyArray:
        """Whole replicates, in any order."""
        runs = np.split(replicates, np.flatnonzero(np.diff(replicates) != 1) + 1)
        parts = [self.read(slice(r[0], r[-1] + 1), slice(None), slice(None)) for r in runs]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def holding(self, columns: np.ndarray) -> Gatherer:
        """`gather`, for many calls among these columns. A source that needs a pass for them makes it once."""
        return self.gather

    def sample(self) -> list[AnyArray]:
        """Values by which hosts tell whether they hold the same X. Of a store, a corner is cheap to read."""
        rows, columns = (slice(0, min(size, SAMPLED_PLACES)) for size in self.shape[1:])
        return [self.read(slice(0, 1), rows, columns)]


def evenly_sampled(array: np.ndarray) -> np.ndarray:
    """A small array whole, or else an even grid of its values that includes its corners."""
    if array.size <= MOST_COMPARED:
        return array
    places = (
        np.linspace(0, size - 1, min(size, SAMPLED_PLACES), dtype=int) for size in array.shape
    )
    return array[np.ix_(*places)]


def resolution_of(dtype: np.dtype) -> float:
    """How far, relatively, storing a value in `dtype` may have moved it. At most float32's."""
    return float(
        np.finfo(np.float32 if dtype.kind == "f" and dtype.itemsize <= 4 else np.float64).eps
    )
