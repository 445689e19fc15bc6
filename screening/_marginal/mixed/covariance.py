"""The covariance I + λK of a mixed model, for vectors that are whitened residuals of row groups."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from screening._marginal.mixed.kinship import Kinship
from screening._runtime.memory import MemoryPlan, slices
from screening_kernels.linalg.products import matmul
from screening_kernels.linalg.row_groups import RowGroups
from screening_kernels.mixed.krylov import Product, conjugate_gradients

# Of a vector that is being solved for, with its direction, its residual and their copies.
BYTES_PER_SOLVED_VALUE = 64


class Systems(NamedTuple):
    """A list of k systems to solve, which will share their passes over X."""

    vectors: np.ndarray  # (k, n), whitened residuals
    group: np.ndarray
    left_out: np.ndarray  # the chromosome that the kinship is without
    ratio: np.ndarray  # λ
    tolerance: np.ndarray

    def joined(self, others: "Systems") -> "Systems":
        """These, and then the others."""
        return Systems._make(map(np.concatenate, zip(self, others, strict=True)))


@dataclass(frozen=True)
class MixedCovariance:
    """A group's weights leave its missing rows out, and its basis takes the covariates out.

    So every pattern of missing values shares the one kinship, and each pass over it.
    """

    kinship: Kinship
    groups: RowGroups  # (G,)
    memory: MemoryPlan

    @cached_property
    def roots(self) -> np.ndarray:
        """(G, n): what whitens a vector."""
        return np.sqrt(self.groups.weights)

    def projected(self, white: np.ndarray, group: np.ndarray) -> np.ndarray:
        """Whitened vectors (k, n), less their parts along the covariates of their groups (k,)."""
        left = np.empty(white.shape)
        for g in np.unique(group):
            basis = self.groups.basis[g]
            own = white[group == g]
            left[group == g] = own - matmul(matmul(own, basis.T), basis)
        return left

    def product(self, group: np.ndarray, left_out: np.ndarray) -> Product:
        """By the kinship, for a list of vectors that each have a group and a chromosome."""

        def times(vectors: np.ndarray, which: np.ndarray) -> np.ndarray:
            roots = self.roots[group[which]]
            products = self.kinship.times(vectors * roots, left_out[which])
            return self.projected(products * roots, group[which])

        return times

    def solve(self, systems: Systems) -> tuple[np.ndarray, np.ndarray]:
        """P v of each, where P is the inverse beside the covariates, and whether it was solved."""
        solutions = np.empty_like(systems.vectors)
        solved = np.empty(len(solutions), bool)
        # A part then meets few of the kinship's matrices.
        order = np.argsort(systems.left_out, kind="stable")
        most = self.memory.block_size(BYTES_PER_SOLVED_VALUE * solutions.shape[1])
        for part in slices(len(order), most):
            vectors, group, left_out, ratio, tolerance = (field[order[part]] for field in systems)
            solutions[order[part]], solved[order[part]] = conjugate_gradients(
                self.product(group, left_out), vectors, ratio, tolerance
            )
        return solutions, solved
