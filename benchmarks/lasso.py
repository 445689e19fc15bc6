"""Lasso paths: one large problem, many responses, cross-validation and many replicates."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy import sparse

import screening
from benchmarks import peers
from benchmarks.harness import OURS, Case, Contender
from benchmarks.lassos import Paths
from benchmarks.machine import Machine
from benchmarks.screens import Call, start_jax
from screening._cli.benchmark.jobs import GAP, PATH, THREE
from screening._linear.coefficients import Sparse

FOLDS = 10
EVERY_PEER = [peers.GLMNET, peers.ADELIE, peers.CELER, peers.SKGLM, peers.SKLEARN]


def cases(machine: Machine, quick: bool) -> Iterator[Case]:
    n, m, replicates = (50, 1000, 32) if quick else (500, 100_000, 4096)
    size, wide = f"{n} x {m:,}", partial(Paths.drawn, (1, n, m), PATH)

    def case(
        name: str, data: partial[Paths], rivals: list[Contender], target: float = 0, **more: float
    ) -> Case:
        return Case(
            f"lasso: {name}",
            data,
            [Contender(OURS, partial(_ours, machine.has_gpu)), *rivals],
            Paths.check,
            targets={rival.name: target for rival in rivals},
            most_memory=more.get("most_memory"),
        )

    for correlation in (0, 0.4, 0.8):
        yield case(
            f"path, {size}, correlation {correlation}", partial(wide, correlation), EVERY_PEER, 3
        )
    yield case(f"logistic path, {size}", partial(wide, family="binomial"), [peers.GLMNET], 2)
    small = partial(Paths.drawn, (replicates, 20, 1000), THREE)
    yield case(f"{replicates:,} replicates of 20 x 1,000, 3 penalties", small, EVERY_PEER, 10)
    yield case(
        f"{FOLDS}-fold cross-validation, {size}",
        partial(lambda: wide().with_folds(FOLDS)),
        [peers.GLMNET],
        4,
    )
    yield case(f"64 responses, {size}", partial(wide, responses=64), [peers.GLMNET], 4)
    rows = 2 * n if machine.has_gpu else n
    for columns in (m, 10 * m):
        data = partial(Paths.drawn, (1, rows, columns), PATH, dtype="float32")
        most = {"most_memory": rows * columns} if columns > m and not machine.has_gpu else {}
        yield case(f"float32 path, {rows:,} x {columns:,}", data, [], **most)


class Answer:
    """Our result, read as the sparse table only when it is judged."""

    def __init__(self, path: screening.Path) -> None:
        self.path = path

    def __reduce__(self) -> tuple:
        stored = self.path._coefficients
        assert isinstance(stored, Sparse)
        entries, (problems, length, columns) = stored.entries, stored.shape
        return sparse.csr_array, (
            (entries.coef, (entries.row, entries.column)),
            (problems * length, columns),
        )


def _ours(resident: bool, paths: Paths) -> Call:
    start_jax()
    X, y = (paths.X, paths.y) if len(paths.X) > 1 else (paths.X[0], paths.y.T)
    X = screening.prepare(X) if resident else X
    lasso_path, lasso_cv = screening.lasso_path, screening.lasso_cv
    if np.isnan(y).any():
        folds = np.arange(len(y)) % FOLDS
        return lambda: Answer(lasso_cv(X, y[:, 0], paths.alphas[0], folds=folds, tol=GAP).path)
    return lambda: Answer(lasso_path(X, y, paths.alphas, family=paths.family, tol=GAP))
