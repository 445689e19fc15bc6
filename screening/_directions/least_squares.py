"""Least squares under an assumed covariance, and what it costs if that is the wrong one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from screening._core import types
from screening._core.arguments import real
from screening._core.types import Missing, Numbers, Responses
from screening._data.covariance import covariance
from screening._data.design import as_design
from screening._data.problems import Rows, distinct, filled, problems_of
from screening._directions.matrix import Inverse, Matrix
from screening._passes.grams import gram_bytes
from screening._runtime.memory import check_fits, slices
from screening._runtime.shards import Device


def least_squares(
    X: types.Matrix,
    y: Responses,
    *,
    noise_cov: Numbers | None = None,
    missing: Missing = "raise",
    memory: float | None = None,
    devices: Sequence[Device] | None = None,
    progress: bool | None = None,
) -> np.ndarray:
    """(Xᵀ A⁻¹ X)⁺ Xᵀ A⁻¹ y, of shape (…, m), on X as given: the least-squares estimate of least norm.

    Args:
        X: (n, m), or (R, n, m) for replicates.
        y: (n,), or (n, q) for several responses.
        noise_cov: A, the covariance that the noise is taken to have: (n, n), or its diagonal (n,).
        missing: "raise", "allow" or "rows", as in `scores`.
        memory: bytes of working memory.
        devices: the JAX devices to work on.
        progress: whether to show a bar on standard error. By default, long work does on a terminal.

    Returns:
        The coefficients, (…, m).

    >>> least_squares([[1.0, 1.0]], [4.0]).round(6)
    array([2., 2.])
    """
    design = as_design(X)
    resources = design._resources(memory, devices, progress)
    problems = problems_of(design, y, None, None, None, missing, resources)
    design = problems.design
    replicates, responses, n = problems.y.shape
    assumed = covariance(
        noise_cov, "noise_cov", n, "row", Rows(design, design.row_labels, y=y).labels
    )
    check_fits(
        8 * replicates * responses * problems.columns, "the estimates", "pass fewer responses"
    )
    coef = np.empty((replicates, responses, problems.columns), problems.precision)
    is_missing = np.isnan(problems.y)
    each = gram_bytes(design) + 24 * responses * (n + problems.columns)
    for part in slices(replicates, 1 if is_missing.any() else resources.memory.panel_size(each)):
        firsts, group = distinct(is_missing[part.start])
        for g, absent in enumerate(is_missing[part.start, firsts]):
            on_present = assumed.without(absent) if absent.any() else assumed
            inverse = Inverse(Matrix.of(design, part, resources), on_present)
            coef[part, group == g] = inverse.times(np.nan_to_num(problems.y[part, group == g]))
    return coef.reshape(*problems.batch, -1)


class Misspecification(NamedTuple):
    """How least squares fares under an assumed covariance A.

    Attributes:
        variance: (…, m), of each estimated coefficient.
        residual_sum: (…), the expectation of eᵀ A⁻¹ e, for the residuals e.

    >>> misspecification([[1.0], [1.0]]).variance.round(3)
    array([0.5])
    """

    variance: np.ndarray
    residual_sum: np.ndarray


def misspecification(
    X: types.Matrix,
    *,
    noise_cov: Numbers | None = None,
    assumed_cov: Numbers | None = None,
    sigma: float = 1.0,
    missing: Missing = "raise",
    memory: float | None = None,
    devices: Sequence[Device] | None = None,
    progress: bool | None = None,
) -> Misspecification:
    """How `least_squares` fares if it assumes the covariance A, and the noise has σ² W.

    With A = W the variance is the least of any unbiased estimator's, yet a wrong A can have the smaller
    residual sum.

    Args:
        X: (n, m), or (R, n, m) for replicates.
        noise_cov: W: (n, n), or its diagonal. By default it is the identity.
        assumed_cov: A, likewise.
        sigma: σ, the scale of the noise.
        missing: "raise", "allow" or "rows", as in `scores`.
        memory: bytes of working memory.
        devices: the JAX devices to work on.
        progress: whether to show a bar on standard error. By default, long work does on a terminal.

    Returns:
        The `variance` of each coefficient, and the expected `residual_sum`.

    >>> wrong = misspecification([[0.5], [1]], noise_cov=[0.1, 0.9], assumed_cov=[0.9, 0.1])
    >>> wrong.variance.round(3), wrong.residual_sum.round(3)
    (array([0.852]), np.float64(0.351))
    """
    design = as_design(X)
    scale = real(sigma, "sigma", 0) ** 2
    resources = design._resources(memory, devices, progress)
    replicates, n, m = design.source.shape
    design = filled(design, missing, resources)
    labels = Rows(design, design.row_labels, noise_cov=noise_cov, assumed_cov=assumed_cov).labels
    noise = covariance(noise_cov, "noise_cov", n, "row", labels)
    assumed = covariance(assumed_cov, "assumed_cov", n, "row", labels)
    diagonal = noise.factor is None and assumed.factor is None
    total = (
        assumed.solve(noise.variances).sum()
        if diagonal
        else assumed.solve(noise.times(np.eye(n))).trace()
    )

    variance = np.empty((replicates, m))
    residual = np.empty(replicates)
    for matrix in Matrix.panels(design, gram_bytes(design) + 32 * n * min(n, m), resources):
        inverse = Inverse(matrix, assumed)
        variance[matrix.replicates], fitted = inverse.spread(noise)
        residual[matrix.replicates] = np.where(inverse.rank < n, total - fitted, 0).clip(0)
    batch = design.shape[:-2]
    return Misspecification(scale * variance.reshape(*batch, m), scale * residual.reshape(batch))
