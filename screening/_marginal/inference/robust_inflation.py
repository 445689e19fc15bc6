"""The inflation factor λ of a test that estimates each column's variance, from a sample of columns."""

import numpy as np

from screening._marginal.inference.gathering import Columns, over_columns
from screening._marginal.inference.null_model import NullModel
from screening._marginal.inference.tails import exchangeable_views, unshrunk
from screening._runtime.resources import Resources
from screening_kernels.linalg.products import dots, matmul
from screening_kernels.marginal.shapes import Shape
from screening_kernels.marginal.significance import NULL_MEDIAN, middle_values

# With so many columns, λ has a standard error of about 5%.
SAMPLED = 2048
LEAST_SKEW = 1.0


def robust_inflation(
    null: NullModel, residuals: np.ndarray, wanted: np.ndarray, resources: Resources
) -> np.ndarray:
    """(P,): for the problems that are `wanted`, given their null residuals (P, n)."""
    problems = null.problems
    sample = np.linspace(0, problems.columns - 1, min(problems.columns, SAMPLED)).astype(int)
    squares = np.full((len(wanted), len(sample)), np.nan)
    # The responses of one replicate that share their rows also share the work on the columns.
    replicate = np.arange(len(wanted)) // problems.y.shape[1]
    sharing = np.where(wanted, replicate * len(wanted) + null.group, -1)
    is_first = np.zeros_like(wanted)
    is_first[np.unique(sharing, return_index=True)[1]] = True
    rows = null.rows(np.arange(len(wanted)))
    enlarged = unshrunk(null, rows, residuals)
    # As in the test, a skewed response makes a rare column's own variance far too small.
    skewed = np.zeros_like(wanted)
    for _, values, used in exchangeable_views(null, rows, residuals[:, None], residuals):
        skewed |= np.abs(Shape.of(values, used.sum(axis=1)).skew) > LEAST_SKEW

    def of_block(columns: Columns) -> list[np.ndarray]:
        for first, places, vectors in zip(
            columns.problems, columns.places, columns.vectors, strict=True
        ):
            which = np.flatnonzero(sharing == sharing[first])
            if problems.clusters is None:
                variances = matmul(enlarged[which] ** 2, vectors.T**2)
            else:
                terms = (null.cluster_sums(vectors * one) for one in enlarged[which])
                variances = np.array([dots(some, some) for some in terms])
            if (again := skewed[which]).any():
                shared = null.rows(np.array([first]))
                views = exchangeable_views(null, shared, vectors[None], residuals[which[again]])
                for coefficients, values, used in views:
                    mean_square = dots(values, values) / used.sum(axis=1)
                    pooled = dots(coefficients, coefficients) * mean_square[:, None]
                    variances[again] = np.maximum(variances[again], pooled)
            variances[variances == 0] = np.nan
            squares[which[:, None], places] = matmul(residuals[which], vectors.T) ** 2 / variances
        return []

    over_columns(of_block, [], np.where((wanted & is_first)[:, None], sample, -1), null, resources)
    return middle_values(np.sort(squares, axis=1)).mean(axis=1) / NULL_MEDIAN
