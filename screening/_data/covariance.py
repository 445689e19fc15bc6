"""Positive definite matrices, given whole or by their diagonal: a noise covariance or a metric."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from screening._core.errors import InputError
from screening._core.tables import label, numbers, order_of
from screening._core.types import Foreign, RowLabels
from screening_kernels.linalg.products import matmul, resolution_of

# A variable that the others explain to within this share of its variance makes a matrix singular.
LEAST_UNEXPLAINED = 1e-13


class Covariance(NamedTuple):
    """A positive definite matrix, as its diagonal and its correlations."""

    variances: np.ndarray
    correlation: np.ndarray | None  # None if the matrix is diagonal
    factor: np.ndarray | None  # the lower Cholesky factor of `correlation`

    @classmethod
    def identity(cls, size: int) -> "Covariance":
        return cls(np.ones(size), None, None)

    # This matrix is L Lᵀ. Each method acts on the last axis of (…, size) vectors.

    def times(self, vectors: np.ndarray) -> np.ndarray:
        if self.correlation is None:
            return vectors * self.variances
        deviations = np.sqrt(self.variances)
        return matmul(vectors * deviations, self.correlation) * deviations

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        if self.factor is None:
            return vectors / self.variances
        return self.whiten_transposed(self.whiten(vectors))

    def whiten(self, vectors: np.ndarray) -> np.ndarray:
        """L⁻¹ times each vector."""
        return self._substitute(vectors / np.sqrt(self.variances), "N")

    def whiten_transposed(self, vectors: np.ndarray) -> np.ndarray:
        """L⁻ᵀ times each vector."""
        return self._substitute(vectors, "T") / np.sqrt(self.variances)

    def colour_transposed(self, vectors: np.ndarray) -> np.ndarray:
        """Lᵀ times each vector, whose squared length is then the variance along it."""
        scaled = vectors * np.sqrt(self.variances)
        return scaled if self.factor is None else matmul(scaled, self.factor)

    def without(self, rows: np.ndarray) -> "Covariance":
        """With infinite and independent noise on some rows, which leaves them out of a fit."""
        variances = np.where(rows, np.inf, self.variances)
        if self.correlation is None:
            return Covariance(variances, None, None)
        correlation = np.where(rows | rows[:, None], np.eye(len(rows)), self.correlation)
        return Covariance(variances, correlation, linalg.cholesky(correlation, lower=True))

    def _substitute(self, vectors: np.ndarray, trans: str) -> np.ndarray:
        if self.factor is None:
            return vectors
        flat = vectors.reshape(-1, vectors.shape[-1]).T
        solved = linalg.solve_triangular(self.factor, flat, trans, lower=True, check_finite=False)
        return solved.T.reshape(vectors.shape)


def in_order(data: Foreign, name: str, labels: RowLabels) -> np.ndarray:
    """A square matrix or its diagonal. If both it and X have labels, they are matched."""
    table = numbers(data, name)
    values = table.values
    if labels is not None and table.rows is not None:
        values = values[order_of(table.rows, labels, name, "X")]
        if values.ndim == 2:
            values = values[:, order_of(data.columns, labels, name, "X")]
    return values


def covariance(data: Foreign, name: str, size: int, axis: str, labels: RowLabels) -> Covariance:
    """Check a matrix with an entry for each row or column of X, as `axis` says. None is the identity."""
    if data is None:
        return Covariance.identity(size)
    values = in_order(data, name, labels)
    if values.shape not in ((size,), (size, size)):
        raise InputError(
            f"{name} has shape {values.shape}, but X has {size} {axis}s; "
            f"pass a ({size}, {size}) matrix, or its diagonal of shape ({size},)"
        )
    rounding = 100 * resolution_of(values.dtype)
    values = values.astype(np.float64)
    if not np.isfinite(values).all():
        where = ", ".join(label(labels, i) for i in np.argwhere(~np.isfinite(values))[0])
        raise InputError(
            f"{name} has NaN or infinity at [{where}]; every entry must be a finite number"
        )
    variances = values if values.ndim == 1 else values.diagonal()
    if (variances <= 0).any():
        at = int(np.argmax(variances <= 0))
        raise InputError(
            f"{name} is not positive definite: its diagonal is {variances[at]:g} at {axis} "
            f"{label(labels, at)}; make every diagonal entry positive"
        )
    if np.count_nonzero(values) == size:
        return Covariance(variances, None, None)

    correlation = values / np.sqrt(variances) / np.sqrt(variances)[:, None]
    skew = np.abs(correlation - correlation.T)
    if skew.max() > max(rounding, 1e-8):
        i, j = np.unravel_index(skew.argmax(), skew.shape)
        raise InputError(
            f"{name} is not symmetric: [{label(labels, i)}, {label(labels, j)}] is {values[i, j]:g} "
            f"but its mirror is {values[j, i]:g}; pass the whole matrix, not a factor or a triangle"
        )
    correlation = (correlation + correlation.T) / 2
    factor, failed_at = linalg.lapack.dpotrf(correlation, lower=True)
    if failed_at or factor.diagonal().min() ** 2 < LEAST_UNEXPLAINED:
        at = failed_at - 1 if failed_at else int(factor.diagonal().argmin())
        raise InputError(
            f"{name} is not positive definite, from {axis} {label(labels, at)} on; "
            "check its entries, or add a small multiple of the identity"
        )
    return Covariance(variances, correlation, factor)
