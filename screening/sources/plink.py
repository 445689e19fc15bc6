"""X as PLINK 1 genotypes: counts of the first allele. A missing call takes the variant's mean."""

import threading
from pathlib import Path
from typing import Any

import numpy as np

from screening.errors import InputError, optional, reading
from screening.resources import Resources
from screening.sources.chunked import Box, ChunkedSource
from screening.sources.source import Gatherer, Source

MISSING = -127
BIM = ["chromosome", "name", "centimorgans", "position", "counted_allele", "other_allele"]


class BedSource(ChunkedSource):
    by_column = True

    def __init__(self, path: Path, samples: int, variants: int) -> None:
        self.name, self.shape, self.dtype = str(path), (1, samples, variants), np.dtype(np.float32)
        self.chunks, self.last = (samples, 1), threading.local()
        expected = 3 + variants * -(-samples // 4)
        if (size := path.stat().st_size) != expected:
            raise InputError(
                f"{path} has {size:,} bytes, but {samples:,} samples and {variants:,} variants take "
                f"{expected:,}; it is truncated, or its .fam or .bim belongs to other data"
            )
        open_bed = optional("bed_reader", "a .bed file").open_bed
        with reading(self.name, "its first bytes"):
            self.bed = open_bed(path, samples, variants, num_threads=1)

    def load(self, box: Box) -> np.ndarray:
        return self._variants(box[2]).T[None, box[1]]

    def gather(self, replicates: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return self._variants(columns).astype(np.float32, copy=False)

    def holding(self, columns: np.ndarray) -> Gatherer:
        return self.gather

    def filled(self, weights: np.ndarray, resources: Resources) -> Source:
        return self

    def _may_hold(self, edges: list[tuple[int, int]]) -> bool:
        """A variant's mean needs all its calls, so they are read in any case."""
        return (edges[2][1] - edges[2][0]) * self.shape[1] <= 2**27

    def _variants(self, which: Any) -> np.ndarray:
        with reading(self.name, "its genotypes"):
            calls = self.bed.read(np.s_[:, which], "int8").T
        values = calls.astype(np.float32)
        if calls.min(initial=0) == MISSING:
            gaps = np.flatnonzero(calls == MISSING)
            variant = gaps // calls.shape[1]
            absent = np.bincount(variant, minlength=len(calls))
            means = (calls.sum(axis=1, dtype=np.int32) - MISSING * absent) / np.maximum(
                calls.shape[1] - absent, 1
            )
            values.ravel()[gaps] = means[variant]
        return values


def read_plink(path: Path) -> tuple[BedSource, Any, dict[str, np.ndarray]]:
    """The genotypes, the samples' IDs, and the variants' descriptions."""
    pandas = optional("pandas", "a .bed file")

    def companion(suffix: str, **types: Any) -> Any:
        with reading(file := path.with_suffix(suffix), "its lines"):
            table = pandas.read_csv(
                file, sep=r"\s+", header=None, dtype=str, keep_default_na=False, quoting=3
            )
            if table.shape[1] != 6 or (short := table[5] == "").any():
                line = short.argmax() + 1 if table.shape[1] == 6 else 1
                raise InputError(
                    f"{file} does not have six fields on line {line}; it is truncated or not PLINK's"
                )
            return table.set_axis(BIM, axis=1).astype(types) if types else table

    fam, bim = companion(".fam"), companion(".bim", position=int)
    ids = fam[1] if fam[1].is_unique else fam[0] + "_" + fam[1]
    if (repeats := ids.duplicated()).any():
        raise InputError(
            f"{path.with_suffix('.fam')} repeats the sample {fam[1][repeats.argmax()]!r} on line "
            f"{repeats.argmax() + 1}; give each sample its own ID"
        )
    variants = {
        name: bim[name].to_numpy(int if name == "position" else object)
        for name in BIM
        if name != "centimorgans"
    }
    return BedSource(path, len(fam), len(bim)), ids.to_numpy(object), variants
