"""MAVE and tuned SiER, beside plain NumPy. R's packages for them are not in Debian or conda-forge."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np
from scipy import linalg

import screening
from benchmarks import plain
from benchmarks.harness import OURS, Case, Contender
from benchmarks.loops import on_all_cores
from benchmarks.machine import Machine
from benchmarks.screens import Call, start_jax
from benchmarks.sweep_inputs import Input

Data = tuple[np.ndarray, ...]
NUMPY = "NumPy"
FOLDS = 5
# The sweep's slowest calls: each one's input, its other arguments, and the most seconds on two cores.
CORNERS = {
    "spls": ("wide", (), 10),
    "mave_sier": ("tall", (1,), 18),
    "sparse_mave": ("tall", (1,), 8),
}
# Luo and Qi's grid, of n τ / max|X|² and λ.
PAIRS = list(
    zip(
        (5e-4, 1e-3, 5e-3, 0.01, 0.05, 0.1, 0.5, 1, 5),
        (0.005, 0.01, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35),
        strict=True,
    )
)


def cases(machine: Machine, quick: bool) -> Iterator[Case]:
    # With each shape, the most that the mean subspace error may be.
    shapes = {(1000, 200, 10): 0.5, (1, 1000, 20): 0.35, (1, 2000, 50): 0.45}
    for (replicates, n, m), error in ({(8, 200, 10): 0.7} if quick else shapes).items():
        yield Case(
            f"reduction: mave, {replicates:,} of {n:,} x {m}",
            partial(_two_indices, replicates, n, m),
            [Contender(OURS, _our_mave), Contender(NUMPY, _plain_mave)],
            partial(_check_bases, error),
            work={"fits": replicates},
            targets={NUMPY: 2},
        )
    yield Case(
        "reduction: tuned sier, 100 x 500, 3 responses",
        _linear_case,
        [Contender(OURS, _our_sier), Contender(NUMPY, _plain_sier)],
        _check_coef,
        targets={NUMPY: 2},
    )
    for name, (shape, arguments, seconds) in CORNERS.items():
        yield Case(
            f"reduction: {name}, {shape}",
            partial(Input.named, shape, quick),
            [Contender(OURS, partial(_our_corner, name, arguments))],
            _check_corner,
            most_seconds=None if quick else seconds,
            rounds=2,
        )


def _our_corner(name: str, arguments: tuple[int, ...], data: Input) -> Call:
    start_jax()
    function = getattr(screening, name)
    answer = "coef" if name == "spls" else "basis"
    return lambda: getattr(function(data.values, data.y, *arguments), answer)


def _check_corner(data: Input, weights: np.ndarray) -> str | None:
    """y depends on the difference of the first two columns."""
    cosine = abs(weights.flat[0] - weights.flat[1]) / 2**0.5 / np.linalg.norm(weights)
    return None if cosine > 0.99 else f"the cosine with the true direction is {cosine:.3f}"


def _two_indices(replicates: int, n: int, m: int) -> Data:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((replicates, n, m))
    return X, X[..., 0] / (0.5 + (X[..., 1] + 1.5) ** 2) + 0.5 * rng.standard_normal(
        (replicates, n)
    )


def _our_mave(data: Data) -> Call:
    start_jax()
    mave = screening.mave
    return lambda: mave(data[0], data[1], 2).basis


def _plain_mave(data: Data) -> Call:
    X, y = data
    return lambda: np.array(on_all_cores(lambda r: plain.mave(X[r], y[r], 2), len(X)))


def _check_bases(most: float, data: Data, bases: np.ndarray) -> str | None:
    apart = bases @ np.linalg.pinv(bases) - np.diag(np.arange(bases.shape[1]) < 2)
    error = np.linalg.norm(apart, axis=(1, 2)).mean()
    print(f"  subspace error {error:.3f}")
    return None if error <= most else f"the subspace error is {error:.2f}"


def _linear_case() -> Data:
    """Ahmed and Mohammad's case 1, in NumPy, since this process must not start JAX."""
    rng, B = np.random.default_rng(0), np.zeros((500, 3))
    B[:15, 0], B[15:45, 1], B[45:105, 2] = 1 / 15**0.5, 0.5 / 30**0.5, 0.25 / 60**0.5
    covariance = linalg.block_diag(linalg.toeplitz(0.3 ** np.arange(150)), 0.01 * np.eye(350))
    X = rng.multivariate_normal(np.zeros(500), covariance, 100, method="cholesky")
    noise = rng.multivariate_normal(np.zeros(3), linalg.toeplitz([1, 0.2, 0.04]) / 30, 100)
    return X, X @ B + noise, B, covariance


def _our_sier(data: Data) -> Call:
    start_jax()
    sier = screening.sier
    return lambda: sier(data[0], data[1]).coef


def _plain_sier(data: Data) -> Call:
    X, Y = data[:2]
    fold, jobs = np.arange(len(X)) % FOLDS, list(product(range(FOLDS), PAIRS))

    def coefficients(rows: np.ndarray, pair: tuple[float, float]) -> list[np.ndarray]:
        x, y = X[rows] - X[rows].mean(axis=0), Y[rows]
        A = plain.sier(x, y, 3, pair[0] * np.abs(X).max() ** 2 / len(x), pair[1], 3e-4)
        return [A[:, :k] @ np.linalg.lstsq(x @ A[:, :k], y)[0] for k in (1, 2, 3)]

    def losses(job: int) -> list[float]:
        rows = fold != jobs[job][0]
        x, y = (a[~rows] - a[rows].mean(axis=0) for a in (X, Y))
        return [((y - x @ coef) ** 2).sum() for coef in coefficients(rows, jobs[job][1])]

    def call() -> np.ndarray:
        table = np.reshape(on_all_cores(losses, len(jobs)), (FOLDS, -1)).sum(axis=0)
        pair, k = divmod(int(table.argmin()), 3)
        return coefficients(fold >= 0, PAIRS[pair])[k]

    return call


def _check_coef(data: Data, coef: np.ndarray) -> str | None:
    B, covariance = data[2:]
    error = 0.1 + np.trace((coef - B).T @ covariance @ (coef - B))
    print(f"  expected test error {error:.3f}")
    return None if error < 0.33 else f"the test error is {error:.2f}"
