"""The information criteria by which `sis` compares models."""

from typing import NamedTuple, Self

import numpy as np
from scipy import special

from screening_kernels.linalg.products import AnyArray
from screening_kernels.linalg.row_groups import divided
from screening_kernels.marginal.significance import log_subsets
from screening_kernels.penalised.families import Family
from screening_kernels.selection.stepwise import Limits

# A column must gain what the best of m unrelated ones gains with at most this probability.
CHANCE = 0.1


class Criterion(NamedTuple):
    """What models of 0 to D columns are charged, for one problem or for any axes (…) of them.

    Models are chosen by the `guarded` charges, under which a column costs at least what chance would
    gain. The extended BIC takes a column's gain for χ², but with few rows to spare it is far larger,
    and a good search then fills its budget with noise. With many rows the two are equal.
    """

    rows: AnyArray  # (…)
    plain: AnyArray  # (…, D + 1): as the literature defines them
    guarded: AnyArray  # (…, D + 1)

    @classmethod
    def of(
        cls, name: str, gamma: float, rows: np.ndarray, covariates: int, columns: int, largest: int
    ) -> Self:
        """The criterion "ebic", "bic" or "aic", for problems of `rows` (…) and up to `largest` columns."""
        counts, which = np.unique(rows, return_inverse=True)
        counts = counts[:, None]
        sizes = np.arange(largest + 1)
        plain = sizes * (np.full(counts.shape, 2.0) if name == "aic" else np.log(counts))
        guarded = plain
        if name == "ebic":
            tiny = np.finfo(float).tiny
            plain = plain + 2 * gamma * log_subsets(columns, sizes.clip(max=columns))
            spare = np.maximum(counts - covariates - sizes[1:] - 1, 1)
            left = special.betaincinv(spare / 2, 0.5, max(CHANCE * float(columns) ** -gamma, tiny))
            steps = np.maximum(np.diff(plain), -counts * np.log(left.clip(tiny)))
            guarded = np.pad(steps.cumsum(axis=1), ((0, 0), (1, 0)))
        return cls(rows.astype(float), plain[which], guarded[which])

    def misfit(self, family: Family, deviance: AnyArray, null_deviance: AnyArray) -> AnyArray:
        """−2 log likelihood (…, L) at mean deviances (…, L), with any dispersion at its best value."""
        if family.least_squares:
            share = divided(deviance, null_deviance).clip(Limits.of(deviance.dtype).exact_fit)
            deviance = deviance.__array_namespace__().log(share)
        return self.rows[..., None] * deviance

    def price(self, size: AnyArray) -> AnyArray:
        """What one problem's model of this size must gain over one that is a column smaller."""
        return self.guarded[size] - self.guarded[size - 1]
