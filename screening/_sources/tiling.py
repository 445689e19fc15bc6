"""The tiler: cuts each device's shard of X into tiles of one shape, for every kind of pass."""

from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from screening._runtime.compiling import padded
from screening._runtime.memory import MemoryPlan
from screening._runtime.resources import Resources
from screening._runtime.shards import Block, Device, Located, Shards, Span, even_spans

# Float32 sums run over at most this many rows; tiles merge in float64.
MOST_ROWS = 4096
# A matrix of up to this many values is copied into one of a few padded shapes, to share compiled code.
SMALL = 2**22
# A tile of this many values stays in cache if it is read twice.
CELLS_IN_CACHE = 2**21

# From the length of an axis and the most that a tile should take of it, the tiles' size.
Sizing = Callable[[int, int], int]


class Axis(IntEnum):
    """An axis of (replicates, rows, columns). A *line* is one row or one column, whichever is cut."""

    ROWS = 1
    COLUMNS = 2

    @property
    def other(self) -> "Axis":
        return Axis(3 - self)


def equal_size(length: int, most: int, multiple: int = 1) -> int:
    """For the fewest equal tiles, in a number that is a `multiple`.

    >>> equal_size(100, 40), equal_size(100, 40, multiple=2)
    (34, 25)
    """
    count = -(-length // max(most, 1))
    return -(-length // (count + -count % multiple))


def shared_size(length: int, most: int, per_doubling: int = 4) -> int:
    """A size that matrices of many lengths have in common, and so share compiled code.

    >>> shared_size(1000, 300), shared_size(9999, 300), shared_size(90, 300)
    (256, 256, 96)
    """
    return min(1 << most.bit_length() - 1, padded(length, per_doubling))


class Cut(NamedTuple):
    """What a pass asks of the tiler. A tile takes several replicates only if it takes them whole."""

    axis: Axis
    line_bytes: float  # of working memory, for each line of a tile
    best_lines: int  # with which a tile runs fastest, over all its replicates
    size: Sizing = min
    replicates: Sizing = min
    least_lines: int = 1  # however little memory there is
    steps_back: bool = False  # whether the last tile overlaps its neighbour, or else overhangs X
    in_flight: int | None = None  # tiles, if not one for each core

    def most_lines(self, memory: MemoryPlan) -> int:
        affordable = memory.tile_size(self.line_bytes, self.in_flight)
        return max(min(self.best_lines, affordable), self.least_lines)


class Spans(NamedTuple):
    """Spans of one `size` that cover an axis. They are made on request, since there may be billions."""

    length: int
    size: int
    steps_back: bool

    @property
    def number(self) -> int:
        return -(-self.length // self.size)

    def at(self, index: int) -> Span:
        first = index * self.size
        start = min(first, self.length - self.size) if self.steps_back else first
        return Span(start, self.size, first, min(first + self.size, self.length))


class Tiling(NamedTuple):
    """Every shard is cut alike. If rows are cut, a block has them in the place of its columns."""

    shards: Shards
    replicates: Spans
    lines: Spans

    @property
    def number(self) -> int:
        """Of the tiles in each shard."""
        return self.replicates.number * self.lines.number

    def blocks(self, index: int) -> list[Block]:
        """The same tile of every shard. At the end of X, some may own nothing."""
        r, j = divmod(index, self.lines.number)
        tile = self.replicates.at(r), self.lines.at(j)
        return [Block(*map(Span.inside, tile, shard)) for shard in self.shards.values()]

    def device_of(self, block: Block) -> Device:
        """That of a tile that owns anything."""
        corner = np.array(block.replicates.first), np.array(block.columns.first)
        return next(device for device, shard in self.shards.items() if shard.owns(*corner))

    def map(self, work: Callable[[Block], object], label: str, resources: Resources) -> None:
        """Call `work` on each tile that owns anything, from several threads and on its device."""
        resources.map_on_shards(work, self.shards, self.blocks, self.number, label)


def tiled(X: Located, replicates: range, cut: Cut, resources: Resources) -> Tiling:
    """Cut these replicates of X: their rows, or those of their columns that a pass covers here."""
    shards = resources.placement.shards_of(X, replicates)
    if cut.axis == Axis.ROWS:
        shards = _by_rows(shards, X.shape[1])
    count, length = (span.size for span in next(iter(shards.values())))
    most = cut.most_lines(resources.memory)
    lines = Spans(length, cut.size(length, most), cut.steps_back)
    together = max(most // lines.size, 1) if lines.number == 1 else 1
    return Tiling(shards, Spans(count, cut.replicates(count, together), cut.steps_back), lines)


def _by_rows(shards: Shards, rows: int) -> Shards:
    """With rows in place of the columns. Devices that share their replicates divide the rows."""
    if len({shard.replicates for shard in shards.values()}) == 1:
        spans = even_spans(range(rows), len(shards))
    else:
        spans = [Span.of(0, rows)] * len(shards)
    pairs = zip(shards.items(), spans, strict=True)
    return {device: Block(shard.replicates, span) for (device, shard), span in pairs}
