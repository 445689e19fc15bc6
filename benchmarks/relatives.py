"""The mixed model, from the files to the list of hits, beside GEMMA and BOLT-LMM.

They need `gemma` and `bolt` on the path. Both take one trait at a time, so their time for several is
that many times their time for the first. GEMMA leaves no chromosome out, which spares it work.
"""

import os
import shutil
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from benchmarks.files import Files
from benchmarks.harness import OURS, Case, Contender, Skip, Timed
from benchmarks.machine import Machine
from benchmarks.screens import Call
from benchmarks.siblings import genetic_values, siblings

THRESHOLD = 5e-8
FAMILY = 4
CHROMOSOMES = 22
# The shares of a trait's variance: of the one variant that is to be found, and of a thousand others.
PLANTED = 0.08
POLYGENIC = 0.4


def cases(machine: Machine, quick: bool) -> Iterator[Case]:
    columns = 2200 if quick else 50_000
    gemma = Contender("GEMMA", _gemma)
    bolt = Contender("BOLT-LMM", _bolt)
    for rows, traits, peer, target in [
        (2000, 1, gemma, 10),
        (5000, 1, bolt, 1),
        (5000, 20, bolt, 5),
    ]:
        rows = rows // 2 if quick else rows
        yield Case(
            f"relatives: .bed of {rows:,} x {columns:,}, {traits} traits, beside {peer.name}",
            partial(_files, rows, columns, traits),
            [Contender(OURS, _command), peer],
            _check,
            targets={peer.name: target},
            rounds=1,
        )


def _files(rows: int, columns: int, traits: int) -> Files:
    rng = np.random.default_rng(0)
    genotypes = siblings(rng, rows, rng.uniform(0.1, 0.5, columns), FAMILY, CHROMOSOMES)
    y = POLYGENIC**0.5 * genetic_values(rng, genotypes.counts, np.arange(columns), 1000, traits)
    y += PLANTED**0.5 * genetic_values(rng, genotypes.counts, np.array([0]), 1, traits)
    y += (1 - PLANTED - POLYGENIC) ** 0.5 * rng.standard_normal(y.shape)
    files = Files.of(y)
    genotypes.written(files.path("g.bed"))
    files.write("y", y)
    np.savetxt(files.path("y.txt"), y[:, 0])
    return files


def _table(files: Files, name: str) -> Any:
    import pandas

    return pandas.read_table(files.path(name))


def _command(files: Files) -> Call:
    command = f"screening screen g.bed y.tsv --kinship -p {THRESHOLD} -o hits.tsv"

    def call() -> Timed:
        seconds = files.run(command)
        return Timed(
            seconds, _table(files, "hits.tsv").groupby("response")["name"].first().tolist()
        )

    return call


def _peer(files: Files, commands: list[str], output: str, name: str, p: str) -> Call:
    if not shutil.which(program := commands[0].split()[0]):
        raise Skip(f"{program} is not installed")
    traits = files.y.shape[1]

    def call() -> Timed:
        seconds = files.run(*commands)
        table = _table(files, output)
        return Timed(traits * seconds, [table[name][table[p].astype(float).idxmin()]] * traits)

    return call


def _gemma(files: Files) -> Call:
    start = "gemma -bfile g -p y.txt -outdir ."
    commands = [f"{start} -gk 1 -o K", f"{start} -k K.cXX.txt -lmm 1 -o gemma"]
    return _peer(files, commands, "gemma.assoc.txt", "rs", "p_wald")


def _bolt(files: Files) -> Call:
    command = "bolt --bfile g --phenoFile y.tsv --phenoCol y0 --lmmInfOnly --statsFile bolt.tsv"
    command += f" --numThreads {os.cpu_count()}"
    return _peer(files, [command], "bolt.tsv", "SNP", "P_BOLT_LMM_INF")


def _check(files: Files, best: list[str]) -> str | None:
    return None if best == ["v0"] * files.y.shape[1] else f"the best variants are {best}"
