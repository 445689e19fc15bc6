"""The information criteria by which `sis` compares models."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from screening_kernels.marginal.significance import log_subsets
from screening_kernels.penalised.families import Family
from screening_kernels.penalised.stepwise import EXACT_FIT

# A column must gain what the best of m unrelated ones gains with at most this probability.
CHANCE = 0.1


@dataclass(frozen=True)
class Criterion:
    """A criterion for P problems. Its methods take mean deviances and model sizes of shape (P, L)."""

    name: str  # "ebic", "bic" or "aic"
    gamma: float  # 0 unless the name is "ebic"
    family: Family
    columns: int
    covariates: int
    rows: np.ndarray  # (P, 1)
    null_deviance: np.ndarray  # (P, 1)

    def of(self, ids: np.ndarray) -> "Criterion":
        """The criterion for some of the problems."""
        return replace(self, rows=self.rows[ids], null_deviance=self.null_deviance[ids])

    def value(self, deviance: np.ndarray, size: np.ndarray) -> np.ndarray:
        """The criterion as the literature defines it."""
        return self._misfit(deviance) + self._penalty(size)

    def guarded(self, deviance: np.ndarray, size: np.ndarray) -> np.ndarray:
        """The criterion by which models are chosen: a column costs at least what chance would gain.

        The extended BIC takes a column's gain for χ², but with few rows to spare it is far larger, and
        a good search then fills its budget with noise. With many rows the two criteria are equal.
        """
        sizes = np.arange(size.max(initial=0) + 1)
        steps = np.diff(self._penalty(sizes), axis=1)
        if self.name == "ebic":
            rows, which = np.unique(self.rows, return_inverse=True)
            spare = np.maximum(rows[:, None] - self.covariates - sizes[1:] - 1, 1)
            level = max(CHANCE * float(self.columns) ** -self.gamma, np.finfo(float).tiny)
            left = np.maximum(special.betaincinv(spare / 2, 0.5, level), np.finfo(float).tiny)
            steps = np.maximum(steps, -self.rows * np.log(left)[which.ravel()])
        penalties = np.pad(steps.cumsum(axis=1), ((0, 0), (1, 0)))
        return self._misfit(deviance) + np.take_along_axis(penalties, size, axis=1)

    def _penalty(self, size: np.ndarray) -> np.ndarray:
        each = np.full(self.rows.shape, 2.0) if self.name == "aic" else np.log(self.rows)
        return size * each + 2 * self.gamma * log_subsets(self.columns, size.clip(max=self.columns))

    def _misfit(self, deviance: np.ndarray) -> np.ndarray:
        """−2 log likelihood, with any dispersion at its best value."""
        if self.family.least_squares:
            share = deviance / np.where(self.null_deviance > 0, self.null_deviance, 1)
            return self.rows * np.log(np.maximum(share, EXACT_FIT))
        return self.rows * deviance
