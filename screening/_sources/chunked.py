"""X in a store that is read a chunk at a time: a Zarr array or an HDF5 dataset."""

import math
import os
import threading
from pathlib import Path
from typing import Any

import numpy as np

from screening._core.errors import reading
from screening._runtime.memory import slices
from screening._runtime.threads import in_parallel
from screening._sources.dense import DenseSource
from screening._sources.source import Gatherer

MOST_HELD_BYTES = 2**26
Box = tuple[slice, slice, slice]


class ChunkedSource(DenseSource):
    """Each thread keeps the chunks that it last read, since tiles may be smaller than those."""

    by_column = False
    chunks: tuple[int, int]

    def __init__(self, array: Any, name: str) -> None:
        self.array, self.name, self.dtype = array, name, np.dtype(array.dtype)
        self.shape = math.prod(array.shape[:-2]), array.shape[-2], array.shape[-1]
        chunks = array.chunks or (1, min(self.shape[2], 2**14))
        self.chunks = chunks[-2], chunks[-1]
        self.last = threading.local()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"last": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, last=threading.local())

    def load(self, box: Box) -> np.ndarray:
        with reading(self.name, f"the chunks from row {box[1].start}, column {box[2].start}"):
            return np.asarray(
                self.array[box] if len(self.array.shape) == 3 else self.array[box[1:]][None]
            )

    def read(self, replicates: slice, rows: slice, columns: slice) -> np.ndarray:
        edges = [
            part.indices(size)[:2]
            for part, size in zip((replicates, rows, columns), self.shape, strict=True)
        ]
        held, values = getattr(self.last, "read", ([(0, 0)] * 3, None))
        if not all(
            a <= first and end <= b for (first, end), (a, b) in zip(edges, held, strict=True)
        ):
            held = [
                (first - first % chunk, min(end + -end % chunk, size))
                for (first, end), chunk, size in zip(
                    edges, (1, *self.chunks), self.shape, strict=True
                )
            ]
            if not self._may_hold(held):  # read ahead instead, along the rows
                lines = math.prod(end - first for first, end in edges[:2]) * self.dtype.itemsize
                first, end = edges[2]
                held = [
                    *edges[:2],
                    (first, min(max(first + MOST_HELD_BYTES // lines, end), held[2][1])),
                ]
            r, i, j = (slice(*edge) for edge in held)
            values = self.load((r, i, j))
            if held != edges:
                self.last.read = held, values
        assert values is not None
        return values[
            tuple(
                slice(first - a, end - a) for (first, end), (a, _) in zip(edges, held, strict=True)
            )
        ]

    def _may_hold(self, edges: list[tuple[int, int]]) -> bool:
        return (
            math.prod(end - first for first, end in edges) * self.dtype.itemsize <= MOST_HELD_BYTES
        )

    def gather(self, replicates: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Reads each chunk that holds any of them once."""
        (_, rows, count), (height, width) = self.shape, self.chunks
        values, strips = (
            np.empty((len(columns), rows), self.dtype),
            replicates * count + columns // width,
        )

        def fill(job: tuple[np.ndarray, slice]) -> None:
            own, i = job
            r, first, end = (
                int(replicates[own[0]]),
                int(columns[own].min()),
                int(columns[own].max()) + 1,
            )
            values[own, i] = self.load((slice(r, r + 1), i, slice(first, end)))[0].T[
                columns[own] - first
            ]

        order = np.argsort(strips, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(strips[order])) + 1) if len(order) else []
        tall = height * max(2**22 // (height * width), 1)
        in_parallel(fill, [(own, i) for own in groups for i in slices(rows, tall)])
        return values

    def holding(self, columns: np.ndarray) -> Gatherer:
        columns = np.unique(columns)
        if (
            self.shape[0] > 1
            or len(columns) * self.shape[1] * self.dtype.itemsize > 2 * MOST_HELD_BYTES
        ):
            return self.gather
        held = self.gather(np.zeros_like(columns), columns)
        return lambda _, wanted: held[np.searchsorted(columns, wanted)]


def mapped(dataset: Any) -> np.ndarray | None:
    """An HDF5 dataset that lies in its file in one piece, as a memory map."""
    file = getattr(dataset, "file", None)
    if (
        file is None
        or file.driver != "sec2"
        or file.mode != "r"
        or dataset.chunks
        or dataset.external
    ):
        return None
    offset = dataset.id.get_offset()
    if offset is None or dataset.id.get_storage_size() != dataset.nbytes:
        return None
    if not _is_at_its_name(file):
        return None
    with reading(file.filename, dataset.name):
        return np.asarray(np.memmap(file.filename, dataset.dtype, "r", offset, dataset.shape))


def _is_at_its_name(file: Any) -> bool:
    """After a change of folder or a rename, an open HDF5 file's name may lead to another file."""
    try:
        return os.path.samestat(os.fstat(file.id.get_vfd_handle()), Path(file.filename).stat())
    except OSError:
        return False
