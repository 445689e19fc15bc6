"""The genomic inflation factor λ: the median χ² of all columns over its value under the null."""

import threading

import numpy as np

from screening._marginal.significance import Test
from screening._runtime.compiling import compiled
from screening._runtime.memory import slices
from screening._runtime.shards import Block
from screening._runtime.threads import in_parallel
from screening_kernels.marginal.finishes import Bounds, Census, census

NULL_MEDIAN = 0.4549364231195724
LEAST_SAMPLE = 2**13
LEAST_SAMPLE_IN_ALL = 2**16


def sample_stride(problems: int, columns: int) -> int:
    """The power of two between sampled columns; 1 while all of them are cheap to hold."""
    wanted = max(LEAST_SAMPLE, LEAST_SAMPLE_IN_ALL // problems)
    return 1 << max(columns // wanted, 1).bit_length() - 1


class Inflation:
    """Finds each problem's median |score| from evenly spaced columns, without holding them all.

    The exact count of columns under the null median corrects the sample, so the estimate is
    sharpest where λ is near 1. With a stride of 1 it is exact.
    """

    def __init__(self, test: Test, columns: int, stride: int, slack: np.ndarray) -> None:
        dtype, df = slack.dtype, test.df
        self.test, self.df, self.stride = test, df, stride
        self.knot = (test.critical(0.5) + slack).astype(dtype)
        self.sample = np.zeros((*df.shape, -(-columns // stride)), dtype)
        self.below, self.sampled_below, self.tested = np.zeros((3, *df.shape), int)
        self.tables = self.sample, self.below, self.sampled_below, self.tested
        self.lock = threading.Lock()

    def count(self, block: Block, bounds: Bounds) -> Census:
        r, j = block
        knot = np.zeros(bounds.upper.shape[:2], self.knot.dtype)
        knot[r.local] = self.knot[r.owned]
        if isinstance(bounds.upper, np.ndarray):
            return census(bounds, knot, -j.start % self.stride, self.stride)
        return compiled(census, stride=self.stride)(bounds, knot, -j.start % self.stride)

    def add_block(self, block: Block, counted: Census, doubts: np.ndarray) -> None:
        """Take in a block, in each of whose replicates `doubts` columns are left to `add_pairs`."""
        (r, j), (below, sampled_below, sample) = block, counted
        start, first, end = (-(-edge // self.stride) for edge in (j.start, j.first, j.end))
        self.sample[r.owned, :, first:end] = sample[r.local, :, first - start : end - start]
        with self.lock:
            self.below[r.owned] += below[r.local]
            self.sampled_below[r.owned] += sampled_below[r.local]
            self.tested[r.owned] += j.end - j.first - doubts[r.local, None]

    def add_pairs(self, problems: np.ndarray, columns: np.ndarray, sizes: np.ndarray) -> None:
        sizes, sampled = sizes.astype(self.sample.dtype), columns % self.stride == 0
        self._rows[problems[sampled], columns[sampled] // self.stride] = sizes[sampled]
        with self.lock:
            below = sizes < self.knot.ravel()[problems]
            np.add.at(self.below.ravel(), problems, below)
            np.add.at(self.sampled_below.ravel(), problems, below & sampled)
            np.add.at(self.tested.ravel(), problems, 1)

    @property
    def _rows(self) -> np.ndarray:
        return self.sample.reshape(self.df.size, -1)

    def factors(self) -> np.ndarray:
        parts = slices(self.df.size, 2**18 // self.sample.shape[2])
        middle = np.concatenate(in_parallel(self._middle, parts))
        chi = self.test.of(slice(None)).beside().chi_square(middle)
        return chi.mean(axis=1).reshape(self.df.shape) / NULL_MEDIAN

    def _middle(self, part: slice) -> np.ndarray:
        """The two order statistics about each median. Sorting puts NaN, for no test, last."""
        rows, tested = self._rows[part], self.tested.ravel()[part]
        rows.sort(axis=1)
        count, rank = tested, (tested - 1) / 2
        if self.stride > 1:
            count = np.count_nonzero(~np.isnan(rows), axis=1)
            under = self.sampled_below.ravel()[part]
            rank = under + count * (0.5 - self.below.ravel()[part] / np.maximum(tested, 1)) - 0.5
        rank = np.clip(rank, 0, np.maximum(count - 1, 0))
        return np.take_along_axis(rows, np.stack([np.floor(rank), np.ceil(rank)], 1).astype(int), 1)
