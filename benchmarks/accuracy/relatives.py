"""The mixed model: beside GEMMA, and its false and true discoveries among relatives.

The mice are not distributed with the project. `SCREENING_DATA` names the folder of mice_gwas.npz, and
`SCREENING_REFERENCE` that of GEMMA's outputs for them.
"""

import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import special

import screening
from benchmarks.accuracy.rows import Figure, Row, Settings, Table, Target
from benchmarks.siblings import Genotypes, genetic_values, siblings

GENOME_WIDE = 5e-8
LEVELS = 1e-3, 1e-4, 1e-5, 1e-6
# A rate is held against its target only if so many rejections are expected.
LEAST_EXPECTED = 10
HERITABILITY = 0.5
CAUSAL = 200
GEMMA_HITS = 500
TRAITS = {"bmi": "Obesity.BMI", "hdl": "Biochem.HDL"}


class Population(NamedTuple):
    """Only odd chromosomes have effects, so every rejection on an even one is false."""

    name: str
    genotypes: Genotypes
    design: screening.Design

    @property
    def is_null(self) -> np.ndarray:
        return self.genotypes.chromosome % 2 == 0

    def genetic(self, rng: np.random.Generator, traits: int) -> np.ndarray:
        common = self.genotypes.counts.mean(axis=0) > 0.1
        among = np.flatnonzero(~self.is_null & common)
        values = genetic_values(rng, self.genotypes.counts, among, CAUSAL, traits)
        return HERITABILITY**0.5 * values

    def traits(self, rng: np.random.Generator, count: int, kind: str = "normal") -> np.ndarray:
        genetic = self.genetic(rng, count)
        liability = genetic + (1 - HERITABILITY) ** 0.5 * rng.standard_normal(genetic.shape)
        if kind == "normal":
            return liability
        if kind == "lognormal":
            return np.exp(liability)
        return 1.0 * (liability > special.ndtri(1 - float(kind.partition("%")[0]) / 100))


def tables(settings: Settings) -> Iterator[Table]:
    with tempfile.TemporaryDirectory() as folder:
        if "SCREENING_DATA" in os.environ:
            data = np.load(Path(os.environ["SCREENING_DATA"], "mice_gwas.npz"))
            numbers = np.where(data["chromosome"] == "X", "20", data["chromosome"]).astype(int)
            mice = _population("mice", Genotypes(data["X"], numbers), folder)
            if "SCREENING_REFERENCE" in os.environ:
                yield beside_gemma(mice, data, Path(os.environ["SCREENING_REFERENCE"]))
            yield false_loci(mice, settings.replicates(20))
        else:
            yield Table("The mice were left out, since SCREENING_DATA is not set", [])
        shrink = 10 if settings.quick else 1
        small = families("2,000 siblings", 2000 // shrink, 20_000 // shrink, folder)
        large = families("5,000 siblings", 5000 // shrink, 10_000 // shrink, folder)
        kinds = "normal", "lognormal", "20% cases", "2% cases"
        count = settings.replicates(100)
        rows = [rejections(small, kind, count) for kind in kinds]
        rows += [rejections(large, kind, count) for kind in ("normal", "2% cases")]
        yield Table("Rejections of null variants, over the nominal number", rows)
        unrelated = families("2,000 unrelated", 2000 // shrink, 5000 // shrink, folder, size=1)
        rows = [power(one, settings.replicates(40)) for one in (unrelated, small)]
        yield Table("The share of variants found at 5 × 10⁻⁸, if each explains 1.5%", rows)


def _population(name: str, genotypes: Genotypes, folder: str) -> Population:
    return Population(name, genotypes, genotypes.written(Path(folder, f"{name}.bed")))


def families(name: str, rows: int, columns: int, folder: str, size: int = 8) -> Population:
    """Allele frequencies are spread evenly on a log scale, from 0.2% to a half."""
    rng = np.random.default_rng(0)
    frequencies = np.exp(rng.uniform(np.log(0.002), np.log(0.5), columns))
    return _population(name, siblings(rng, rows, frequencies, size, 10), folder)


def beside_gemma(mice: Population, data: Any, reference: Path) -> Table:
    centred = mice.genotypes.counts - mice.genotypes.counts.mean(axis=0)
    kinship = centred @ centred.T / centred.shape[1]
    nulls = json.loads((reference / "gemma_null_mice.json").read_text())
    rows = []
    for title, trait, name, given in [
        ("BMI, GEMMA's kinship", "bmi", "bmi", kinship),
        ("HDL, GEMMA's kinship", "hdl", "hdl", kinship),
        ("HDL, chromosome 1 left out", "hdl", "hdl_loco1", True),
    ]:
        y = data["Y"][:, data["response_names"].tolist().index(TRAITS[trait])]
        options: dict[str, Any] = {"covariates": data["sex"], "missing": "allow"}
        hits: Any = screening.screen(mice.design, y, GEMMA_HITS, kinship=given, **options)
        gemma = np.genfromtxt(reference / f"gemma_lmm_mice_{name}.csv", delimiter=",", names=True)
        listed = hits.indices < len(gemma)
        gemma = gemma[hits.indices[listed]]
        errors = {
            "log₁₀ p": hits.neg_log10_p[listed] + np.log10(gemma["p_wald"]),
            "β, in standard errors": (hits.beta[listed] - gemma["beta"]) / gemma["se"],
            "se, relative": hits.se[listed] / gemma["se"] - 1,
            "heritability": hits.heritability - nulls[trait]["pve"],
        }
        figures = {"hits": Figure(int(listed.sum()))} | {
            heading: Figure(float(f"{np.abs(error).max():.1g}"), target=Target(most=0.01))
            for heading, error in errors.items()
        }
        rows.append(Row(title, figures))
    return Table("The largest differences from GEMMA, on the mice", rows)


def false_loci(mice: Population, count: int) -> Table:
    rows = []
    for kind in ("normal", "20% cases"):
        Y = mice.traits(np.random.default_rng(1), count, kind)
        figures = {}
        kinship: Any
        for heading, kinship, target in [
            ("default", "auto", Target(most=-(-count // 20))),
            ("`kinship=False`", False, None),
        ]:
            hits = screening.screen(mice.design, Y, p=GENOME_WIDE, kinship=kinship, **_family(kind))
            is_false = (hits.indices >= 0) & mice.is_null[hits.indices]
            is_true = (hits.indices >= 0) & ~is_false
            figures[f"false, {heading}"] = Figure(int(is_false.any(axis=1).sum()), target=target)
            figures[f"true, {heading}"] = Figure(int(is_true.any(axis=1).sum()))
        rows.append(Row(f"mice, {kind}", figures, count))
    return Table("Traits with a locus at 5 × 10⁻⁸, on chromosomes without effects and with", rows)


def _family(kind: str) -> dict[str, Any]:
    return {"family": "binomial" if "cases" in kind else "gaussian"}


def rejections(population: Population, kind: str, count: int) -> Row:
    Y = population.traits(np.random.default_rng(2), count, kind)
    tests = count * np.count_nonzero(population.is_null)
    figures = {}
    for kinship, levels in (("auto", LEVELS), (False, LEVELS[1:2])):
        hits: Any = screening.screen(
            population.design, Y, p=levels[0], kinship=kinship, **_family(kind)
        )
        evidence = hits.neg_log10_p[(hits.indices >= 0) & population.is_null[hits.indices]]
        for level in levels:
            found = int(np.count_nonzero(evidence >= -np.log10(level)))
            expected = level * tests
            target = Target(most=1.5) if kinship and expected >= LEAST_EXPECTED else None
            heading = f"{level:.0e}" + ", `kinship=False`" * (not kinship)
            figures[heading] = Figure(found / expected, max(found, 1) ** 0.5 / expected, target)
    return Row(f"{population.name}, {kind}", figures, count)


def power(population: Population, count: int) -> Row:
    """Ten variants of each trait are on even chromosomes, beside its polygenic background."""
    rng = np.random.default_rng(3)
    counts = population.genotypes.counts
    among = np.flatnonzero(population.is_null & (counts.mean(axis=0) > 0.2))
    planted = np.array([rng.choice(among, 10, replace=False) for _ in range(count)])
    effects = (counts[:, planted] / counts[:, planted].std(axis=0)).sum(axis=2)
    Y = 0.85**0.5 * population.traits(rng, count) + 0.015**0.5 * effects
    figures = {}
    for heading, kinship in (("`kinship=True`", True), ("`kinship=False`", False)):
        hits = screening.screen(population.design, Y, p=GENOME_WIDE, kinship=kinship)
        found = (hits.indices[:, None] == planted[..., None]).any(axis=2).mean(axis=1)
        figures[heading] = Figure(found.mean(), found.std(ddof=1) / count**0.5)
    return Row(population.name, figures, count)
