"""Reads from each response's null residuals which test its columns need."""

from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from screening._data.families import evaluated
from screening._marginal.inference.null_model import NullModel
from screening_kernels.linalg.products import dots
from screening_kernels.linalg.row_groups import divided
from screening_kernels.marginal.shapes import RESPONSE_ERRORS, Shape, weights_misfit
from screening_kernels.marginal.significance import SignificanceTest

# Counts are taken for overdispersed if their family would give such residuals less often than this.
DISPERSION_LEVEL = 0.025
OUTLIER_LEVEL = 0.01
# The shares of a variance that may grow with a row's mean, or with a cluster's size.
GROWING_SHARES = np.array([0, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.95, 0.98, 0.999])


class Noise(IntEnum):
    """What a test may assume of the noise."""

    NORMAL = 0  # so that the textbook test holds for every column
    EXCHANGEABLE = 1  # of one law in every row, which the residuals show
    FAMILY = 2  # the family's own law, at the null fit
    OVERDISPERSED = 3  # counts that vary more than the family's
    UNEQUAL = 4  # independent between rows or clusters, and no more


class Diagnosis(NamedTuple):
    """The null residuals (P, n), whitened and of length 1, with what they show (P,)."""

    residuals: np.ndarray
    noise: np.ndarray
    overdispersed: np.ndarray  # also where the noise is `UNEQUAL`

    @classmethod
    def of(cls, null: NullModel, residuals: np.ndarray, test: SignificanceTest) -> Self:
        """`test` is the textbook's."""
        problems = null.problems
        weights = null.groups.weights.reshape(-1, residuals.shape[1])
        count = np.count_nonzero(weights, axis=1)[null.group]
        overdispersed = np.zeros(len(residuals), bool)
        unequal = problems.clusters is not None or problems.unequal_variances
        if null.family.least_squares:
            is_normal = Shape.of(residuals, count).looks_normal(RESPONSE_ERRORS)
            noise = np.where(is_normal, Noise.NORMAL, Noise.EXCHANGEABLE)
            if problems.weights is not None and problems.correlation is None:
                unequal |= weights_misfit(residuals, weights[null.group])
        else:
            noise = np.full(len(residuals), Noise.EXCHANGEABLE)
            if null.family.has_cumulant:
                overdispersed = _is_overdispersed(null, test, count)
                noise = np.where(overdispersed, Noise.OVERDISPERSED, Noise.FAMILY)
            # A family fixes each row's variance, which no unequal weights can then be the inverse of.
            unequal |= null.shares.max(axis=1) * count > 1 + 1e-9
        return cls(residuals, np.where(unequal, Noise.UNEQUAL, noise), overdispersed)


def _is_overdispersed(null: NullModel, test: SignificanceTest, count: np.ndarray) -> np.ndarray:
    """(P,): whether Pearson's χ², or else one row's deviance, is too large for the family."""
    if null.family.has_classes:
        return np.zeros(len(count), bool)
    assert null.eta is not None
    too_wide = special.chdtrc(test.df.clip(1), test.scale**2).ravel() < DISPERSION_LEVEL
    deviances = evaluated(null.family.deviance, null.y, null.eta, null.shares)
    worst = deviances.max(axis=1, where=null.shares > 0, initial=0)
    return too_wide | (2 * count * np.exp(-worst / 2) < OUTLIER_LEVEL)


def fitted_spreads(residuals: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The standard deviations (b, n) of residuals whose variance is a + b × size, with a, b ≥ 0.

    That is the negative binomial's form for Pearson residuals, and a random effect's for clusters.
    The fit is exact on average over the sizes, which is how an unrelated column sees it. It is 0
    where the size is.
    """
    used = sizes > 0
    count = used.sum(axis=1, keepdims=True)
    relative = divided(sizes, sizes.sum(axis=1)) * count
    squares = residuals**2

    def variances(share: np.ndarray | float) -> np.ndarray:
        return np.where(used, 1 - share + share * relative, 1)

    def cost(variance: np.ndarray) -> np.ndarray:
        total = (squares / variance).sum(axis=1).clip(np.finfo(float).tiny)
        return count[:, 0] * np.log(total) + np.log(variance).sum(axis=1)

    best = np.argmin([cost(variances(share)) for share in GROWING_SHARES], axis=0)
    variance = used * variances(GROWING_SHARES[best, None])
    return np.sqrt(divided(variance, dots(variance, relative)) * dots(squares, relative)[:, None])
