"""The F test of a column's means across the classes of y."""

import numpy as np

from screening._core.errors import InputError, Status
from screening._data.problems import Problems
from screening._data.row_groups import divided, row_groups
from screening._marginal.methods.correlation import correlating
from screening._marginal.methods.scoring import Scoring
from screening._marginal.significance import Test
from screening._runtime.resources import Resources
from screening_kernels.linalg.products import dots, matmul
from screening_kernels.marginal.residuals import residualise
from screening_kernels.marginal.scores import FStatistic


def anova(problems: Problems, resources: Resources) -> Scoring:
    """With covariates, the test of the classes beside them. y holds each row's class as a number."""
    groups, n = row_groups(problems), problems.y.shape[2]
    order = np.argsort(problems.y, axis=2)
    ordered, codes = np.take_along_axis(problems.y, order, 2), np.zeros(problems.y.shape, int)
    np.put_along_axis(codes, order[..., 1:], (np.diff(ordered, axis=2) > 0).cumsum(axis=2), 2)
    if (count := int(codes.max()) + 1) > max(n // 2, 3):
        raise InputError(
            f"y has {count:,} different values in {n:,} rows, but method 'anova' takes classes; "
            "for a measurement, use 'pearson'"
        )
    indicators = 1.0 * (codes[:, :, None] == np.arange(1, max(count, 2))[:, None])
    left = residualise(indicators, groups.by_response, problems.resolution)
    contrasts = divided(left.vector, left.length)
    values, vectors = np.linalg.eigh(matmul(contrasts, contrasts.mT))
    contrasts = divided(matmul(vectors.mT, contrasts), np.sqrt(values * (values > 1e-10)))

    above = (dots(contrasts, contrasts) > 0).sum(axis=2)
    below = groups.of_responses(groups.rows - groups.rank) - above
    status = np.select([below < 1, above == 0], [Status.TOO_FEW_ROWS, Status.CONSTANT_RESPONSE])
    contrasts *= (status == Status.OK)[..., None, None]
    probe, correlation, plain = correlating(problems, groups, contrasts)
    test = Test("F", below, np.maximum(above, 1))
    scorer = FStatistic(correlation, (below.clip(0) / test.scale).astype(problems.precision))
    return Scoring(problems, groups, probe, scorer, contrasts, status, plain, test)
