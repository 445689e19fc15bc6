"""Cuts a dense matrix into tiles of one shape, and chooses the contraction that suits them."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from screening._runtime.compiling import padded
from screening._runtime.memory import block_starts
from screening._runtime.resources import Resources
from screening._runtime.shards import Block, Span
from screening._runtime.threads import cores
from screening._sources.source import Scan
from screening_kernels.scan.moments import MOST_THIN
from screening_kernels.scan.walks import FOLD_SEGMENTS, GPU_COLUMNS, Walk, strip_columns

# Float32 sums run over at most this many rows; tiles merge in float64.
MOST_ROWS = 4096
# A matrix of up to this many values is copied into one of a few padded shapes, to share compiled code.
SMALL = 2**22

# Values in a tile: enough to hide the cost of a call, and few enough to stay in cache if read twice.
CELLS_READ_ONCE = 2**25
CELLS_IN_CACHE = 2**21
CELLS_SHARED = 2**19  # fewer are not worth waking a second core
CELLS_TO_GPU = 2**24
CELLS_ON_GPU = 2**34
# With more, or twice that in a rough product, the allocator maps fresh pages for every tile.
BYTES_MULTIPLIED = 2**23
MOST_CPU_COLUMNS = 2**18
LEAST_COLUMNS = 16
LEAST_STREAMED_COLUMNS = 2048


class Layout(NamedTuple):
    """What tiling needs to know of a dense source."""

    shape: tuple[int, int, int]
    by_column: bool
    in_place: bool  # whether the device can read it where it lies
    whole_rows: bool = False
    chunks: tuple[int, int] | None = None


class Tiling(NamedTuple):
    replicates: list[Span]
    rows: list[Span]
    columns: list[Span]
    walk: Walk
    staged: bool  # whether tiles are copied to the device
    kept: bool  # whether those copies are few enough to keep for the next pass


def plan(layout: Layout, shard: Block, scan: Scan, resources: Resources) -> Tiling:
    """The tiles of one shard, counted from its start."""
    small = math.prod(layout.shape) <= SMALL and (
        resources.placement.shares_memory or not layout.in_place
    )
    layout = layout._replace(shape=(shard.replicates.size, layout.shape[1], shard.columns.size))
    replicates, rows, columns = layout.shape
    staged = small or not layout.in_place
    row_spans = _spans(rows, rows if layout.whole_rows else MOST_ROWS, small)
    height, itemsize = row_spans[0].size, scan.vectors.responses.itemsize
    walk = _walk(layout, height, resources.placement.shares_memory)

    vectors = sum(part.shape[1] for part in scan.vectors)
    copies = staged + (
        2 if vectors > MOST_THIN else vectors / FOLD_SEGMENTS * (walk in ("fold", "abreast"))
    )
    in_flight = resources.placement.tiles_in_flight(staged)
    affordable = resources.memory.tile_size(
        itemsize * (copies * height + 4 * vectors + 4), in_flight
    )
    most = max(
        min(
            _best_columns(walk, height, vectors, staged, itemsize // (1 + scan.bfloat16)),
            affordable,
        ),
        LEAST_COLUMNS,
    )

    if layout.chunks and not small:
        budget = resources.memory.tile_size(itemsize, in_flight)
        row_spans, column_spans = _on_chunks(
            layout, row_spans, most, budget, copies + 1, 6 * vectors + 4
        )
        walk = _walk(layout, row_spans[0].size, resources.placement.shares_memory)
    elif resources.placement.shares_memory:
        shared = replicates * len(row_spans) == 1 and (not small or rows * columns > CELLS_SHARED)
        share = cores() if shared else 1
        column_spans = _spans(columns, most, small, share, partial(_in_strips, itemsize=itemsize))
    else:
        column_spans = _spans(columns, most, small, 1, _in_thread_blocks)
    whole_rows = len(column_spans) == 1 and walk != "stream"
    replicate_spans = _spans(replicates, most // column_spans[0].size if whole_rows else 1, small)
    kept = small and resources.memory.fits(32 * math.prod(layout.shape))
    return Tiling(replicate_spans, row_spans, column_spans, walk, staged, kept)


def overhanging(length: int, size: int) -> list[Span]:
    return [
        Span(first, size, first, min(first + size, length)) for first in block_starts(length, size)
    ]


def _on_chunks(
    layout: Layout, row_spans: list[Span], most: int, budget: int, copies: float, per_column: int
) -> tuple[list[Span], list[Span]]:
    """Tiles of whole chunks, so that each is read once. Wide chunks make tiles short."""
    assert layout.chunks
    (_, rows, columns), (tall, wide), height = layout.shape, layout.chunks, row_spans[0].size
    width = min(max(most // wide, 1) * wide, columns)
    if width > most:
        least = min(max(tall, 8), height)
        width = min(width, max(int(budget / (copies * least + per_column)), LEAST_COLUMNS))
        height = max(min(height * most // width, height), least)
    if tall <= height < rows:
        row_spans = overhanging(rows, height - height % tall)
    return row_spans, overhanging(columns, width)


def _best_columns(walk: Walk, height: int, vectors: int, staged: bool, itemsize: int) -> int:
    if walk == "abreast":
        return (CELLS_TO_GPU if staged else CELLS_ON_GPU) // max(
            height, 64 * vectors * (not staged)
        )
    if vectors > MOST_THIN:
        cells = BYTES_MULTIPLIED // itemsize
    elif staged or (walk == "fold" and height > FOLD_SEGMENTS):
        cells = CELLS_IN_CACHE
    else:
        cells = CELLS_READ_ONCE
    return min(cells // max(height, vectors), MOST_CPU_COLUMNS)


def _walk(layout: Layout, height: int, shares_memory: bool) -> Walk:
    if not shares_memory:
        return "abreast"
    if height <= FOLD_SEGMENTS:
        return "fold"
    if layout.by_column:
        return "sweep"
    return "stream" if layout.shape[2] >= LEAST_STREAMED_COLUMNS else "fold"


def _spans(
    length: int, most: int, pad: bool, share: int = 1, rounded: Callable[[int, int], int] = min
) -> list[Span]:
    """Equal spans, in a multiple of `share`. The last overhangs the end if `pad`, or else steps back."""
    count = -(-length // max(most, 1))
    size = -(-length // (count + -count % share))
    size = padded(size) if pad else rounded(size, length)
    return [
        Span(first if pad else min(first, length - size), size, first, min(first + size, length))
        for first in block_starts(length, size)
    ]


def _in_strips(size: int, length: int, itemsize: int) -> int:
    """A whole number of equal strips, each of whole vectors."""
    if size <= 1024:
        return size
    strips = -(-size // strip_columns(itemsize))
    size = min(size + -size % (16 * strips), length)
    return size - size % strips


def _in_thread_blocks(size: int, length: int) -> int:
    if size < 64 * GPU_COLUMNS:
        return size
    size = size if size + -size % GPU_COLUMNS <= length else -(-length // 2)
    return size + -size % GPU_COLUMNS
