"""Two-level designs of ±1 for any number of runs and factors."""

from functools import cache

import numpy as np

from screening._directions import aliasing

# A design is good enough once its E(s²) is within this factor of the lower bound.
NEAR_BOUND = 1.02
MOST_STARTS = 30
MOST_SWEEPS = 15
# The columns that the exchanges may visit for one design, at up to `CHEAP_RUNS` runs.
MOST_VISITS = 10_000
CHEAP_RUNS = 256


def orthogonal(runs: int, factors: int, rng: np.random.Generator) -> np.ndarray:
    """Distinct columns (runs, factors) that are orthogonal if they can be, or else nearly so.

    Hadamard matrices give the first design. Unless its E(s²) is near the lower bound, exchanges
    improve it and some random designs, and the best is kept.
    """
    if factors >= aliasing.balanced_patterns(runs):
        return random(runs, factors, rng)
    best = _stacked(runs, factors, rng)
    if factors >= runs:
        best = aliasing.distinct_balanced(runs, factors, rng, best)
    enough = NEAR_BOUND * aliasing.least_squared_products(runs, factors)
    sweeps = int(MOST_VISITS / factors / max(runs / CHEAP_RUNS, 1) ** 2)
    for start in range(min(MOST_STARTS, -(-sweeps // MOST_SWEEPS))):
        if aliasing.squared_products(best) <= enough:
            break
        rival = aliasing.distinct_balanced(runs, factors, rng, None if start else best)
        best = min(best, aliasing.exchanged(rival, min(sweeps, MOST_SWEEPS)), key=_aliasing)
    return rng.permutation(best, axis=1)


def random(runs: int, factors: int, rng: np.random.Generator) -> np.ndarray:
    """Random balance: each column is half +1 and half −1, in an order that no other has."""
    if factors >= aliasing.balanced_patterns(runs):
        return rng.permutation(aliasing.every_pattern(runs, factors, rng), axis=1)
    return aliasing.distinct_balanced(runs, factors, rng)


def _stacked(runs: int, factors: int, rng: np.random.Generator) -> np.ndarray:
    """Columns of a Hadamard matrix, and for more factors than that has, of its rows in other orders.

    Where no Hadamard matrix has that many runs, a few rows of the next one are left out.
    """
    columns = _hadamard(next_orthogonal(runs))[:runs, 1:]
    columns = columns * rng.choice([-1, 1], columns.shape[1])
    blocks = [rng.permutation(columns) for _ in range(-(-factors // columns.shape[1]))]
    return np.hstack(blocks)[:, :factors]


def _aliasing(design: np.ndarray) -> tuple[int, float]:
    """Lower is better: first by the effects that can be told apart, and then by E(s²)."""
    with_mean = np.column_stack([np.ones(len(design)), design])
    return -int(np.linalg.matrix_rank(with_mean)), aliasing.squared_products(with_mean)


DESIGNS = {"orthogonal": orthogonal, "random": random}


def next_orthogonal(runs: int) -> int:
    """The least order from `runs` up that doubling and Paley's two constructions reach."""
    order = runs + -runs % 4
    while not _is_reached(order):
        order += 4
    return order


def _is_reached(order: int) -> bool:
    if order % 4:
        return False
    return _is_prime(order - 1) or _is_reached(order // 2) or _is_prime(order // 2 - 1)


def _is_prime(number: int) -> bool:
    return all(number % divisor for divisor in range(2, int(number**0.5) + 1))


@cache
def _hadamard(order: int) -> np.ndarray:
    """A Hadamard matrix with a first column of ones."""
    doubling = np.array([[1, 1], [1, -1]], np.int8)
    if _is_prime(order - 1):
        matrix = _conference(order - 1)
        matrix[1:, 1:] -= np.eye(order - 1, dtype=np.int8)
        matrix[0, 0] = 1
        return matrix
    if _is_reached(order // 2):
        return np.kron(doubling, _hadamard(order // 2))
    on_diagonal = np.kron(np.eye(order // 2, dtype=np.int8), np.array([[1, -1], [-1, -1]], np.int8))
    matrix = np.kron(_conference(order // 2 - 1), doubling) + on_diagonal
    return matrix * matrix[:, :1]


def _conference(prime: int) -> np.ndarray:
    """Whether j − i is a square modulo the prime, as ±1, with a border of ones and a zero diagonal."""
    matrix = np.ones((prime + 1, prime + 1), np.int8)
    residues = np.arange(prime)
    is_square = np.isin(residues, residues[1:] ** 2 % prime)
    matrix[1:, 1:] = np.where(is_square[(residues - residues[:, None]) % prime], 1, -1)
    np.fill_diagonal(matrix, 0)
    return matrix
