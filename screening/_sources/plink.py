"""X as PLINK 1 genotypes: counts of the first allele. A missing call takes the variant's mean."""

import threading
from collections.abc import Callable
from copy import copy
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

import jax
import numpy as np

from screening._core.errors import InputError, optional, reading
from screening._runtime.compiling import compiled
from screening._runtime.resources import Resources
from screening._runtime.shards import Block, Device
from screening._runtime.threads import cores
from screening._sources.chunked import Box, ChunkedSource
from screening._sources.packed_calls import PackedMoments, as_words
from screening._sources.scanning import Scan, scan_moments
from screening._sources.source import Reader, Source
from screening_kernels.linalg.products import AnyArray, matmul
from screening_kernels.scan.genotypes import mean_calls, unpacked

T = TypeVar("T")

# Enough to pay for the tables that they share, and few enough that their sums stay in cache.
MOST_VARIANTS = 2**12


class BedSource(ChunkedSource):
    by_column = True
    fills = True  # whether a missing call takes its variant's mean, or is NaN

    def __init__(self, path: Path, samples: int, variants: int) -> None:
        self.name = str(path.resolve())
        self.shape = 1, samples, variants
        self.dtype = np.dtype(np.float32)
        self.chunks = samples, 1
        self._expansion_bytes = samples // 4
        self.last = threading.local()
        expected = 3 + variants * -(-samples // 4)
        if (size := path.stat().st_size) != expected:
            raise InputError(
                f"{path} has {size:,} bytes, but {samples:,} samples and {variants:,} variants take "
                f"{expected:,}; it is truncated, or its .fam or .bim belongs to other data"
            )
        with reading(path, "its start"), path.open("rb") as file:
            if file.read(3) != b"l\x1b\x01":
                raise InputError(
                    f"{path} does not start as a variant-major .bed does; write it with plink --make-bed"
                )
        open_bed = optional("bed_reader", "a .bed file").open_bed
        with reading(self.name, "its first bytes"):
            self.bed = open_bed(path.resolve(), samples, variants, num_threads=1)

    def _unfilled(self) -> Source:
        source = copy(self)
        source.fills = False
        return source

    def load(self, *box: slice) -> np.ndarray:
        return self._variants(box[2]).T[None, box[1]]

    def gather(self, replicates: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """A table unpacks six times faster than the reader, and a mixed model gathers all of X often."""
        values = _four_calls().take(self._packed()[columns], mode="wrap")
        values = values.view(np.float32)[:, : self.shape[1]]
        if self.fills:
            _fill(values)
        return values

    def _filled(self, weights: np.ndarray, resources: Resources) -> Source:
        return self

    def _may_hold(self, box: Box) -> bool:
        """A variant's mean needs all its calls, so they are read in any case."""
        return (box[2].stop - box[2].start) * self.shape[1] <= 2**27

    def _variants(self, which: slice | np.ndarray) -> np.ndarray:
        with reading(self.name, "its genotypes"):
            values = self.bed.read(np.s_[:, which], "float32").T
        if self.fills:
            _fill(values)
        return values

    def _packed(self) -> np.ndarray:
        """The file's bytes, as (variants, bytes)."""
        _, samples, variants = self.shape
        with reading(self.name, "its genotypes"):
            return np.asarray(np.memmap(self.name, np.uint8, "r", 3, (variants, -(-samples // 4))))

    def _expanding(self, device: Device) -> Reader:
        """Whole variants cross, packed. They are held while tiles are cut from their rows."""
        packed = self._packed()
        samples = self.shape[1]
        lock = threading.Lock()

        @lru_cache(cores())
        def sent(first: int, end: int) -> tuple[jax.Array, AnyArray]:
            words = jax.device_put(as_words(packed[first:end], samples), device)
            if not self.fills:
                return words, np.full(1, np.nan, np.float32)
            return words, compiled(mean_calls, samples=samples)(words)

        def read(replicates: slice, rows: slice, columns: slice) -> jax.Array:
            with lock:
                variants = sent(columns.start, columns.stop)
            return compiled(unpacked, count=rows.stop - rows.start)(*variants, np.int64(rows.start))

        return read

    def scan(
        self, scan: Scan[T], consume: Callable[[Block, T], None], resources: Resources
    ) -> None:
        """A CPU multiplies the calls without unpacking them."""
        if not resources.placement.shares_memory:
            return super().scan(scan, consume, resources)
        packed = self._packed()
        moments = PackedMoments(scan.vectors)
        most = min(MOST_VARIANTS, max(resources.memory.tile_size(moments.variant_bytes), 16))
        return scan_moments(
            self, scan, consume, resources, lambda j: moments(packed[j], most), most
        )


def _fill(calls: np.ndarray) -> np.ndarray:
    """Put each variant's mean in its missing calls, and return the means."""
    ones = np.ones(calls.shape[1], np.float32)
    means = matmul(calls, ones) / len(ones)
    if np.isnan(means).any():
        cells = np.divmod(np.flatnonzero(np.isnan(calls)), len(ones))
        calls[cells] = 0
        called = len(ones) - np.bincount(cells[0], minlength=len(calls))
        means = matmul(calls, ones) / np.maximum(called, 1).astype(np.float32)
        calls[cells] = means[cells[0]]
    return means


def _four_calls() -> np.ndarray:
    """Each byte's calls in float32, lowest bits first, as one item."""
    codes = np.arange(256)[:, None] >> np.arange(0, 8, 2) & 3
    return np.array([2, np.nan, 1, 0], np.float32)[codes].view(np.complex128).ravel()
