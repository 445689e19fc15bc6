"""The p-values of a mixed model's scores: the textbook's, or a saddlepoint's where those would mislead.

The carriers of a rare variant are mostly of one family, and share more than their mean: if that
family is at high risk, or high in a skewed trait, its rows vary more too. So each row keeps a law of
its own, which its relatives predict.
"""

import math
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy import special

from screening._marginal.inference.calibration import MARGIN
from screening._marginal.inference.tails import family_tails, resampled
from screening._marginal.mixed.columns import WHOLE
from screening._marginal.mixed.statistics import VARIANCE_TOLERANCE, Statistics
from screening_kernels.linalg.products import dots
from screening_kernels.linalg.row_groups import divided
from screening_kernels.marginal.saddlepoint import CENTRE
from screening_kernels.marginal.significance import normal_tails
from screening_kernels.penalised.families import Family

# How far a row's variance moves towards what its relatives predict. The residuals' long tail already
# allows for most of that. Among simulated siblings with 3% cases, 0 rejects rare variants five times
# too often at 10⁻⁴, and 1 hardly ever.
PREDICTED_SHARE = 0.2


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
        z = np.abs(score) * (test.scale if self.family.has_classes else np.sqrt(test.df + 1))
        far = np.flatnonzero(z > CENTRE)
        knows_law = self.family.has_classes and self.family.has_cumulant
        saddlepoint = self._of_family if knows_law else self._of_residuals
        found = np.full(len(z), np.inf)
        for r, places, x in self.statistics.in_blocks(response[far], column[far]):
            pairs = far[places]
            found[pairs] = saddlepoint(r, column[pairs], _unit(x), z[pairs])
        most = test.neg_log10_p(score * self.margin)
        return np.where(np.isinf(found), textbook, np.minimum(found, most))

    # Both of these take whitened columns (w, n) of one response, with the sizes of their z. They give
    # -log10 p, or infinity where the textbook's holds.

    def _of_family(
        self, response: int, column: np.ndarray, x: np.ndarray, z: np.ndarray
    ) -> np.ndarray:
        """The tail given the fitted genetic effects, whose z is then scaled to the exact variance.

        Scaling the score first, as SAIGE does, can take a rare column's beyond its range.
        """
        null = self.statistics.null
        assert null.eta is not None
        roots = null.covariance.roots[response, None]
        chromosome = self.statistics.sample.columns.chromosome[column]
        given = dots(x, self.statistics.solved.residuals[chromosome, response])
        variance = np.where(roots > 0, roots**2, 1)
        eta = np.where(roots > 0, null.eta[response], 0)
        evidence = family_tails(self.family, eta, variance, x[None] / variance**0.5, given[None])[0]
        deviate = special.ndtri_exp(-evidence * math.log(10) - math.log(2))
        return normal_tails(np.abs(deviate * z / given))

    def _of_residuals(
        self, response: int, column: np.ndarray, x: np.ndarray, z: np.ndarray
    ) -> np.ndarray:
        """Each row's noise is a draw from the residuals, times that row's spread."""
        null = self.statistics.null
        roots = null.covariance.roots[null.group[response], None]
        used = roots > 0
        coefficients = _unit(x / np.where(used, roots, np.inf))
        residuals = self._residuals[response, None]
        sums = z / np.sqrt(used.sum())
        # Relatives share their alleles, so a column's values are no independent draws.
        tails = partial(resampled, may_draw_columns=False)
        found = tails(coefficients[None], residuals, used, sums[None])[0]
        if (wanted := np.isfinite(found)).any():
            spreads = self._spreads[response]
            coefficients = coefficients[wanted] * spreads
            uneven = tails(coefficients[None], residuals, used, sums[None, wanted])[0]
            normal = normal_tails(z[wanted] / np.sqrt(dots(coefficients, coefficients)))
            found[wanted] = np.min([found[wanted], uneven, normal], axis=0)
        return found

    @cached_property
    def _residuals(self) -> np.ndarray:
        """(q, n), of length 1. Their law hardly differs from one chromosome to the next."""
        null = self.statistics.null
        return _unit(
            self.statistics.solved.residuals.sum(axis=0) * null.covariance.roots[null.group]
        )

    @cached_property
    def _spreads(self) -> np.ndarray:
        """(q, n): the roots of the mixed model's predictions of the squared residuals, about 1."""
        null = self.statistics.null
        covariance = null.covariance
        roots = covariance.roots[null.group]
        squares = self._residuals**2 * np.count_nonzero(roots, axis=1, keepdims=True)
        each = np.arange(len(squares))
        white = covariance.projected(squares * roots, null.group)
        systems = null.systems(white, each, np.full(len(each), WHOLE), VARIANCE_TOLERANCE)
        noise = covariance.solve(systems)[0] / np.where(roots > 0, roots, np.inf)
        # Over P's diagonal, that is the error in predicting a row from the others. REML makes this
        # ratio the diagonal's mean.
        solved = self.statistics.solved
        diagonal = dots(solved.residuals, solved.residuals).sum(axis=0) / solved.squares.sum(axis=0)
        predicted = (squares - noise / diagonal[:, None]).clip(0)
        return np.sqrt(1 + PREDICTED_SHARE * (predicted - 1))


def _unit(vectors: np.ndarray) -> np.ndarray:
    return divided(vectors, np.sqrt(dots(vectors, vectors)))
