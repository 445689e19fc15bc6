"""A file of several gigabytes, PLINK genotypes, a sparse matrix, and fifty million interactions."""

import os
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import psutil
from scipy import sparse

import screening
from benchmarks.files import Files
from benchmarks.harness import OURS, Case, Contender, Skip
from benchmarks.machine import Machine
from benchmarks.screens import Call, draw, start_jax

COVARIATES, THRESHOLD = 10, 1e-5


def cases(machine: Machine, quick: bool) -> Iterator[Case]:
    shrink = 100 if quick else 1
    big, read = (
        partial(_npy, 1000, 2_000_000 // shrink),
        Contender("read the file", _read, floor=True),
    )
    size = f"{8 / shrink:g} GB .npy"
    yield Case(
        f"sources: screen an {size}",
        big,
        [Contender(OURS, _screen_file), read],
        _check_planted,
        targets={read.name: 1 / 1.5},
    )
    yield Case(
        f"sources: lasso path on an {size}", big, [Contender(OURS, _lasso_file)], _check_planted
    )
    for traits in (20, 1):
        yield Case(
            f"sources: .bed of 5,000 x {200_000 // shrink:,}, {COVARIATES} covariates, {traits} traits",
            partial(_bed, 5000, 200_000 // shrink, traits),
            [Contender(OURS, _command), Contender("plink2", _plink)],
            _check_statistics,
            targets={"plink2": 2 * (traits > 1)},
        )
    for form in ("csr", "csc"):
        for k in (None, 2000):
            yield Case(
                f"sources: {form} 20,000 x {500_000 // shrink:,} at 0.5%, "
                f"{f'top {k}' if k else 'all scores'}",
                partial(_sparse, 20_000, 500_000 // shrink, form),
                [
                    Contender(OURS, partial(_screen_sparse, k)),
                    Contender("f_regression", _f_regression),
                ],
                lambda _, found: None if set(found) == {0, 1, 2} else f"the best are {found}",
                targets={"f_regression": 2},
            )
    yield Case(
        f"sources: interactions of 200 x {10_000 // shrink:,}",
        partial(draw, (200, 10_000 // shrink)),
        [Contender(OURS, _screen_products)],
        lambda _, found: None if found == "x3*x70" else f"the best is {found}",
    )


def _npy(n: int, m: int) -> Files:
    block, files = draw((n, m // 40)), Files(tempfile.TemporaryDirectory(), np.empty(n))
    with files.path("X.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f4", "fortran_order": False, "shape": (n, m)}
        )
        for i in range(n):
            block[(i + 23 * np.arange(40)) % n].tofile(file)
    files.y[:] = block[:, :3].sum(axis=1) + draw((n,))
    return files


def _read(files: Files) -> Call:
    """The quickest way that we found: mapped, and multiplied on every core."""
    return lambda: files.y.astype("f") @ np.load(files.path("X.npy"), "r")


def _screen_file(files: Files) -> Call:
    start_jax()
    return _watched(
        lambda: screening.screen(screening.open_design(files.path("X.npy")), files.y).indices[:3]
    )


def _lasso_file(files: Files) -> Call:
    start_jax()
    path = files.path("X.npy")
    return _watched(
        lambda: screening.lasso_path(screening.open_design(path), files.y).at(10).indices
    )


def _watched(call: Call) -> Call:
    """Adds the peak of the process's own memory to the answer. The harness counts mapped pages too."""
    peak, process = [0], psutil.Process()

    def watch() -> None:
        while True:
            memory = process.memory_info()
            peak[0] = max(peak[0], memory.rss - getattr(memory, "shared", 0))
            time.sleep(0.01)

    threading.Thread(target=watch, daemon=True).start()
    return lambda: (call(), peak[0])


def _check_planted(files: Files, answer: tuple[np.ndarray, int]) -> str | None:
    found, peak = answer
    print(
        f"  {peak / 1e6:.0f} MB beyond the page cache; target 1,500 {'met' if peak < 1.5e9 else 'MISSED'}"
    )
    return None if set(found) == {0, 1, 2} else f"it found {found}"


def _bed(n: int, m: int, traits: int) -> Files:
    """Random calls, none of them missing, packed four to a byte."""
    rng, codes = np.random.default_rng(0), np.array([0, 2, 2, 3], np.uint8)
    packed = sum(codes[np.arange(256) >> shift & 3] << shift for shift in (0, 2, 4, 6))
    calls = np.asarray(packed, np.uint8)[rng.integers(0, 256, (m, n // 4), np.uint8)]
    Z, counts = rng.standard_normal((n, COVARIATES)), _counts(calls[:traits])
    files = Files(
        tempfile.TemporaryDirectory(), 0.2 * counts + Z[:, :1] + rng.standard_normal((n, traits))
    )
    files.path("g.bed").write_bytes(b"l\x1b\x01" + calls.tobytes())
    files.path("g.fam").write_text("".join(f"s{i} s{i} 0 0 0 -9\n" for i in range(n)))
    files.path("g.bim").write_text(
        "".join(f"{1 + 22 * j // m}\tv{j}\t0\t{j + 1}\tA\tC\n" for j in range(m))
    )
    files.write("y", files.y)
    files.write("z", Z)
    return files


def _counts(calls: np.ndarray) -> np.ndarray:
    """(n, variants), of the first allele."""
    return (
        np.array([2, 0, 1, 0])[calls[..., None] >> np.array([0, 2, 4, 6]) & 3]
        .reshape(len(calls), -1)
        .T
    )


def _command(files: Files) -> Call:
    """The whole command, with starting Python and reading every file, as for plink2."""
    import pandas

    command = f"screen g.bed y.tsv --covariates z.tsv -p {THRESHOLD} -o hits.tsv"

    def call() -> Any:
        files.run(f"screening {command}")
        hits = pandas.read_table(files.path("hits.tsv"))
        return {(r.response, r.name): (r.beta, r.se) for r in hits.itertuples()}

    return call


def _plink(files: Files) -> Call:
    import pandas

    if not shutil.which("plink2"):
        raise Skip("plink2 is not installed")
    command = "plink2 --bfile g --pheno y.tsv --covar z.tsv --glm hide-covar omit-ref"
    command += f" --pfilter {THRESHOLD} --threads {os.cpu_count()}"

    def call() -> Any:
        files.run(command)
        tables = {p.suffixes[0][1:]: pandas.read_table(p) for p in files.path("").glob("*.linear")}
        return {
            (trait, r.ID): (r.BETA, r.SE)
            for trait, hits in tables.items()
            for r in hits.itertuples()
        }

    return call


def _check_statistics(
    files: Files, found: dict[tuple[str, str], tuple[float, float]]
) -> str | None:
    """Every hit, against least squares; and both contenders must have the same hits."""
    (n, traits), Z = (
        files.y.shape,
        np.loadtxt(files.path("z.tsv"), skiprows=1, usecols=range(2, 2 + COVARIATES)),
    )
    calls, other = (
        np.memmap(files.path("g.bed"), np.uint8, "r", 3).reshape(-1, n // 4),
        files.path("hits"),
    )
    for (trait, variant), statistics in found.items():
        A = np.column_stack([_counts(calls[[int(variant[1:])]]), np.ones(n), Z])
        coef, squares = np.linalg.lstsq(A, files.y[:, int(trait[1:])])[:2]
        expected = coef[0], np.sqrt(squares[0] / (n - A.shape[1]) * np.linalg.inv(A.T @ A)[0, 0])
        if not np.allclose(statistics, expected, rtol=1e-5, atol=0):
            return f"{trait}, {variant} has {statistics}, not {expected}"
    if not other.exists():
        other.write_text(str(sorted(found)))
    return (
        None
        if len(found) >= traits and other.read_text() == str(sorted(found))
        else "the hits differ"
    )


def _sparse(n: int, m: int, form: str) -> tuple[Any, np.ndarray]:
    rng, each = np.random.default_rng(0), n // 200
    rows = 200 * np.arange(each, dtype=np.int32) + rng.integers(0, 200, (m, each), np.int32)
    X = sparse.csc_array(
        (rng.exponential(size=rows.size), rows.ravel(), each * np.arange(m + 1, dtype=np.int32)),
        (n, m),
    )
    return X.asformat(form), X[:, :3].sum(axis=1) + 0.3 * rng.standard_normal(n)


def _best_three(scores: np.ndarray) -> np.ndarray:
    return np.argpartition(np.abs(scores), -3)[-3:]


def _screen_sparse(k: int | None, data: tuple[Any, np.ndarray]) -> Call:
    start_jax()
    return lambda: (
        screening.screen(data[0], data[1], k).indices[:3]
        if k
        else _best_three(screening.scores(*data))
    )


def _f_regression(data: tuple[Any, np.ndarray]) -> Call:
    from sklearn.feature_selection import f_regression

    return lambda: _best_three(f_regression(*data)[0])


def _screen_products(X: np.ndarray) -> Call:
    start_jax()
    return lambda: screening.screen(
        screening.interactions(X), X[:, 3] * X[:, 70] + X[:, 0]
    ).to_dict()["name"][0]
