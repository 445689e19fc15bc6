"""One matrix whose columns the runtime has divided, so that a pass here covers only some of them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import numpy as np

from screening._runtime.placement import Placement
from screening._runtime.resources import Resources
from screening._runtime.shards import Block
from screening._sources.scanning import Scan
from screening._sources.source import Gatherer, Source, View
from screening._sources.streaming import TileRequest
from screening._sources.tiles import Tile
from screening._sources.tiling import Axis
from screening_kernels.linalg.products import AnyArray

T = TypeVar("T")


class SplitSource(View):
    """Within a pass it is just the part that is here. Otherwise each part sends what is asked of it."""

    def __init__(self, part: Source, placement: Placement) -> None:
        super().__init__(part)
        self.placement = placement
        self.here = placement.columns(part.shape[2])
        self.chunks = (
            None  # A read that others take part in cannot be cut to suit this part's store.
        )

    @property
    def zero_columns(self) -> np.ndarray | None:  # type: ignore[override]
        return self.base.zero_columns

    def read(self, replicates: slice, rows: slice, columns: slice) -> AnyArray:
        if not self.placement.reads_collectively:
            return self.base._read_box(replicates, rows, columns)
        here = slice(max(columns.start, self.here.start), min(columns.stop, self.here.stop))

        def sent() -> np.ndarray | None:
            if here.start >= here.stop:
                return None
            return np.asarray(self.base._read_box(replicates, rows, here))

        about = columns.start, columns.stop, rows.start
        parts = self.placement.collect(lambda: (here.start, sent()), about)
        parts.sort(key=lambda part: part[0])
        return np.concatenate([values for _, values in parts if values is not None], axis=2)

    def gather(self, replicates: np.ndarray, columns: np.ndarray) -> AnyArray:
        if not self.placement.reads_collectively:
            return self.base.gather(replicates, columns)
        here = np.flatnonzero((self.here.start <= columns) & (columns < self.here.stop))

        def sent() -> tuple[np.ndarray, np.ndarray]:
            if not len(here):
                return here, np.empty((0, self.shape[1]), self.dtype)
            return here, np.asarray(self.base.gather(replicates[here], columns[here]))

        parts = self.placement.collect(sent, about=columns)
        dtype = np.result_type(*(values for _, values in parts))
        whole = np.empty((len(columns), self.shape[1]), dtype)
        for places, values in parts:
            whole[places] = values
        return whole

    def scan(
        self, scan: Scan[T], consume: Callable[[Block, T], None], resources: Resources
    ) -> None:
        self.base.scan(scan, consume, resources)

    def _map_tiles(self, request: TileRequest, work: Callable[[Tile], object]) -> None:
        # Every process can read all of a sparse X, and rows that were sent would be dense.
        if request.cut.axis == Axis.COLUMNS or self.base.is_sparse:
            self.base._map_tiles(request, work)
        else:
            super()._map_tiles(request, work)

    def _holding(self, columns: np.ndarray) -> Gatherer:
        return self.gather if self.placement.reads_collectively else self.base._holding(columns)

    def _filled(self, weights: np.ndarray, resources: Resources) -> Source:
        part = self.placement.locally(lambda: self.base._filled(weights, resources))
        return SplitSource(part, self.placement)

    @contextmanager
    def _for_gathering_all(self, width: int) -> Iterator[Source]:
        with self.placement.reading_whole_rows():
            yield self
