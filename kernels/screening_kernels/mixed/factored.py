"""Generalised least squares under H = I + λK, for every pattern of missing rows from one factor of H.

Leaving rows out is the same as giving each an indicator as a covariate. The rows that some pattern
lacks come last, so that all those indicators need is the last corner of H's Cholesky factor.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from screening_kernels.linalg.products import matmul


class Whitened(NamedTuple):
    """Vectors v, as the parts of their products under H⁻¹."""

    white: np.ndarray  # (k, n): L⁻¹v
    solved: np.ndarray  # (k, incomplete): H⁻¹v on the last rows

    def at(self, index: np.ndarray) -> "Whitened":
        """Some of the vectors."""
        return Whitened(self.white[index], self.solved[index])


class Factor:
    """H = L Lᵀ, in the precision of K. The last `incomplete` rows may be left out afterwards."""

    def __init__(self, kinship: np.ndarray, ratio: float, incomplete: int) -> None:
        matrix = kinship * kinship.dtype.type(ratio)
        matrix.flat[:: len(matrix) + 1] += 1
        # The transpose of a symmetric matrix is that matrix in the column order that LAPACK wants.
        potrf, potri = linalg.get_lapack_funcs(["potrf", "potri"], [matrix])
        self.lower, failed = potrf(matrix.T, lower=True, overwrite_a=True, clean=False)
        if failed:
            raise np.linalg.LinAlgError("the covariance is not positive definite")
        self.complete = len(matrix) - incomplete
        self.corner = np.asfortranarray(self.lower[self.complete :, self.complete :])
        # H⁻¹ among the last rows. Only its lower triangle is valid.
        self.inverse = potri(self.corner, lower=True)[0] if incomplete else self.corner

    def whitened(self, vectors: np.ndarray) -> Whitened:
        """For vectors (k, n)."""
        white = _substitute(self.lower, vectors.astype(self.lower.dtype))
        return Whitened(white, _substitute(self.corner, white[:, self.complete :], "T"))


class Pattern:
    """The matrix P of REML, for one set of rows and its covariates.

    Args:
        factor: of H on all the rows.
        missing: the rows left out, in order, counted from the first incomplete one.
        basis: the intercept and the covariates, as orthonormal vectors that are 0 on those rows.
    """

    def __init__(self, factor: Factor, missing: np.ndarray, basis: Whitened) -> None:
        self.missing = missing
        among = factor.inverse[np.ix_(missing, missing)]
        self.missing_factor = linalg.cholesky(among, lower=True, check_finite=False)
        self.basis = basis.white.astype(float)
        self.basis_on_missing = self._on_missing(basis)
        gram = matmul(self.basis, self.basis.T) - matmul(
            self.basis_on_missing, self.basis_on_missing.T
        )
        self.basis_factor = np.linalg.cholesky(gram)
        self.log_determinant = 2 * sum(
            np.log(lower.diagonal(), dtype=float).sum()
            for lower in (factor.lower, self.missing_factor, self.basis_factor)
        )

    def parts(self, vectors: Whitened) -> tuple[np.ndarray, np.ndarray]:
        """Two rows for each vector. vᵀPw is the product of the first two, less that of the others."""
        white = vectors.white.astype(float)
        on_missing = self._on_missing(vectors)
        cross = matmul(white, self.basis.T) - matmul(on_missing, self.basis_on_missing.T)
        return white, np.hstack([on_missing, _substitute(self.basis_factor, cross)])

    def _on_missing(self, vectors: Whitened) -> np.ndarray:
        return _substitute(self.missing_factor, vectors.solved[:, self.missing]).astype(float)


def _substitute(lower: np.ndarray, vectors: np.ndarray, trans: str = "N") -> np.ndarray:
    return linalg.solve_triangular(lower, vectors.T, trans, lower=True, check_finite=False).T
