"""Passes that read X in tiles of whole rows or whole columns, and each chunk of a store once."""

import shutil
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import jax
import numpy as np

from screening._core.errors import InputError
from screening._runtime.buffers import stored
from screening._runtime.compiling import fetched, padded
from screening._runtime.memory import block_starts, slices
from screening._runtime.resources import Resources
from screening._runtime.shards import Block, Span
from screening._runtime.threads import (
    in_parallel,
    one_blas_thread,
    serially,
    workers,
)
from screening._sources.tiles import Refusal, Tile
from screening._sources.tiling import CELLS_IN_CACHE, Axis, Cut, Tiling, equal_size, tiled
from screening_kernels.linalg.products import AnyArray

if TYPE_CHECKING:
    from screening._sources.source import Source

Sums = TypeVar("Sums", bound=Iterable[AnyArray])

# A shorter product runs well below a processor's speed.
LEAST_PRODUCT_LENGTH = 1024
# A float64 tile, its standardised copy, and what is made of them.
BYTES_PER_VALUE = 32
SHARE_OF_FREE_DISK = 0.5
EVERYTHING = slice(None)


class TileRequest(NamedTuple):
    """Which tiles a pass wants of a source."""

    replicates: range
    cut: Cut
    label: str  # of its progress
    resources: Resources
    height: int | None = None  # to which whole columns are padded
    # If the work uses only a tile's methods, and not its values, it may be given sparse tiles. It
    # then says how many numbers it makes for each line.
    outputs: int | None = None

    def tiling(self, source: "Source") -> Tiling:
        tiling = tiled(source, self.replicates, self.cut, self.resources)
        block_starts(tiling.lines.length, tiling.lines.size)  # refuses work that would never end
        return tiling

    def tile(self, kind: type[Tile], source: "Source", block: Block, values: AnyArray) -> Tile:
        """The tile that holds the `values` that a block owns."""
        replicates, lines = block
        shape = [replicates.size, self.height or source.shape[1], source.shape[2]]
        shape[self.cut.axis] = lines.size
        first = self.replicates.start
        within = replicates.moved(-first).owned
        return kind(
            first, within, self.cut.axis, lines.owned, (shape[0], shape[1], shape[2]), values
        )


def map_dense_tiles(source: "Source", request: TileRequest, work: Callable[[Tile], object]) -> None:
    """Call `work` on every tile, from several threads."""
    cut = request.cut
    memory = request.resources.memory
    chunk = min(source.chunks[cut.axis - 1], source.shape[cut.axis]) if source.chunks else 1
    if chunk > 1 and cut.most_lines(memory) < source.shape[cut.axis]:
        longest = cut._replace(best_lines=2 * cut.best_lines).most_lines(memory)
        if chunk > longest:
            return _map_through_strips(source, request, chunk, work)
        whole_chunks = cut._replace(size=lambda _, most: max(most // chunk, 1) * chunk)
        request = request._replace(cut=whole_chunks)

    tiling = request.tiling(source)
    readers = {device: source._reader_for(device) for device in tiling.shards}

    def read(block: Block) -> None:
        box = [block.replicates.owned, slice(0, source.shape[1]), slice(0, source.shape[2])]
        box[cut.axis] = block.columns.owned
        work(request.tile(Tile, source, block, readers[tiling.device_of(block)](*box)))

    return tiling.map(read, request.label, request.resources)


def _map_through_strips(
    source: "Source", request: TileRequest, chunk: int, work: Callable[[Tile], object]
) -> None:
    """For chunks longer than a tile can be, as when whole columns are wanted of a store of rows.

    Each tile would read those chunks again. So a strip of whole chunks is copied first, and the
    tiles are cut from the copy.
    """
    axis = request.cut.axis
    resources = request.resources
    size = request.tiling(source).lines.size
    line_bytes = source.shape[axis.other] * source.dtype.itemsize
    lines = max(resources.memory.panel_size(line_bytes) // chunk, 1) * chunk
    strip_cut = Cut(axis, line_bytes, lines, least_lines=lines, replicates=lambda *_: 1)
    strips = tiled(source, request.replicates, strip_cut, resources)
    parallel = workers() > 1
    inner = replace(resources, repeats=resources.repeats * strips.number)

    def read_strip(strip: Block) -> None:
        replicate, lines = strip
        with serially(not parallel), copied(source, axis, strip, resources) as copy:

            def read(part: slice) -> AnyArray:
                if copy is not None:
                    return copy[_box(EVERYTHING, axis, part)]
                wanted = slice(lines.first + part.start, lines.first + part.stop)
                return source._read_box(*_box(replicate.owned, axis, wanted))

            def visit(part: slice) -> None:
                first = lines.first + part.start
                span = Span(first, size, first, lines.first + part.stop)
                work(request.tile(Tile, source, Block(replicate, span), read(part)))

            inner.map(visit, slices(lines.length, size), request.label)

    with serially():  # one strip at a time, with all the threads on it
        strips.map(read_strip, request.label, replace(resources, progress=False))


@contextmanager
def copied(
    source: "Source", axis: Axis, strip: Block, resources: Resources
) -> Iterator[np.ndarray | None]:
    """Some lines of one replicate of a store, from one read of each of their chunks.

    The copy is in memory, or else in a temporary file. It is None if there is no room for either.
    """
    assert source.chunks
    replicate, lines = strip
    shape = [1, *source.shape[1:]]
    shape[axis] = lines.length
    size = shape[1] * shape[2] * source.dtype.itemsize
    layout = (1, shape[2], shape[1]) if source.by_column else tuple(shape)
    chunk = source.chunks[axis.other - 1]
    cells = min(CELLS_IN_CACHE, resources.memory.tile_size(4 * source.dtype.itemsize))
    parts = slices(shape[axis.other], max(cells // (chunk * lines.length), 1) * chunk)

    def filled(empty: np.ndarray) -> np.ndarray:
        copy = stored(empty, source.by_column)

        def fill(part: slice) -> None:
            box = list(_box(replicate.owned, axis, lines.owned))
            box[axis.other] = part
            copy[_box(EVERYTHING, axis.other, part)] = source._read_box(*box)

        in_parallel(fill, parts)
        return copy

    if size <= resources.memory.panel_size(1):
        yield filled(np.empty(layout, source.dtype))
    elif size <= SHARE_OF_FREE_DISK * _free_disk():
        with tempfile.TemporaryFile() as file:
            yield filled(np.asarray(np.memmap(file, source.dtype, "w+", shape=layout)))
    else:
        yield None


def _free_disk() -> int:
    try:
        return shutil.disk_usage(tempfile.gettempdir()).free
    except OSError:  # no folder can be written to
        return 0


def _box(replicates: slice, axis: Axis, part: slice) -> tuple[slice, slice, slice]:
    return (replicates, part, EVERYTHING) if axis == Axis.ROWS else (replicates, EVERYTHING, part)


@dataclass(frozen=True)
class Float64Pass:
    """The setting of passes that multiply some replicates of X in float64, under row weights."""

    first_replicate: int
    weights: np.ndarray  # (R, n), perhaps followed by zeros, to which whole columns are then padded
    resources: Resources
    refuse: Refusal

    def run(
        self,
        source: "Source",
        axis: Axis,
        work: Callable[[Tile], Iterable[AnyArray]],
        label: str,
        *tables: np.ndarray,
        outputs: int | None = None,
    ) -> None:
        """Cut `axis`, and keep the other whole. `outputs` is as in `TileRequest`.

        `work` writes to `tables` of zeros, and returns arrays in which a NaN of X would show.
        """
        placement = self.resources.placement
        breadth = source.shape[axis.other]
        cut = Cut(
            axis,
            line_bytes=BYTES_PER_VALUE * breadth,
            best_lines=max(placement.tile_cells // breadth, LEAST_PRODUCT_LENGTH),
            size=lambda length, most: padded(equal_size(length, most), 8),
        )
        replicates = range(self.first_replicate, self.first_replicate + len(self.weights))
        height = self.weights.shape[1]
        request = TileRequest(replicates, cut, label, self.resources, height, outputs)
        # A NaN or an infinity shows in the results, unless its row has no weight.
        all_weighted = self.weights[:, : source.shape[1]].all()

        def checked(tile: Tile) -> None:
            if not all_weighted:
                tile.check_finite(self.refuse)
            with np.errstate(all="ignore"):
                found = work(tile)
            if not all(np.isfinite(array).all() for array in found):
                tile.check_finite(self.refuse)
                raise InputError(
                    "X's values are too large to square; rescale it, or standardise it"
                )

        if axis == Axis.COLUMNS:
            placement.add_up(lambda: source._map_tiles(request, checked), *tables)
        else:
            with placement.reading_whole_rows():
                source._map_tiles(request, checked)

    def total(
        self,
        source: "Source",
        axis: Axis,
        terms: Callable[[Tile], Sums],
        label: str,
        *tables: np.ndarray,
        outputs: int | None = None,
    ) -> Sums:
        """`run`, adding up for each replicate the arrays that `terms` gives for each tile."""
        totals: list[Sums] = []
        lock = threading.Lock()

        def zeros(term: np.ndarray) -> np.ndarray:
            return np.zeros((len(self.weights), *term.shape[1:]))

        def add(tile: Tile) -> Sums:
            found = fetched(terms(tile))
            r = tile.replicates
            with lock:
                if not totals:
                    totals.append(jax.tree.map(zeros, found))
                for total, term in zip(totals[0], found, strict=True):
                    total[r] += term[: r.stop - r.start]
            return found

        with one_blas_thread():
            self.run(source, axis, add, label, *tables, outputs=outputs)
        if axis == Axis.COLUMNS:
            return jax.tree.map(self.resources.placement.total, totals[0])
        return totals[0]
