"""X as a data frame of which only a few columns will be read."""

import numpy as np

from screening._core.tables import columns_at, numbers
from screening._core.types import Shaped
from screening._sources.source import Source


class FrameSource(Source):
    """A column becomes numbers when it is read, so the others may hold anything."""

    by_column = True

    def __init__(self, frame: Shaped) -> None:
        self.frame = frame
        self.shape = 1, frame.shape[0], frame.shape[1]
        self.dtype = np.dtype(np.float64)

    def read(self, replicates: slice, rows: slice, columns: slice) -> np.ndarray:
        wanted = np.arange(columns.start, columns.stop)
        return self.gather(np.zeros_like(wanted), wanted).T[None, rows]

    def gather(self, replicates: np.ndarray, columns: np.ndarray) -> np.ndarray:
        if not len(columns):
            return np.empty((0, self.shape[1]))
        distinct, which = np.unique(columns, return_inverse=True)
        return numbers(columns_at(self.frame, distinct), "X").values.T[which].astype(self.dtype)
