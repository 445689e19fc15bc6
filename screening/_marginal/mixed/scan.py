"""The mixed model's score of every column, in one ordinary pass.

The numerator xᵀPy is exact. The variance xᵀPx is dear, so the pass gives only xᵀx beside the
covariates, and how much of the column lies along the kinship's leading eigenvectors.
"""

from typing import NamedTuple

import numpy as np

from screening._marginal.mixed.columns import Columns, Strip
from screening._marginal.mixed.covariance import Systems
from screening._marginal.mixed.null import SOLVE_TOLERANCE, Null
from screening._runtime.memory import slices
from screening_kernels.linalg.products import dots, matmul
from screening_kernels.linalg.row_groups import LEAST_KEPT, groups_at, residualise


class Solved(NamedTuple):
    """P y under the kinship without each chromosome."""

    residuals: np.ndarray  # (1 + chromosomes, q, n), whitened
    squares: np.ndarray  # (1 + chromosomes, q): yᵀPy
    converged: np.ndarray  # (q,)


class Scanned(NamedTuple):
    """Of the columns as `Columns` scales them."""

    cross: np.ndarray  # (q, m): xᵀPy
    squares: np.ndarray  # (G, m): what the covariates leave of x, or 0 if they explain it
    doubted: np.ndarray  # (G, m): whether they explain so much that it takes float64
    unstructured: np.ndarray  # (m,): the share of x that the leading eigenvectors leave


def solved_responses(null: Null, columns: Columns, others: Systems) -> tuple[Solved, np.ndarray]:
    """Those, and vᵀPv of some other systems, which share the passes."""
    count, rows = null.y.shape
    chromosomes = np.unique(columns.chromosome)
    left_out = chromosomes.repeat(count)
    response = np.tile(np.arange(count), len(chromosomes))
    systems = null.systems(null.y[response], response, left_out, SOLVE_TOLERANCE)
    solutions, solved = null.covariance.solve(systems.joined(others))
    residuals = np.zeros((chromosomes[-1] + 1, count, rows))
    residuals[left_out, response] = solutions[: len(response)]
    converged = ~np.isin(np.arange(count), response[~solved[: len(response)]])
    found = Solved(residuals, dots(residuals, null.y), converged)
    return found, dots(solutions[len(response) :], others.vectors)


def scan(
    null: Null, solved: Solved, leading: np.ndarray, columns: Columns, resolution: float
) -> Scanned:
    """`leading` holds the eigenvectors as rows, and `resolution` is X's rounding."""
    groups = null.covariance.groups
    count, rank, rows = groups.basis.shape
    placed = columns.resources.placement.for_products
    roots = null.covariance.roots
    bases = (groups.basis * roots[:, None]).reshape(-1, rows)
    shared = np.concatenate([bases, leading]).astype(columns.dtype)
    weights = placed(np.concatenate([groups.weights, np.ones((1, rows))], dtype=columns.dtype))
    cross = np.zeros((len(null.y), columns.count))
    squares = np.zeros((count, columns.count))
    doubted = np.zeros(squares.shape, bool)
    unstructured = np.zeros(columns.count)

    def contract(strip: Strip) -> None:
        j = strip.columns
        x = columns.tile(strip)
        responses = solved.residuals[strip.chromosome] * roots[null.group]
        vectors = np.concatenate([responses.astype(columns.dtype), shared])
        products = np.asarray(matmul(placed(x), placed(vectors).T), float).T
        cross[:, j], along, structure = np.split(products, np.cumsum([len(cross), len(bases)]))
        totals = np.asarray(matmul(placed(np.square(x, out=x)), weights.T), float).T
        squares[:, j] = totals[:-1] - np.square(along).reshape(count, rank, -1).sum(axis=1)
        doubted[:, j] = squares[:, j] < LEAST_KEPT * totals[:-1]
        share = np.square(structure).sum(axis=0) / np.where(totals[-1] > 0, totals[-1], 1)
        unstructured[j] = 1 - share

    columns.each(contract, "reading X")
    for group in np.flatnonzero(doubted.any(axis=1)).tolist():
        listed = np.flatnonzero(doubted[group])
        for part in slices(len(listed), columns.width):
            j = listed[part]
            x = exact_residuals(null, group, columns, j, resolution)
            squares[group, j] = dots(x, x)
            for response in np.flatnonzero(null.group == group):
                cross[response, j] = dots(x, solved.residuals[columns.chromosome[j], response])
    return Scanned(cross, squares, doubted, unstructured)


def exact_residuals(
    null: Null, group: int, columns: Columns, which: np.ndarray, resolution: float
) -> np.ndarray:
    """(k, n): what a group's covariates leave of some columns, whitened and in float64."""
    rows = groups_at(null.covariance.groups, group)
    return residualise(columns.stored(which), rows, resolution).values * columns.gain[which, None]
