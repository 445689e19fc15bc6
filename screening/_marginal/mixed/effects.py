"""The coefficients of hits in the mixed model of two classes.

A score gives only the first Newton step. So each hit is fitted by Firth's method, with the covariates
and the genetic effects as an offset, as regenie does. Those effects have already taken up a part of
the column's own, which is added back, with its variance.
"""

import numpy as np

from screening._data.families import evaluated
from screening._marginal.mixed.statistics import Statistics
from screening._marginal.scoring import Effects
from screening_kernels.linalg.products import dots
from screening_kernels.penalised.families import Family

MOST_STEPS = 50
LONGEST_MOVE = 2.0
# In standard errors.
SETTLED = 1e-3
# The step of the difference that gives the curvature's slope.
STEP = 1e-4


def fitted_effects(
    statistics: Statistics, family: Family, y: np.ndarray, response: np.ndarray, column: np.ndarray
) -> Effects:
    """Of some settled pairs (k,), given the responses (q, n). A column without a score gets NaN."""
    null = statistics.null
    assert null.eta is not None
    columns = statistics.sample.columns
    beta, se = np.full((2, len(column)), np.nan)
    scored = np.flatnonzero(np.isfinite(statistics.slope[response, column]))
    for r, pairs, white in statistics.in_blocks(response[scored], column[scored]):
        j = column[scored[pairs]]
        used = null.covariance.roots[r] > 0
        roots = null.covariance.roots[r, used]
        residuals = -evaluated(family.gradient, y[r, used], null.eta[r, used], roots**0) / roots
        # One Newton step, from the whole genome's fit to that without the column's chromosome.
        left = statistics.solved.residuals[columns.chromosome[j], r][:, used]
        offset = null.eta[r, used] + (residuals - left) / roots
        slope, variance = _firth(family, y[r, used], offset, white[:, used] / roots)
        total = (statistics.slope[r, j] / columns.gain[j] / statistics.test.scale[r]) ** 2
        genetic = (total - 1 / dots(white, white)).clip(0)
        beta[scored[pairs]] = (slope + genetic * statistics.scanned.cross[r, j]) * columns.gain[j]
        se[scored[pairs]] = np.sqrt(variance + genetic) * columns.gain[j]
    return Effects(beta, se)


def _firth(
    family: Family, y: np.ndarray, offset: np.ndarray, x: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The slopes (w,) of columns (w, n), each alone beside its offset, and their variances."""
    slope, variance = np.zeros((2, len(x)))
    shares = np.full(len(y), 1 / len(y))
    active = np.arange(len(x))
    for _ in range(MOST_STEPS):
        column = x[active]
        eta = offset[active] + slope[active, None] * column
        information, ahead = (
            column**2 * evaluated(family.curvature, y, eta + step, shares) for step in (0, STEP)
        )
        total = information.sum(axis=1)
        penalty = dots(column, ahead - information) / (2 * STEP * total)
        score = penalty - dots(column, evaluated(family.gradient, y, eta, shares))
        # The penalty acts as data of its own, which weigh as the leverages do.
        variance[active] = 1 / (total + dots(information, information) / total)
        longest = LONGEST_MOVE / np.abs(column).max(axis=1)
        slope[active] += (score * variance[active]).clip(-longest, longest)
        if not len(active := active[score**2 * variance[active] > SETTLED**2]):
            break
    return slope, variance
