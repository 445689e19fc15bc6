"""Parts of X: spans of one axis, blocks of replicates and columns, and the shards that devices hold."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from screening_kernels.linalg.products import AnyArray
from screening_kernels.scan.moments import Place

# `jax.Device` is a class of JAX's C++ library, which a type checker cannot see.
Device = Any


class Span(NamedTuple):
    """A tile's extent on one axis. It covers `size` from `start`, and owns [first, end).

    Tiles of one shape share compiled code, so the last may overlap its neighbour or overhang the
    end. Each place is still owned by exactly one tile, which alone reports a result for it.
    """

    start: int
    size: int
    first: int
    end: int

    @classmethod
    def of(cls, first: int, end: int) -> "Span":
        """The span that owns all that it covers."""
        return cls(first, end - first, first, end)

    @property
    def owned(self) -> slice:
        return slice(self.first, self.end)

    @property
    def local(self) -> slice:
        """The owned part, counted from the tile's start."""
        return slice(self.first - self.start, self.end - self.start)

    @property
    def length(self) -> int:
        """Of the owned part."""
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
    """Some replicates and some columns of X. A scan counts the replicates from its first."""

    replicates: Span
    columns: Span

    @property
    def place(self) -> Place:
        """The block as a kernel sees it."""
        r = self.replicates.local
        j = self.columns.local
        return Place(np.array([self.columns.start, r.start, r.stop, j.start, j.stop]))

    @property
    def is_empty(self) -> bool:
        """Whether it owns nothing."""
        return not (self.replicates.length and self.columns.length)

    def owns(self, replicates: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return self.replicates.owns(replicates) & self.columns.owns(columns)

    def write(self, table: np.ndarray, values: AnyArray) -> np.ndarray:
        """Put what this block owns of `values` (replicates, ..., columns) in `table`, and return it."""
        owned = table[self.replicates.owned, :, self.columns.owned]
        owned[...] = np.asarray(values)[self.replicates.local, :, self.columns.local]
        return owned


Shards = dict[Device, Block]


class Located(Protocol):
    """What the runtime needs to know of X in order to place the work on it."""

    shape: tuple[int, int, int]
    _shards: Shards | None  # what each device holds, if X is in their memory
    _local_columns: range | None  # this process's columns, if only other processes have the rest

    def _sample(self) -> list[AnyArray]: ...


def even_spans(whole: range, count: int) -> list[Span]:
    """Of one size, so that they share compiled code. The last ones step back, and may own nothing."""
    size = -(-len(whole) // count)
    firsts = (min(whole.start + i * size, whole.stop) for i in range(count))
    return [Span(min(f, whole.stop - size), size, f, min(f + size, whole.stop)) for f in firsts]


def even_shards(devices: tuple[Device, ...], replicates: range, columns: range) -> Shards:
    """Each device gets some of the replicates if there are enough, and otherwise some of the columns."""
    count = len(devices)
    if len(replicates) >= count:
        blocks = [Block(r, even_spans(columns, 1)[0]) for r in even_spans(replicates, count)]
    else:
        blocks = [Block(even_spans(replicates, 1)[0], j) for j in even_spans(columns, count)]
    return dict(zip(devices, blocks, strict=True))


def narrowed_shards(shards: Shards, replicates: range) -> Shards:
    """What the shards hold of these replicates, in spans of one size."""
    size = max(shard.replicates.within(replicates).length for shard in shards.values())

    def narrowed(held: Span) -> Span:
        wanted = held.within(replicates)
        start = min(max(wanted.first, held.start), held.start + held.size - size)
        return wanted._replace(start=start, size=size)

    return {device: Block(narrowed(r), j) for device, (r, j) in shards.items()}
