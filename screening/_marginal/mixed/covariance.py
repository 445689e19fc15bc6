"""The covariance I + λK of a mixed model, for vectors that are whitened residuals of row groups."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from screening._marginal.mixed.kinship import Kinship
from screening_kernels.linalg.products import matmul
from screening_kernels.linalg.row_groups import RowGroups
from screening_kernels.mixed.krylov import Product, conjugate_gradients


@dataclass(frozen=True)
class MixedCovariance:
    """A group's weights leave its missing rows out, and its basis takes the covariates out.

    So every pattern of missing values shares the one kinship, and each pass over it.
    """

    kinship: Kinship
    groups: RowGroups  # (G,)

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

    def solve(
        self,
        vectors: np.ndarray,
        group: np.ndarray,
        left_out: np.ndarray,
        ratios: np.ndarray,
        tolerance: float,
    ) -> tuple[np.ndarray, np.ndarray]:
        """P v for such a list, where P is the inverse beside the covariates, and which were solved."""
        return conjugate_gradients(self.product(group, left_out), vectors, ratios, tolerance)
