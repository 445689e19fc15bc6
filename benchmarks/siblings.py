"""Simulated genotypes of families, traits that they inherit, and PLINK files that hold them."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

import screening


class Genotypes(NamedTuple):
    counts: np.ndarray  # (n, m)
    chromosome: np.ndarray  # (m,), from 1

    def written(self, path: Path) -> screening.Design:
        """As a .bed, whose samples are s0, s1, … and whose variants are v0, v1, …."""
        from bed_reader import to_bed

        rows, columns = self.counts.shape
        samples = [f"s{i}" for i in range(rows)]
        properties = {
            "fid": samples,
            "iid": samples,
            "chromosome": self.chromosome.astype(str),
            "sid": [f"v{j}" for j in range(columns)],
            "bp_position": 1000 * np.arange(1, columns + 1),
        }
        to_bed(path, self.counts, properties=properties)
        return screening.open_design(path)


def siblings(
    rng: np.random.Generator, rows: int, frequencies: np.ndarray, size: int, chromosomes: int
) -> Genotypes:
    """Families of `size` full siblings, with one crossover in each chromosome that a parent passes on."""
    chromosome = 1 + chromosomes * np.arange(len(frequencies)) // len(frequencies)
    family = np.arange(rows) // size
    counts = np.zeros((rows, len(frequencies)), np.int8, order="F")
    for number in range(1, chromosomes + 1):
        own = np.flatnonzero(chromosome == number)
        for _ in ("mother", "father"):
            pair = rng.random((2, family[-1] + 1, len(own)), np.float32) < frequencies[own]
            before = np.arange(len(own)) < rng.integers(len(own), size=(rows, 1))
            first = before ^ (rng.random((rows, 1)) < 0.5)
            counts[:, own] += np.where(first, pair[0, family], pair[1, family])
    return Genotypes(counts, chromosome)


def genetic_values(
    rng: np.random.Generator, counts: np.ndarray, among: np.ndarray, causal: int, traits: int
) -> np.ndarray:
    """(n, traits) of variance 1, each from normal effects of `causal` of the columns listed."""
    values = np.column_stack(
        [
            counts[:, rng.choice(among, causal, replace=False)] @ rng.standard_normal(causal)
            for _ in range(traits)
        ]
    )
    return (values - values.mean(axis=0)) / values.std(axis=0)
