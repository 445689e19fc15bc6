"""The p-values of a mixed model's scores: the textbook's, or a saddlepoint's where those would mislead.

As in SAIGE, a score is put on the scale of a sum of independent rows by its exact variance, and
takes that sum's tail.
"""

from dataclasses import dataclass

import numpy as np

from screening._marginal.inference.calibration import MARGIN
from screening._marginal.inference.tails import family_tails, resampled
from screening._marginal.mixed.statistics import Statistics
from screening_kernels.linalg.products import dots
from screening_kernels.linalg.row_groups import divided
from screening_kernels.marginal.saddlepoint import CENTRE
from screening_kernels.penalised.families import Family


@dataclass(frozen=True)
class Tails:
    statistics: Statistics
    family: Family
    calibrated: bool

    @property
    def margin(self) -> float:
        """No p-value is less than the textbook's at this many times its score."""
        return MARGIN if self.calibrated and self.family.has_classes else 1.0

    def neg_log10_p(self, response: np.ndarray, column: np.ndarray) -> np.ndarray:
        """Of some settled pairs."""
        test = self.statistics.test.mapped(lambda array: array[response])
        score = self.statistics.score[response, column]
        textbook = test.neg_log10_p(score)
        if not self.calibrated:
            return textbook
        z = score * (test.scale if self.family.has_classes else np.sqrt(test.df + 1))
        far = np.flatnonzero(np.abs(z) > CENTRE)
        found = np.full(len(z), np.inf)
        for r, pairs, x in self.statistics.in_blocks(response[far], column[far]):
            found[far[pairs]] = self._saddlepoint(r, _unit(x), z[far[pairs]])
        most = test.neg_log10_p(score * self.margin)
        return np.where(np.isinf(found), textbook, np.minimum(found, most))

    def _saddlepoint(self, response: int, x: np.ndarray, z: np.ndarray) -> np.ndarray:
        """-log10 p of whitened columns (w, n), or infinity where the textbook's holds."""
        null = self.statistics.null
        roots = null.covariance.roots[null.group[response], None]
        if null.eta is not None and self.family.has_cumulant:
            variance = np.where(roots > 0, roots**2, 1)
            eta = np.where(roots > 0, null.eta[response], 0)
            return family_tails(self.family, eta, variance, x[None] / variance**0.5, z[None])[0]
        # The residuals hardly differ from one chromosome to the next.
        residuals = self.statistics.solved.residuals[:, response].sum(axis=0) * roots
        coefficients = _unit(x / np.where(roots > 0, roots, np.inf))
        sums = z / np.sqrt(np.count_nonzero(roots))
        return resampled(coefficients[None], _unit(residuals), roots > 0, sums[None])[0]


def _unit(vectors: np.ndarray) -> np.ndarray:
    return divided(vectors, np.sqrt(dots(vectors, vectors)))
