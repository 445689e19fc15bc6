"""Two-level designs of ±1 for any number of runs and factors."""

from functools import cache

import numpy as np

TRIES = 20


def orthogonal(runs: int, factors: int, rng: np.random.Generator) -> np.ndarray:
    """Columns of a Hadamard matrix, and for more factors than that has, of its rows in other orders.

    Whole blocks of that kind make the mean squared correlation of the columns as small as it can be.
    Where no Hadamard matrix has that many runs, a few rows of the next one are left out.
    """
    columns, seen, blocks = _hadamard(next_orthogonal(runs))[:, 1:], set[bytes](), []
    columns = columns[:runs] * rng.choice([-1, 1], columns.shape[1])

    def patterns(block: np.ndarray) -> set[bytes]:
        return {column.tobytes() for column in (block * block[0]).T}

    # Two factors with the same column, up to sign, could not be told apart.
    for _ in range(-(-factors // columns.shape[1])):
        for _ in range(TRIES):
            block = rng.permutation(columns)
            if seen.isdisjoint(patterns(block)):
                break
        blocks.append(block)
        seen |= patterns(block)
    return rng.permutation(np.hstack(blocks)[:, :factors], axis=1)


def random(runs: int, factors: int, rng: np.random.Generator) -> np.ndarray:
    """Random balance: each column is half +1 and half −1, in an order of its own."""
    signs = np.where(np.arange(runs) % 2, 1, -1)[:, None] * rng.choice([-1, 1], factors)
    return rng.permuted(signs, axis=0)


DESIGNS = {"orthogonal": orthogonal, "random": random}


def next_orthogonal(runs: int) -> int:
    """The least order from `runs` up that doubling and Paley's first construction reach."""
    order = runs + -runs % 4
    while not _is_reached(order):
        order += 4
    return order


def _is_reached(order: int) -> bool:
    return order % 4 == 0 and (_is_prime(order - 1) or _is_reached(order // 2))


def _is_prime(number: int) -> bool:
    return all(number % divisor for divisor in range(2, int(number**0.5) + 1))


@cache
def _hadamard(order: int) -> np.ndarray:
    """With a first column of ones."""
    if not _is_prime(order - 1):
        return np.kron(np.array([[1, 1], [1, -1]], np.int8), _hadamard(order // 2))
    prime, matrix = order - 1, np.ones((order, order), np.int8)
    residues = np.arange(prime)
    is_square = np.isin(residues, residues[1:] ** 2 % prime)
    matrix[1:, 1:] = np.where(is_square[(residues - residues[:, None]) % prime], 1, -1)
    return matrix
