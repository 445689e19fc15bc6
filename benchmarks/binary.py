"""A scan of rare binary traits, from the files to calibrated p-values and odds ratios, beside plink2."""

import os
import shutil
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas
from scipy import special

from benchmarks.files import Files
from benchmarks.harness import OURS, Case, Contender, Skip, Timed
from benchmarks.machine import Machine
from benchmarks.screens import Call
from benchmarks.siblings import siblings

ROWS, COVARIATES, THRESHOLD = 5000, 10, 1e-4
SCREEN = f"screen g.bed y.tsv --covariates z.tsv --family binomial -p {THRESHOLD} -o hits.tsv"
PLINK = "plink2 --bfile g --no-psam-pheno --pheno y.tsv --1 --covar z.tsv"
GLM = "--glm hide-covar firth-fallback cc-residualize omit-ref"


def cases(machine: Machine, quick: bool) -> Iterator[Case]:
    columns = 500 if quick else 50_000
    for traits, target in (1, 1), (20, 2):
        yield Case(
            f"binary: .bed of {ROWS:,} x {columns:,}, {COVARIATES} covariates, {traits} traits",
            partial(_files, columns, traits),
            [Contender(OURS, _command), Contender("plink2", _plink)],
            _check,
            targets={"plink2": target},
            rounds=1,
        )


def _files(columns: int, traits: int) -> Files:
    """About 2.5% are cases, and the first variant triples the odds. Frequencies fall to 0.1%."""
    rng = np.random.default_rng(0)
    frequencies = np.append(0.3, rng.permutation(np.geomspace(0.001, 0.5, columns - 1)))
    genotypes = siblings(rng, ROWS, frequencies, 1, 22)
    Z = rng.standard_normal((ROWS, COVARIATES))
    risk = special.expit(-4.7 + 0.5 * Z[:, :1] + 1.1 * genotypes.counts[:, :1])
    files = Files.of(1 * (rng.random((ROWS, traits)) < risk))
    genotypes.written(files.path("g.bed"))
    files.write("y", files.y)
    files.write("z", Z)
    return files


def _command(files: Files) -> Call:
    def call() -> Timed:
        seconds = files.run(f"screening {SCREEN}")
        hits = pandas.read_table(files.path("hits.tsv"))
        return Timed(seconds, hits[hits["name"] == "v0"]["beta"].to_numpy())

    return call


def _plink(files: Files) -> Call:
    if not shutil.which("plink2"):
        raise Skip("plink2 is not installed")

    def call() -> Timed:
        seconds = files.run(f"{PLINK} {GLM} --pfilter {THRESHOLD} --threads {os.cpu_count()}")
        hits = pandas.concat(map(pandas.read_table, files.path("").glob("*.hybrid")))
        return Timed(seconds, np.log(hits[hits["ID"] == "v0"]["OR"].to_numpy(float)))

    return call


def _check(files: Files, effects: np.ndarray) -> str | None:
    is_right = len(effects) == files.y.shape[1] and abs(effects.mean() - 1.1) < 0.3
    return None if is_right else f"the planted variant's effects are {effects}"
