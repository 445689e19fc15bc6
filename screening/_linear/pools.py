"""The columns that the solver sees. A small X is its own pool."""

import math
from typing import NamedTuple

import numpy as np

from screening._passes.lanes import Lanes
from screening._runtime.buffers import grown, to_length
from screening._runtime.compiling import padded
from screening_kernels.linalg.products import AnyArray

# Columns with fewer rows than this are too short for a vector unit, so the pool is stored by row.
SHORT_ROWS = 48
SLIGHT_CELLS = 2**17


class Offer(NamedTuple):
    """Pools for a few lanes. Each array leads with the lanes, or with 1 if they share it."""

    columns: AnyArray
    factors: np.ndarray
    numbers: np.ndarray | None  # of the columns in X, padded with -1, unless they are in X's order
    slots: np.ndarray  # where each lane's present support lies in its pool


def is_slight(lanes: Lanes) -> bool:
    """Whether the work is so little beside compiling that coarse padding costs nothing."""
    return len(lanes) * math.prod(lanes.problems.design.shape[-2:]) <= SLIGHT_CELLS


class WholePools:
    """Every lane sees all of its X, so no pass is needed."""

    partial = False

    def __init__(self, lanes: Lanes, factors: np.ndarray | None) -> None:
        self.lanes, self.design = lanes, lanes.problems.design
        _, self.rows, self.count = self.design.source.shape
        least, steps = (64, 1) if is_slight(lanes) else (1, 8)
        self.height, self.padded = (
            padded(max(size, least), steps) for size in (self.rows, self.count)
        )
        self.by_column = self.height >= SHORT_ROWS
        self.factors = np.full((1, self.width(0)), np.inf)
        self.factors[:, : self.count] = 1 if factors is None else factors
        self.shared = self._read(lanes.replicate(np.zeros(1, int))) if lanes.shape[0] == 1 else None

    def width(self, size: int) -> int:
        return self.padded

    def offer(self, lanes: np.ndarray, support: np.ndarray) -> Offer:
        columns = self._read(self.lanes.replicate(lanes)) if self.shared is None else self.shared
        return Offer(columns, self.factors, None, support.clip(0))

    def on_rows(self, array: np.ndarray, lanes: np.ndarray) -> np.ndarray:
        return to_length(array, self.height)

    def check_idle(self, idle: np.ndarray) -> None:
        """A lane with no fit to make still has its X checked."""
        for replicate in np.unique(self.lanes.replicate(np.flatnonzero(idle)))[:, None]:
            self._read(replicate)

    def _read(self, replicates: np.ndarray) -> AnyArray:
        X = self.design.finite_stack(replicates)
        shape = self.height, self.width(0)
        return grown(X.mT, (len(X), *shape[::-1])) if self.by_column else grown(X, (len(X), *shape))
