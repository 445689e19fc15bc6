"""What the screening suites share: the data, the contenders and the float64 check."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

import screening
from benchmarks.harness import OURS, Contender

Call = Callable[[], Any]
# Peers that sum in float32 may swap columns whose correlations are this close.
TOLERANCE = 1e-5


def draw(shape: tuple[int, ...], dtype: str = "float32") -> np.ndarray:
    """Standard normal values, or genotypes 0, 1 and 2 for an integer type."""
    flat = np.empty(math.prod(shape), dtype)

    def fill(start: int) -> None:
        part, rng = flat[start : start + 2**22], np.random.default_rng([start, *shape])
        if flat.dtype.kind == "f":
            part[:] = rng.standard_normal(len(part), np.float32)
        else:
            part[:] = rng.integers(0, 3, len(part), np.int8)

    with ThreadPoolExecutor() as pool:
        list(pool.map(fill, range(0, len(flat), 2**22)))
    return flat.reshape(shape)


def correlations(X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """(…, q, m) in float64, from X (…, n, m) and Y (…, n, q)."""

    def unit(v: np.ndarray) -> np.ndarray:
        v = v - v.mean(axis=-2, keepdims=True, dtype=float)
        return v / np.sqrt(np.einsum("...nm,...nm->...m", v, v))[..., None, :]

    responses, step = unit(Y).mT, 2**13
    starts = range(0, X.shape[-1], step)
    return np.concatenate([responses @ unit(X[..., j : j + step]) for j in starts], axis=-1)


@dataclass
class Problem:
    """The top k for each column of Y."""

    X: np.ndarray
    Y: np.ndarray
    k: int

    @classmethod
    def drawn(
        cls,
        n: int,
        m: int,
        k: int,
        q: int = 1,
        dtype: str = "float32",
        order: str = "C",
    ) -> "Problem":
        X = draw((n, m), dtype) if order == "C" else draw((m, n), dtype).T
        Y = X[:, :q] + 3 * draw((n, q))
        return cls(X, Y.astype(np.result_type(X, np.float32)), min(k, m))

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.abs(correlations(self.X, self.Y))

    @cached_property
    def best(self) -> np.ndarray:
        return -np.sort(np.partition(-self.sizes, self.k - 1, axis=1)[:, : self.k], axis=1)

    def check(self, indices: np.ndarray) -> str | None:
        indices = indices.reshape(self.best.shape)
        error = np.abs(np.take_along_axis(self.sizes, indices, axis=1) - self.best).max()
        distinct = np.diff(np.sort(indices, axis=1)).all()
        return None if error <= TOLERANCE and distinct else f"the ranking is off by {error:.1e}"


def best_first(table: np.ndarray, k: int) -> np.ndarray:
    sizes = np.abs(table, out=table)
    top = np.argpartition(sizes, -k, axis=-1)[..., -k:]
    return np.take_along_axis(top, np.argsort(-np.take_along_axis(sizes, top, -1)), -1)


def start_jax() -> None:
    """Import and start the back end, which a first call should not be charged for."""
    import jax

    jax.block_until_ready(jax.device_put(0))
    screening.screen  # noqa: B018


def _ours(problem: Problem) -> Call:
    start_jax()
    return lambda: screening.screen(problem.X, problem.Y, problem.k).indices


def _prepared(problem: Problem) -> Call:
    start_jax()
    design = screening.prepare(problem.X)
    return lambda: screening.screen(design, problem.Y, problem.k).indices


def _r_regression(problem: Problem) -> Call:
    from sklearn.feature_selection import r_regression

    return lambda: best_first(r_regression(problem.X, problem.Y[:, 0]), problem.k)


def _numpy(problem: Problem) -> Call:
    def call() -> np.ndarray:
        X = problem.X - problem.X.mean(axis=0, dtype=problem.Y.dtype)
        table = (problem.Y - problem.Y.mean(axis=0)).T @ X
        table /= np.sqrt(np.einsum("nm,nm->m", X, X))
        return best_first(table, problem.k)

    return call


def _read(problem: Problem) -> Call:
    X = problem.X
    if X.dtype.kind != "f":  # BLAS has no integer product, so it reads as many bytes of floats
        X = np.ones((len(X), X.shape[1] * X.itemsize // 4), np.float32)
    y = np.ones(len(X), X.dtype)
    return lambda: y @ X


SCREEN = Contender(OURS, _ours)
PREPARED = Contender("screening, prepared", _prepared)
SKLEARN = Contender("scikit-learn", _r_regression)
NUMPY = Contender("NumPy", _numpy)
READ = Contender("one read", _read, floor=True)
