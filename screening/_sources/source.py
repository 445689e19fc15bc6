"""What every kind of X offers to the methods above it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from screening._runtime.resources import Resources
from screening._runtime.shards import Block, Shards
from screening_kernels.linalg.products import AnyArray
from screening_kernels.scan.moments import Moments, Place, RowVectors

Gatherer = Callable[[np.ndarray, np.ndarray], AnyArray]

# Hosts compare an array of up to this many values whole, and a larger one at this many places an axis.
MOST_COMPARED = 2**22
SAMPLED_PLACES = 128


@dataclass(frozen=True)
class Scan:
    """One pass over X: contract it with `vectors`, and `finish` each block's moments on the device.

    `finish` is a pytree. Its arrays, like the vectors, lead with the scanned replicates or with 1.
    """

    vectors: RowVectors
    finish: Callable[[Moments, Place], Any]
    replicates: range
    bfloat16: bool = False  # whether the responses' product may be rounded to bfloat16
    plain: bool = False  # whether the basis and the weights are those of `plain_vectors`


def plain_vectors(responses: np.ndarray) -> RowVectors:
    """The vectors for `responses` and for each column's unweighted mean and mean square."""
    rows = responses.shape[2]
    uniform = np.full((1, 1, rows), 1 / rows, responses.dtype)
    return RowVectors(responses, uniform, uniform)


class Source(ABC):
    shape: tuple[int, int, int]  # replicates, rows and columns; a plain matrix is one replicate
    dtype: np.dtype  # of the stored values
    by_column: bool  # whether a column's values lie together
    shards: Shards | None = None  # what each device holds, if X is not on the host
    local_columns: range | None = None  # this process's, if only other processes have the rest
    is_dense_array = False  # whether any corner of X can be read at no cost
    empty: np.ndarray | None = None  # (m,): columns known to be all zeros, which need no gathering

    @property
    def on_device(self) -> bool:
        """Whether X lies in a device's memory, where each new shape of a read is compiled."""
        return self.shards is not None

    @abstractmethod
    def scan(self, scan: Scan, consume: Callable[[Block, Any], None], resources: Resources) -> None:
        """Hand each block's finished moments to `consume`, in any order and from several threads.

        On several hosts, it covers this one's columns.
        """

    @abstractmethod
    def gather(self, replicates: np.ndarray, columns: np.ndarray) -> AnyArray:
        """The k named columns as (k, n), on the device if X lives there."""

    @abstractmethod
    def read(self, replicates: slice, rows: slice, columns: slice) -> AnyArray:
        """A box of X as a dense array, for a Gram matrix or a staged tile."""

    @abstractmethod
    def filled(self, weights: np.ndarray, resources: Resources) -> "Source":
        """With each gap taking its column's mean under `weights`, (replicates or 1, n)."""

    def stack(self, replicates: np.ndarray) -> AnyArray:
        """Whole replicates, in any order."""
        runs = np.split(replicates, np.flatnonzero(np.diff(replicates) != 1) + 1)
        parts = [self.read(slice(r[0], r[-1] + 1), slice(None), slice(None)) for r in runs]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def entries(self, columns: np.ndarray) -> sparse.csr_array | None:
        """These columns as the rows of a sparse matrix, or None if X is not stored as one."""
        return None

    def holding(self, columns: np.ndarray) -> Gatherer:
        """`gather`, for many calls among these columns. A source that needs a pass for them makes it once."""
        return self.gather

    def parallel_reads(self) -> AbstractContextManager[None]:
        """A context in which the threads of a pass may read any of this source's columns."""
        return nullcontext()

    def sample(self) -> list[AnyArray]:
        """Values by which hosts tell whether they hold the same X. Of a store, a corner is cheap to read."""
        rows, columns = (slice(0, min(size, SAMPLED_PLACES)) for size in self.shape[1:])
        return [self.read(slice(0, 1), rows, columns)]


def evenly_sampled(array: np.ndarray) -> np.ndarray:
    """A small array whole, or else an even grid of its values that includes its corners."""
    if array.size <= MOST_COMPARED:
        return array
    places = (
        np.linspace(0, size - 1, min(size, SAMPLED_PLACES), dtype=int) for size in array.shape
    )
    return array[np.ix_(*places)]
