"""Cuts a dense matrix into tiles of one shape, and chooses the contraction that suits them."""

import math
from typing import NamedTuple

from screening.resources import Resources, cores
from screening.sources.source import Scan, Span
from screening_kernels.moments import MOST_THIN
from screening_kernels.walks import FOLD_SEGMENTS, Walk, strip_columns

# Float32 sums run over at most this many rows; tiles merge in float64.
MOST_ROWS = 4096
# A matrix of up to this many values is copied into one of a few padded shapes, to share compiled code.
SMALL = 2**22

# Values in a tile: enough to hide the cost of a call, and few enough to stay in cache if read twice.
CELLS_READ_ONCE = 2**25
CELLS_IN_CACHE = 2**21
CELLS_MULTIPLIED = 2**22
CELLS_TO_GPU = 2**24
CELLS_ON_GPU = 2**32
MOST_CPU_COLUMNS = 2**18
LEAST_COLUMNS = 16
LEAST_STREAMED_COLUMNS = 2048


class Layout(NamedTuple):
    """What tiling needs to know of a dense source."""

    shape: tuple[int, int, int]
    by_column: bool
    in_place: bool  # whether the device can read it where it lies


class Tiling(NamedTuple):
    replicates: list[Span]
    rows: list[Span]
    columns: list[Span]
    walk: Walk
    staged: bool  # whether tiles are copied to the device


def padded(size: int, per_doubling: int = 4) -> int:
    """The next of a few sizes per doubling."""
    step = 1 << max((size - 1).bit_length() - per_doubling.bit_length(), 0)
    return -(-size // step) * step


def plan(layout: Layout, scan: Scan, resources: Resources) -> Tiling:
    replicates, rows, columns = len(scan.replicates), *layout.shape[1:]
    small = math.prod(layout.shape) <= SMALL and (resources.on_cpu or not layout.in_place)
    staged = small or not layout.in_place
    row_spans = _spans(rows, MOST_ROWS, staged)
    height = row_spans[0].size
    strip = strip_columns(scan.probe.responses.itemsize)
    vectors = sum(part.shape[1] for part in scan.probe)
    walk = _walk(layout, height, resources.on_cpu)

    # A GPU needs only one block in flight beside the one whose results the host is reading.
    workers = cores() if resources.on_cpu or staged else 2
    copies = staged + (
        2 if vectors > MOST_THIN else vectors / FOLD_SEGMENTS if walk == "fold" else 0
    )
    column_bytes = scan.probe.responses.itemsize * (copies * height + 4 * vectors + 4)
    affordable = int(resources.memory / workers / column_bytes)
    if resources.on_cpu:
        read_once = (
            (walk != "fold" or height <= FOLD_SEGMENTS) and vectors <= MOST_THIN and not staged
        )
        cells = (
            CELLS_READ_ONCE
            if read_once
            else CELLS_MULTIPLIED
            if vectors > MOST_THIN
            else CELLS_IN_CACHE
        )
        wanted = cells // max(height, vectors)
        wanted = max(wanted, strip) if walk == "stream" and read_once else wanted
    else:
        wanted = (CELLS_TO_GPU if staged else CELLS_ON_GPU) // max(height, 8 * vectors)
    most = max(min(wanted, affordable), LEAST_COLUMNS)

    most = min(most, MOST_CPU_COLUMNS) if resources.on_cpu else most
    share = cores() if resources.on_cpu and not small and replicates * len(row_spans) == 1 else 1
    column_spans = _spans(columns, most, staged, share, strip)
    whole_rows = len(column_spans) == 1 and walk != "stream"
    replicate_spans = _spans(replicates, most // column_spans[0].size if whole_rows else 1, staged)
    return Tiling(replicate_spans, row_spans, column_spans, walk, staged)


def _walk(layout: Layout, height: int, on_cpu: bool) -> Walk:
    if height <= FOLD_SEGMENTS:
        return "fold"
    if layout.by_column:
        return "sweep" if on_cpu else "fold"
    return "stream" if on_cpu and layout.shape[2] >= LEAST_STREAMED_COLUMNS else "fold"


def _spans(length: int, most: int, staged: bool, share: int = 1, strip: int = 0) -> list[Span]:
    """Equal spans over an axis. A copy overhangs its end; in place, the last one steps back."""
    count = -(-length // max(most, 1))
    count += -count % share
    size = -(-length // count)
    if staged:
        size = padded(size)
    elif strip and size > 1024:  # a whole number of equal strips, each of whole vectors
        strips = -(-size // strip)
        size = min(size + -size % (16 * strips), length)
        size -= size % strips
    return [
        Span(first if staged else min(first, length - size), size, first, min(first + size, length))
        for first in range(0, length, size)
    ]
