"""Functions of I + λA, for positive semi-definite matrices A that are known only by their products.

Each of many vectors has a matrix of its own, and all advance together, so that one pass over X serves
them all. A vector that has converged drops out.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg

from screening_kernels.linalg.products import dots
from screening_kernels.linalg.row_groups import divided

# Multiplies vectors (k, n) by their matrices, given their numbers (k,) among all the vectors.
Product = Callable[[np.ndarray, np.ndarray], np.ndarray]

MOST_STEPS = 1000


class Quadrature(NamedTuple):
    """Gauss's rule for each vector v: vᵀ f(A) v is about the sum of `weights` times f(`nodes`)."""

    nodes: np.ndarray  # (…, steps)
    weights: np.ndarray  # (…, steps)


class Lanczos:
    """The Lanczos recurrence. Its tridiagonal matrices do not depend on λ, so one run serves every λ."""

    def __init__(self, product: Product, vectors: np.ndarray) -> None:
        self.product = product
        self.squares = dots(vectors, vectors)
        self.current = divided(vectors, np.sqrt(self.squares))
        self.previous = np.zeros_like(vectors)
        self.diagonal = np.zeros((len(vectors), MOST_STEPS))
        self.off_diagonal = np.zeros((len(vectors), MOST_STEPS))
        self.steps = np.zeros(len(vectors), int)

    def advance(self, which: np.ndarray) -> None:
        """Take one step for some of the vectors."""
        step = self.steps[which]
        current = self.current[which]
        following = self.product(current, which)
        following -= self.off_diagonal[which, step - 1, None] * self.previous[which]
        self.diagonal[which, step] = dots(following, current)
        following -= self.diagonal[which, step, None] * current
        self.off_diagonal[which, step] = np.sqrt(dots(following, following))
        self.previous[which] = current
        self.current[which] = divided(following, self.off_diagonal[which, step])
        self.steps[which] += 1

    def residuals(self, ratios: np.ndarray) -> np.ndarray:
        """The share of each vector that conjugate gradients would by now leave unsolved, at its λ."""
        left = 1.0 * (self.squares > 0)
        eliminated = np.zeros_like(left)
        for step in range(self.steps.max()):
            pivot = 1 + ratios * self.diagonal[:, step] - eliminated
            coupling = ratios * self.off_diagonal[:, step]
            pivot = np.where(step < self.steps, pivot, 1)
            left *= np.where(step < self.steps, coupling / np.abs(pivot), 1)
            eliminated = coupling**2 / pivot
        return left

    def quadrature(self) -> Quadrature:
        """The rules so far, padded with nodes of no weight."""
        nodes, weights = np.zeros((2, len(self.steps), self.steps.max()))
        for i in np.flatnonzero(self.steps):
            size = self.steps[i]
            values, vectors = linalg.eigh_tridiagonal(
                self.diagonal[i, :size], self.off_diagonal[i, : size - 1], check_finite=False
            )
            nodes[i, :size] = values.clip(0)
            weights[i, :size] = self.squares[i] * vectors[0] ** 2
        return Quadrature(nodes, weights)


def conjugate_gradients(
    product: Product, vectors: np.ndarray, ratios: np.ndarray, tolerance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """(I + λA)⁻¹ v for vectors (k, n) and their λ (k,), and whether each was solved.

    A vector is solved once its residual is under its `tolerance` (k,) times its length. The error of
    vᵀ(I + λA)⁻¹v is then of the order of the tolerance squared.
    """
    solution = np.zeros_like(vectors)
    squares = dots(vectors, vectors)
    enough = tolerance**2 * squares
    active = np.flatnonzero(squares > 0)
    residual = vectors[active]
    direction = residual.copy()
    for _ in range(MOST_STEPS):
        if not len(active):
            break
        image = direction + ratios[active, None] * product(direction, active)
        length = (squares[active] / dots(direction, image))[:, None]
        solution[active] += length * direction
        residual -= length * image
        left = dots(residual, residual)
        direction = residual + (left / squares[active])[:, None] * direction
        squares[active] = left
        if not (unsolved := left > enough[active]).all():
            active, residual, direction = active[unsolved], residual[unsolved], direction[unsolved]
    return solution, squares <= enough


def leading_space(
    product: Callable[[np.ndarray], np.ndarray], start: np.ndarray, steps: int
) -> tuple[np.ndarray, float]:
    """Orthonormal rows near a matrix's leading eigenvectors, and nearly its largest eigenvalue."""
    basis = np.linalg.qr(start.T)[0]
    for _ in range(steps):
        basis, triangle = np.linalg.qr(product(basis.T).T)
    return basis.T, float(np.linalg.norm(triangle, 2))
