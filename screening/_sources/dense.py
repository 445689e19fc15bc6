"""The pass over any dense matrix: the one driver that turns tiles into finished moments."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
import numpy as np

from screening._runtime.buffers import staged_window
from screening._runtime.compiling import Program, compiled
from screening._runtime.memory import slices
from screening._runtime.resources import Resources
from screening._runtime.shards import Block, Device, Span
from screening._runtime.threads import cores, in_parallel, kernel_settings
from screening._sources.source import Scan, Source
from screening._sources.tiling import Layout, plan
from screening_kernels.scan.moments import Moments, Place, RowVectors, tile_moments
from screening_kernels.scan.walks import Walk, typical_row
from screening_kernels.scan.windows import GridWindow, Window

THREE_ROWS = Span(0, 3, 0, 3)
_staged: "WeakKeyDictionary[DenseSource, tuple[tuple, dict]]" = WeakKeyDictionary()


class DenseSource(Source):
    """A dense X. A subclass says how to `read` and `gather`, and may offer a window in place."""

    chunks: tuple[int, int] | None = None  # the rows and columns that a store reads as one
    whole_rows = False  # whether a tile must hold all the rows of its columns
    # Set by `prepare`: three rows that hold each column's shift and its plain moments about it.
    statistics: "DenseSource | None" = None

    def is_readable_by(self, device: Device) -> bool:
        """Without a copy."""
        return False

    def windows(self, device: Device) -> Callable[[Span, Span, Span], Window]:
        """A maker of windows on X where it lies, for a device that can read it there."""
        raise NotImplementedError

    def filled(self, weights: np.ndarray, resources: Resources) -> Source:
        from screening._sources.filled import fill_gaps

        return fill_gaps(self, weights, resources)

    def scan(self, scan: Scan, consume: Callable[[Block, Any], None], resources: Resources) -> None:
        known = self.statistics if scan.plain else None
        if known:
            responses = scan.vectors.responses
            scan = replace(
                scan, vectors=RowVectors(responses, responses[:1, :0], responses[:1, :0])
            )
        with kernel_settings():
            work = _Pass(self, known, scan, resources)

        def deliver(tile: Block) -> None:
            blocks = [Block(*map(Span.inside, tile, shard)) for shard in work.shards]
            found = zip(blocks, work.finished(blocks), strict=True)
            owning = [(b, own) for b, own in found if b.replicates.length and b.columns.length]
            in_parallel(lambda pair: consume(*pair), owning)

        tiles = [Block(r, j) for r in work.tiling.replicates for j in work.tiling.columns]
        resources.map(deliver, tiles, "reading X")


class _Pass:
    """A scan in which each launch takes the same tile of every device's shard."""

    def __init__(
        self, source: DenseSource, known: DenseSource | None, scan: Scan, resources: Resources
    ) -> None:
        shards, first = (
            resources.placement.shards_of(source, scan.replicates),
            scan.replicates.start,
        )
        self.scan, self.devices = scan, list(shards)
        self.shards = [Block(r.moved(-first), j) for r, j in shards.values()]
        at_home = source.shards is None or source.shards.keys() == shards.keys()
        in_place = at_home and all(map(source.is_readable_by, shards))
        layout = Layout(source.shape, source.by_column, in_place, source.whole_rows, source.chunks)
        self.tiling = plan(layout, self.shards[0], scan, resources)
        self.tiles = self._reader(source)
        self.known = self._reader(known) if known else lambda blocks, rows: [None] * len(blocks)
        walk = self.tiling.walk
        tuning = "reordered" if walk == "sweep" else None
        self.contract = compiled(_contract, tuning=tuning, walk=walk, rough=scan.bfloat16)
        self.shared: dict[Span, list[tuple[RowVectors, Any]]] = {}

    def finished(self, blocks: list[Block]) -> list[Any]:
        rows, known = self.tiling.rows, self.known(blocks, THREE_ROWS)
        probes, finishes = zip(*self._operands(blocks, rows[0]), strict=True)
        places = [block.place for block in blocks]
        if len(rows) == 1:
            return self._run(
                self.contract, self.tiles(blocks, rows[0]), probes, known, finishes, places
            )
        tops = (
            known if known[0] else self._run(compiled(_typical_row), self.tiles(blocks, THREE_ROWS))
        )

        def contract_rows(span: Span) -> list[Moments]:
            probes = [probe for probe, _ in self._operands(blocks, span)]
            return self._run(self.contract, self.tiles(blocks, span), probes, tops)

        totals = [None] * len(blocks)
        for part in slices(len(rows), 2 * cores()):  # so that memory does not grow with the rows
            for moments in in_parallel(contract_rows, rows[part]):
                totals = self._run(compiled(_merged), totals, moments)
        return self._run(compiled(_finish_merged), totals, known, finishes, places)

    def _run(self, program: Program, *operands: Sequence[Any]) -> list[Any]:
        return program.on(self.devices, list(zip(*operands, strict=True)))

    def _reader(self, source: DenseSource) -> Callable[[list[Block], Span], list[Any]]:
        in_place = {d: None if self.tiling.staged else source.windows(d) for d in self.devices}

        # A small X that is tiled alike a second time will be again, so its copies are then kept.
        tiles = (self.tiling, self.scan.replicates, self.devices)
        before, kept = _staged.get(source, (None, {}))
        again = self.tiling.kept and before == tiles
        _, kept = _staged[source] = tiles, kept if again else {}

        def window(device: Device, block: Block, rows: Span) -> Window:
            r, j = block.replicates.moved(self.scan.replicates.start), block.columns
            if own := in_place[device]:
                return own(r, rows, j)
            if (place := (device, r, rows, j)) in kept:
                return kept[place]
            tile = source.read(*(slice(s.start, max(s.end, s.start + 1)) for s in (r, rows, j)))
            staged = staged_window(tile, (r.size, rows.size, j.size), source.by_column, device)
            if again:
                kept[place] = staged
            return staged

        return lambda blocks, rows: [
            window(*at, rows) for at in zip(self.devices, blocks, strict=True)
        ]

    def _operands(self, blocks: list[Block], rows: Span) -> list[tuple[RowVectors, Any]]:
        """The probe and the finish, cut to each tile. Those that every launch shares are sent once."""
        if rows in self.shared:
            return self.shared[rows]
        operands = [
            (
                RowVectors(*(_cut(_of_replicates(part, r), rows, 2) for part in self.scan.vectors)),
                jax.tree.map(partial(_of_replicates, span=r), self.scan.finish),
            )
            for r, _ in blocks
        ]
        if len(self.tiling.replicates) == 1 and len(self.tiling.columns) > 2:
            operands = self.shared[rows] = list(map(jax.device_put, operands, self.devices))
        return operands


def _of_replicates(array: np.ndarray, span: Span) -> np.ndarray:
    return array if len(array) == 1 else _cut(array, span, 0)


def _cut(array: np.ndarray, span: Span, axis: int) -> np.ndarray:
    """The span of an axis, with zeros wherever it owns nothing."""
    before = (slice(None),) * axis
    owned = array[(*before, span.owned)]
    if owned.shape[axis] == span.size:
        return owned
    cut = np.zeros((*array.shape[:axis], span.size, *array.shape[axis + 1 :]), array.dtype)
    cut[(*before, span.local)] = owned
    return cut


def _contract(
    tile: Window,
    probe: RowVectors,
    known: Window | None,
    finish: Any = None,
    place: Place | None = None,
    *,
    walk: Walk,
    rough: bool,
) -> Any:
    moments = tile_moments(tile, probe, known.cut(1, 0, 1).read() if known else None, walk, rough)
    return moments if finish is None else _finish(moments, known, finish, place)


def _finish(moments: Moments, known: Window | None, finish: Any, place: Place | None) -> Any:
    if known:
        moments = moments._replace(
            basis=known.cut(1, 1, 1).read(), square=known.cut(1, 2, 1).read()
        )
    return finish(moments, place)


def _typical_row(top: Window) -> Window:
    row = typical_row(top)
    return GridWindow(row, jnp.zeros(3, int), (len(row), 1, row.shape[2]), by_column=False)


def _merged(total: Moments | None, moments: Moments) -> Moments:
    sums = [part.astype(np.float64) for part in moments[1:4]]
    return Moments(moments.shift, *(map(jnp.add, total[1:4], sums) if total else sums))


def _finish_merged(total: Moments, *rest: Any) -> Any:
    return _finish(jax.tree.map(lambda part: part.astype(total.shift.dtype), total), *rest)
