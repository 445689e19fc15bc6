"""Passes that multiply X in float64, in tiles that keep its rows or its columns whole.

Arrays lead with the replicates.
"""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from screening._core.errors import InputError
from screening._data.design import Design
from screening._runtime.buffers import grown, to_length
from screening._runtime.compiling import fetched, padded
from screening._runtime.memory import check_fits, slices
from screening._runtime.resources import Resources
from screening._runtime.shards import Block, Device, even_spans
from screening._runtime.threads import one_blas_thread
from screening._sources.shards import boxes
from screening_kernels.linalg.products import AnyArray, matmul

# A shorter product runs well below a processor's speed.
LEAST_LENGTH = 1024
EVERYTHING = slice(None)


class Tile(NamedTuple):
    replicates: slice
    part: slice  # of the rows or of the columns
    values: AnyArray  # (replicates, rows, columns), padded with zeros


@dataclass(frozen=True)
class Tiles:
    """Some replicates of X under the weights (R, n) of one group of rows, which may be padded."""

    design: Design
    first_replicate: int
    weights: np.ndarray
    resources: Resources

    def each_tile(
        self,
        axis: int,
        work: Callable[[Tile], Iterable[np.ndarray]],
        label: str,
        *tables: np.ndarray,
    ) -> None:
        """Cuts the rows (axis 1) or the columns (axis 2), and keeps the other axis whole.

        `work` writes to `tables` of zeros, which in the end have the part of every host.
        """
        placement = self.resources.placement
        if axis == 2:
            placement.add_up(lambda: self._visit(axis, work, label), *tables)
            return
        with placement.reading_whole_rows():
            self._visit(axis, work, label)

    def _visit(self, axis: int, work: Callable[[Tile], Iterable[np.ndarray]], label: str) -> None:
        shape, first, resources = self.design.source.shape, self.first_replicate, self.resources
        shards = resources.placement.shards_of(
            self.design.source, range(first, first + len(self.weights))
        )
        if axis == 1:
            shards = _by_rows(shards, shape[1])
        replicates, extent = (span.size for span in next(iter(shards.values())))
        cells = resources.placement.tile_cells
        affordable = resources.memory.tile_size(32 * shape[3 - axis])
        most = max(min(max(cells // shape[3 - axis], LEAST_LENGTH), affordable), 1)
        length = padded(-(-extent // len(slices(extent, most))), 8)
        count, weighed = min(replicates, max(most // length, 1)), self.weights[:, : shape[1]].all()

        def read(place: tuple[Device, slice, slice]) -> None:
            device, r, part = place
            box = (r, part, EVERYTHING) if axis == 1 else (r, EVERYTHING, part)
            # A NaN or an infinity shows in the results, unless its row has no weight.
            values = (self.design.source.read if weighed else self.design.finite_block)(*box)
            size = (
                (count, length, shape[2]) if axis == 1 else (count, self.weights.shape[1], length)
            )
            with jax.default_device(device):
                found = work(
                    Tile(slice(r.start - first, r.stop - first), part, grown(values, size))
                )
            if not all(np.isfinite(array).all() for array in found):
                self.design.finite_block(*box)
                raise InputError(
                    "X's values are too large to square; rescale it, or standardise it"
                )

        resources.map(read, boxes(shards, count, length), label)

    def summed(
        self, axis: int, terms: Callable[[Tile], Any], label: str, *tables: np.ndarray
    ) -> Any:
        """The total over all tiles, for each replicate, of a tuple of arrays."""
        totals: list[Any] = []
        lock = threading.Lock()

        def add(tile: Tile) -> Any:
            found, r = fetched(terms(tile)), tile.replicates
            with lock:
                if not totals:
                    totals.append(
                        jax.tree.map(lambda a: np.zeros((len(self.weights), *a.shape[1:])), found)
                    )
                for total, term in zip(totals[0], found, strict=True):
                    total[r] += term[: r.stop - r.start]
            return found

        with one_blas_thread():
            self.each_tile(axis, add, label, *tables)
        if axis == 2:
            for total in totals[0]:
                total[...] = self.resources.placement.total(total)
        return totals[0]

    def gram(self, z: AnyArray, of_columns: bool = False) -> AnyArray:
        """On a CPU through a NumPy view, since BLAS knows that z zᵀ is symmetric and does half the work."""
        z = self.resources.placement.for_products(z)
        with np.errstate(all="ignore"):
            return matmul(z.mT, z) if of_columns else matmul(z, z.mT)


def _by_rows(shards: dict[Device, Block], rows: int) -> dict[Device, Block]:
    """With rows in place of the columns. Devices that share their replicates divide the rows."""
    shared = len({shard.replicates for shard in shards.values()}) == 1
    spans = (
        even_spans(range(rows), len(shards)) if shared else even_spans(range(rows), 1) * len(shards)
    )
    return {
        d: Block(shard.replicates, i) for (d, shard), i in zip(shards.items(), spans, strict=True)
    }


def of_tile(array: np.ndarray, tile: Tile) -> np.ndarray:
    """The tile's replicates, repeated to fill its padding."""
    own, count = array[tile.replicates], len(tile.values)
    return own if len(own) == count else np.resize(own, (count, *array.shape[1:]))


def cut_like(array: np.ndarray, tile: Tile, axis: int = 1) -> np.ndarray:
    """The same for an array whose last axis is the one that was cut, with zeros in the padding."""
    return to_length(of_tile(array[..., tile.part], tile), tile.values.shape[axis])


def gram_bytes(design: Design) -> int:
    """For the Gram matrix of X's shorter side, and its decomposition."""
    size = 56 * min(design.shape[-2:]) ** 2
    check_fits(size, "the Gram matrix and its decomposition", "screen X first, or use lasso_path")
    return size
