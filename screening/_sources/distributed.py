"""One matrix on several hosts, each of which reads only its own columns."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from screening._runtime.placement import Placement
from screening._runtime.resources import Resources
from screening._runtime.shards import Block
from screening._sources.source import Gatherer, Scan, Source
from screening_kernels.linalg.products import AnyArray


class SplitSource(Source):
    """Within a pass it is just the part that is here. Otherwise each part sends what is asked of it."""

    def __init__(self, part: Source, placement: Placement) -> None:
        self.part = part
        self.placement = placement
        self.here = placement.columns(part.shape[2])
        self.shape = part.shape
        self.dtype = part.dtype
        self.by_column = part.by_column
        self.shards = part.shards
        self.local_columns = part.local_columns

    @property
    def empty(self) -> np.ndarray | None:  # type: ignore[override]
        return self.part.empty

    def scan(self, scan: Scan, consume: Callable[[Block, Any], None], resources: Resources) -> None:
        self.part.scan(scan, consume, resources)

    def gather(self, replicates: np.ndarray, columns: np.ndarray) -> AnyArray:
        if not self.placement.reads_collectively:
            return self.part.gather(replicates, columns)
        own = np.flatnonzero((self.here.start <= columns) & (columns < self.here.stop))

        def sent() -> tuple[np.ndarray, Any]:
            if not len(own):
                return own, 0
            return own, np.asarray(self.part.gather(replicates[own], columns[own]))

        parts = self.placement.collect(sent, about=columns)
        dtype = np.result_type(self.dtype, *(values for at, values in parts if len(at)))
        whole = np.empty((len(columns), self.shape[1]), dtype)
        for at, values in parts:
            whole[at] = values
        return whole

    def read(self, replicates: slice, rows: slice, columns: slice) -> AnyArray:
        if not self.placement.reads_collectively:
            return self.part.read(replicates, rows, columns)
        wanted = range(self.shape[2])[columns]
        own = slice(max(wanted.start, self.here.start), min(wanted.stop, self.here.stop))

        def sent() -> tuple[int, np.ndarray] | None:
            if own.start >= own.stop:
                return None
            return own.start, np.asarray(self.part.read(replicates, rows, own))

        about = wanted.start, wanted.stop, rows.start
        parts = sorted(filter(None, self.placement.collect(sent, about)), key=lambda part: part[0])
        return np.concatenate([values for _, values in parts], axis=2)

    def holding(self, columns: np.ndarray) -> Gatherer:
        return self.gather if self.placement.reads_collectively else self.part.holding(columns)

    def filled(self, weights: np.ndarray, resources: Resources) -> Source:
        part = self.placement.locally(lambda: self.part.filled(weights, resources))
        return SplitSource(part, self.placement)

    def parallel_reads(self) -> AbstractContextManager[None]:
        return self.placement.reading_whole_rows()
