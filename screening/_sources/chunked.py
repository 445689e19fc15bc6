"""X in a store that is read a chunk at a time: a Zarr array or an HDF5 dataset."""

import math
import os
import threading
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from screening._core.errors import reading
from screening._sources.scanning import StagedTiles
from screening._sources.source import Source, gather_by_reading

if TYPE_CHECKING:
    import h5py

MOST_HELD_BYTES = 2**26
# A store without chunks is read in pieces of a row, of this many values.
UNCHUNKED_WIDTH = 2**14
Box = tuple[slice, ...]


class Store(Protocol):
    """What is used of a Zarr array or an HDF5 dataset."""

    shape: tuple[int, ...]
    dtype: np.dtype
    chunks: tuple[int, ...] | None

    def __getitem__(self, box: Box | slice) -> np.ndarray: ...


class _Held(NamedTuple):
    box: Box
    values: np.ndarray

    def covers(self, box: Box) -> bool:
        pairs = zip(self.box, box, strict=True)
        return all(held.start <= part.start and part.stop <= held.stop for held, part in pairs)

    def cut(self, box: Box) -> np.ndarray:
        pairs = zip(self.box, box, strict=True)
        return self.values[
            tuple(slice(part.start - held.start, part.stop - held.start) for held, part in pairs)
        ]


class ChunkedSource(Source):
    """Each thread keeps the chunks that it last read, since tiles may be smaller than those."""

    chunks: tuple[int, int]

    def __init__(self, array: Store, name: str) -> None:
        self.array = array
        self.name = name
        self.dtype = np.dtype(array.dtype)
        self.shape = math.prod(array.shape[:-2]), array.shape[-2], array.shape[-1]
        chunks = array.chunks or (1, min(self.shape[2], UNCHUNKED_WIDTH))
        self.chunks = chunks[-2], chunks[-1]
        self.last = threading.local()
        self._staged = StagedTiles()

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"last": None}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state, last=threading.local())

    def load(self, *box: slice) -> np.ndarray:
        """A box, straight from the store."""
        with reading(self.name, f"the chunks from row {box[1].start}, column {box[2].start}"):
            stacked = len(self.array.shape) == 3
            return np.asarray(self.array[box] if stacked else self.array[box[1:]][None])

    def read(self, replicates: slice, rows: slice, columns: slice) -> np.ndarray:
        box = replicates, rows, columns
        held = getattr(self.last, "held", None)
        if held is None or not held.covers(box):
            larger = self._worth_loading(box)
            held = _Held(larger, self.load(*larger))
            if larger != box:
                self.last.held = held
        return held.cut(box)

    def gather(self, replicates: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return gather_by_reading(self, self.load, replicates, columns)

    def _worth_loading(self, box: Box) -> Box:
        """The chunks that a box touches, or if those are too large, the box and more columns after it."""
        chunks = tuple(
            slice(part.start - part.start % chunk, min(part.stop + -part.stop % chunk, size))
            for part, chunk, size in zip(box, (1, *self.chunks), self.shape, strict=True)
        )
        if self._may_hold(chunks):
            return chunks
        replicates, rows, columns = box
        ahead = MOST_HELD_BYTES // (_cells((replicates, rows)) * self.dtype.itemsize)
        end = min(max(columns.start + ahead, columns.stop), chunks[2].stop)
        return replicates, rows, slice(columns.start, end)

    def _may_hold(self, box: Box) -> bool:
        return _cells(box) * self.dtype.itemsize <= MOST_HELD_BYTES


def _cells(box: Box) -> int:
    return math.prod(part.stop - part.start for part in box)


def mapped(dataset: "h5py.Dataset") -> np.ndarray | None:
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


def _is_at_its_name(file: "h5py.File") -> bool:
    """After a change of folder or a rename, an open HDF5 file's name may lead to another file."""
    try:
        return os.path.samestat(os.fstat(file.id.get_vfd_handle()), Path(file.filename).stat())
    except OSError:
        return False
