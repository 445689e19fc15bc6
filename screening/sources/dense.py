"""The pass over any dense matrix: the one driver that turns tiles into finished moments."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from screening.compiling import compiler_options
from screening.resources import Device, Resources, cores, in_parallel, slices
from screening.sources.buffers import staged_window
from screening.sources.source import Block, Scan, Source, Span
from screening.sources.tiling import Layout, Tiling, plan
from screening_kernels.moments import Moments, Place, Probe, tile_moments
from screening_kernels.walks import Walk, typical_row
from screening_kernels.windows import GridWindow, Window

THREE_ROWS = Span(0, 3, 0, 3)


class DenseSource(Source):
    """A dense X. A subclass says how to `read` and `gather`, and may offer a window in place."""

    chunks: tuple[int, int] | None = None  # the rows and columns that a store reads as one
    whole_rows = False  # whether a tile must hold all the rows of its columns
    # Set by `prepare`: three rows that hold each column's shift and its plain moments about it.
    statistics: "DenseSource | None" = None

    def windows(self, device: Device) -> Callable[[Span, Span, Span], Window] | None:
        """A maker of windows that `device` reads without a copy, if there can be one."""
        return None

    def filled(self, weights: np.ndarray, resources: Resources) -> Source:
        from screening.sources.filled import fill_gaps

        return fill_gaps(self, weights, resources)

    def scan(self, scan: Scan, consume: Callable[[Block, Any], None], resources: Resources) -> None:
        known = self.statistics if scan.plain else None
        if known:
            responses = scan.probe.responses
            scan = replace(scan, probe=Probe(responses, responses[:1, :0], responses[:1, :0]))
        with jax.enable_x64(True):
            in_place = all(self.windows(device) for device in resources.devices)
            tiling = plan(
                Layout(self.shape, self.by_column, in_place, self.whole_rows, self.chunks),
                scan,
                resources,
            )
            passes = [_Pass(self, known, scan, tiling, device) for device in resources.devices]
        blocks = [Block(r, j) for r in tiling.replicates for j in tiling.columns]

        def deliver(i: int) -> None:
            consume(blocks[i], passes[i % len(passes)].finished(blocks[i]))

        resources.map(deliver, range(len(blocks)), "reading X")


class _Pass:
    """One device's part in a scan."""

    def __init__(
        self,
        source: DenseSource,
        known: DenseSource | None,
        scan: Scan,
        tiling: Tiling,
        device: Device,
    ) -> None:
        self.scan, self.tiling, self.device = scan, tiling, device
        self.tile = self._reader(source)
        self.known = self._reader(known) if known else lambda block, rows: None
        self.contract = _contraction(tiling.walk, scan.rough, device.platform)
        self.shared: dict[Span, tuple[Probe, Any]] = {}

    def finished(self, block: Block) -> Any:
        rows, known = self.tiling.rows, self.known(block, THREE_ROWS)
        if len(rows) == 1:
            probe, finish = self._operands(block.replicates, rows[0])
            return self.contract(self.tile(block, rows[0]), probe, known, finish, block.place)
        top = known or _typical_row(self.tile(block, THREE_ROWS))

        def contract_rows(span: Span) -> Moments:
            probe, _ = self._operands(block.replicates, span)
            return self.contract(self.tile(block, span), probe, top, None, None)

        total = None
        for part in slices(len(rows), 2 * cores()):  # so that memory does not grow with the rows
            for moments in in_parallel(contract_rows, rows[part]):
                total = _merged(total, moments)
        return _finished(total, known, self._operands(block.replicates, rows[0])[1], block.place)

    def _reader(self, source: DenseSource) -> Callable[[Block, Span], Window]:
        in_place = None if self.tiling.staged else source.windows(self.device)

        def window(block: Block, rows: Span) -> Window:
            r, j = block.replicates.moved(self.scan.replicates.start), block.columns
            if in_place:
                return in_place(r, rows, j)
            tile = source.read(*(slice(span.start, span.end) for span in (r, rows, j)))
            return staged_window(tile, (r.size, rows.size, j.size), source.by_column, self.device)

        return window

    def _operands(self, replicates: Span, rows: Span) -> tuple[Probe, Any]:
        """The probe and the finish, cut to a tile. Those that every block shares are sent once."""
        if rows in self.shared:
            return self.shared[rows]
        probe = Probe(
            *(_cut(_of_replicates(part, replicates), rows, 2) for part in self.scan.probe)
        )
        finish = jax.tree.map(partial(_of_replicates, span=replicates), self.scan.finish)
        if len(self.tiling.replicates) == 1 and len(self.tiling.columns) > 2:
            self.shared[rows] = jax.device_put((probe, finish), self.device)
            return self.shared[rows]
        return probe, finish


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


@cache
def _contraction(walk: Walk, rough: bool, platform: str) -> Callable[..., Any]:
    def contract(
        tile: Window, probe: Probe, known: Window | None, finish: Any, place: Place
    ) -> Any:
        moments = tile_moments(
            tile, probe, known.cut(1, 0, 1).read() if known else None, walk, rough
        )
        return moments if finish is None else _finish(moments, known, finish, place)

    return jax.jit(
        contract, compiler_options=compiler_options(platform, reorder_sums=walk == "sweep")
    )


def _finish(moments: Moments, known: Window | None, finish: Any, place: Place) -> Any:
    if known:
        moments = moments._replace(
            basis=known.cut(1, 1, 1).read(), square=known.cut(1, 2, 1).read()
        )
    return finish(moments, place)


@jax.jit
def _typical_row(top: Window) -> Window:
    row = typical_row(top)
    return GridWindow(row, jnp.zeros(3, int), (len(row), 1, row.shape[2]), by_column=False)


@jax.jit
def _merged(total: Moments | None, moments: Moments) -> Moments:
    sums = [part.astype(np.float64) for part in moments[1:4]]
    return Moments(moments.shift, *(map(jnp.add, total[1:4], sums) if total else sums))


@jax.jit
def _finished(total: Moments, known: Window | None, finish: Any, place: Place) -> Any:
    return _finish(
        jax.tree.map(lambda part: part.astype(total.shift.dtype), total), known, finish, place
    )
