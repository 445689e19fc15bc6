"""The genomic inflation factor λ: the median χ² of all columns over its value under the null."""

import threading

import numpy as np

from screening.resources import in_parallel, slices
from screening.significance import chi_square, critical_correlation
from screening.sources.source import Block
from screening_kernels.finishes import Census

NULL_MEDIAN = 0.4549364231195724
LEAST_SAMPLE = 2**13
LEAST_SAMPLE_IN_ALL = 2**17


def sample_stride(problems: int, columns: int) -> int:
    """The power of two between sampled columns; 1 while all of them are cheap to hold."""
    wanted = max(LEAST_SAMPLE, LEAST_SAMPLE_IN_ALL // problems)
    return 1 << max(columns // wanted, 1).bit_length() - 1


class Inflation:
    """Finds each problem's median |score| from evenly spaced columns, without holding them all.

    The exact count of columns under the null median corrects the sample, so the estimate is
    sharpest where λ is near 1. With a stride of 1 it is exact.
    """

    def __init__(self, df: np.ndarray, columns: int, stride: int, dtype: np.dtype) -> None:
        self.df, self.stride = df, stride
        self.knot = critical_correlation(0.5, df).astype(dtype)
        self.sample = np.empty((*df.shape, -(-columns // stride)), dtype)
        self.below, self.tested = np.zeros((2, *df.shape), int)
        self.lock = threading.Lock()

    def add_block(self, block: Block, census: Census, trusted: np.ndarray) -> None:
        r, j = block
        start, first, end = (-(-edge // self.stride) for edge in (j.start, j.first, j.end))
        self.sample[r.owned, :, first:end] = census.sample[r.local, :, first - start : end - start]
        with self.lock:
            self.below[r.owned] += census.below[r.local]
            self.tested[r.owned] += trusted[:, None]

    def add_pairs(self, problems: np.ndarray, columns: np.ndarray, sizes: np.ndarray) -> None:
        sizes, sampled = sizes.astype(self.sample.dtype), columns % self.stride == 0
        self._rows[problems[sampled], columns[sampled] // self.stride] = sizes[sampled]
        with self.lock:
            np.add.at(self.below.ravel(), problems, sizes < self.knot.ravel()[problems])
            np.add.at(self.tested.ravel(), problems, 1)

    @property
    def _rows(self) -> np.ndarray:
        return self.sample.reshape(self.df.size, -1)

    def factors(self) -> np.ndarray:
        parts = slices(self.df.size, 2**18 // self.sample.shape[2])
        middle = np.concatenate(in_parallel(self._middle, parts))
        chi = chi_square(middle, self.df.reshape(-1, 1))
        return chi.mean(axis=1).reshape(self.df.shape) / NULL_MEDIAN

    def _middle(self, part: slice) -> np.ndarray:
        """The two order statistics about each median. Sorting puts NaN, for no test, last."""
        rows, tested = self._rows[part], self.tested.ravel()[part]
        rows.sort(axis=1)
        count, rank = tested, (tested - 1) / 2
        if self.stride > 1:
            count = np.count_nonzero(~np.isnan(rows), axis=1)
            under = np.count_nonzero(rows < self.knot.reshape(-1, 1)[part], axis=1)
            rank = under + count * (0.5 - self.below.ravel()[part] / np.maximum(tested, 1)) - 0.5
        rank = np.clip(rank, 0, np.maximum(count - 1, 0))
        return np.take_along_axis(rows, np.stack([np.floor(rank), np.ceil(rank)], 1).astype(int), 1)
