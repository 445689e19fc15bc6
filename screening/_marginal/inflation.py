"""The genomic inflation factor λ: the median χ² of all columns over its value under the null."""

import threading

import numpy as np

from screening._runtime.compiling import compiled
from screening._runtime.memory import slices
from screening._runtime.shards import Block
from screening._runtime.threads import in_parallel
from screening_kernels.marginal.finishes import Bounds, Census, census
from screening_kernels.marginal.significance import (
    SignificanceTest,
    corrected_rank,
    inflation_factor,
    middle_values,
)


class Inflation:
    """Finds each problem's median |score| from evenly spaced columns, without holding them all.

    The exact count of columns under the null median corrects the sample, so the estimate is
    sharpest where λ is near 1. With a stride of 1 it is exact.
    """

    def __init__(
        self, test: SignificanceTest, columns: int, stride: int, slack: np.ndarray
    ) -> None:
        """`slack` is what the pass usually adds to a score to bound it, in the pass's precision."""
        shape = test.df.shape
        self.test = test
        self.stride = stride
        self.null_median = (test.critical(0.5) + slack).astype(slack.dtype)
        self.sample = np.zeros((*shape, -(-columns // stride)), slack.dtype)
        self.below, self.sampled_below, self.tested = np.zeros((3, *shape), int)
        self.tables = self.sample, self.below, self.sampled_below, self.tested
        self.lock = threading.Lock()

    def count(self, block: Block, bounds: Bounds) -> Census:
        """Start on a block. A device's result is not waited for."""
        replicates, columns = block
        median = np.zeros(bounds.upper.shape[:2], self.null_median.dtype)
        median[replicates.local] = self.null_median[replicates.owned]
        phase = -columns.start % self.stride
        if isinstance(bounds.upper, np.ndarray):
            return census(bounds, median, phase, self.stride)
        return compiled(census, stride=self.stride)(bounds, median, phase)

    def add_block(self, block: Block, counted: Census, doubts: np.ndarray) -> None:
        """Take in a block, in each of whose replicates `doubts` columns are left to `add_pairs`."""
        r, j = block
        start, first, end = (-(-edge // self.stride) for edge in (j.start, j.first, j.end))
        self.sample[r.owned, :, first:end] = counted.sample[r.local, :, first - start : end - start]
        with self.lock:
            self.below[r.owned] += counted.below[r.local]
            self.sampled_below[r.owned] += counted.sampled_below[r.local]
            self.tested[r.owned] += j.length - doubts[r.local, None]

    def add_pairs(self, problems: np.ndarray, columns: np.ndarray, sizes: np.ndarray) -> None:
        """Take in columns that were rescored."""
        sizes = sizes.astype(self.sample.dtype)
        sampled = columns % self.stride == 0
        self._by_problem[problems[sampled], columns[sampled] // self.stride] = sizes[sampled]
        with self.lock:
            below = sizes < self.null_median.ravel()[problems]
            np.add.at(self.below.ravel(), problems, below)
            np.add.at(self.sampled_below.ravel(), problems, below & sampled)
            np.add.at(self.tested.ravel(), problems, 1)

    @property
    def _by_problem(self) -> np.ndarray:
        return self.sample.reshape(self.tested.size, -1)

    def factors(self, middle: np.ndarray | None = None) -> np.ndarray:
        """(R, q): λ, from the scores about the median or else once every column has been taken in."""
        if middle is None:
            parts = slices(self.tested.size, 2**18 // self.sample.shape[2])
            middle = np.concatenate(in_parallel(self._middle, parts)).reshape(*self.tested.shape, 2)
        return inflation_factor(self.test.over_columns().neg_log10_p(middle))

    def _middle(self, part: slice) -> np.ndarray:
        """The two order statistics about each median. Sorting puts NaN, for no test, last."""
        sample = self._by_problem[part]
        sample.sort(axis=1)
        if self.stride == 1:
            return middle_values(sample)
        below, sampled_below, tested = (table.ravel()[part] for table in self.tables[1:])
        sampled = np.count_nonzero(~np.isnan(sample), axis=1)
        rank = corrected_rank(below, sampled_below, tested, sampled)
        return middle_values(sample, rank)
