"""Least squares on a tall X, through the small problem that has the same Gram matrix."""

from dataclasses import replace

import numpy as np

from screening._core.errors import Status
from screening._data.design import as_design
from screening._linear.driver import directly
from screening._linear.settings import Settings, Solved
from screening._passes.decomposition import projected_gram
from screening._passes.far_rows import DOUBTFUL, FAR, farness
from screening._passes.lanes import Lanes, lanes_of
from screening._runtime.resources import Resources
from screening_kernels.linalg.products import dots, matmul
from screening_kernels.linalg.row_groups import divided
from screening_kernels.linalg.spectrum import spectrum_of_gram
from screening_kernels.linalg.standardise import Scaling

LEAST_ROWS = 2048
# Above this share of the largest useful penalty, no direction that a Gram matrix loses can enter.
DEEP = 1e-5


def is_tall(rows: int, columns: int) -> bool:
    return rows >= max(LEAST_ROWS, 2 * columns)


def through_gram(
    lanes: Lanes, grid: np.ndarray, relative: bool, settings: Settings, resources: Resources
) -> Solved:
    """`directly`, on m + 1 rows: a square root of the Gram matrix, and one for what X cannot fit."""
    count, m, fixed_count = len(lanes), lanes.problems.columns, lanes.basis.shape[1]
    X, y = np.zeros((count, m + 1, m)), np.empty((count, m + 1))
    mean, gain = np.empty((2, count, m))
    free, along = np.empty((count, fixed_count)), np.empty((count, fixed_count, m))
    for group in lanes.by_group(settings.scaling, resources):
        gram, cross, slopes, squares, statistics = projected_gram(group)
        # On a unit diagonal, a column's unit does not decide what is lost to rounding.
        norms = np.sqrt(squares)
        spectrum = spectrum_of_gram(divided(divided(gram, norms).mT, norms), trace=m)
        values = spectrum.values * spectrum.kept
        vectors = spectrum.vectors.mT
        # A far row takes the other rows' digits from the Gram matrix, but not from their residuals.
        sound = (values > DOUBTFUL * values[:, -1:]).sum(axis=1)
        largest = 1 if relative else np.abs(cross).max(axis=2) / settings.l1_ratio
        deep = (grid[group.lanes, -1] < DEEP * largest).any(axis=1)
        if farness(group, deep & (sound < np.count_nonzero(norms, axis=1))) > FAR:
            return directly(lanes, grid, relative, settings, resources)
        roots = np.sqrt(values)
        fitted = divided(matmul(vectors.mT, divided(cross.mT, norms)), roots).mT
        rest = np.sqrt(np.maximum(dots(group.y, group.y) - dots(fitted, fitted), 0))
        X[group.lanes, :m] = (roots[..., None] * vectors.mT * norms[:, None])[:, None]
        y[group.lanes] = np.concatenate([fitted, rest[..., None]], axis=2)
        mean[group.lanes], gain[group.lanes] = (part[:, None] for part in statistics)
        free[group.lanes], along[group.lanes] = group.free, slopes[:, None]

    root = np.sqrt(m + 1)  # the small problem averages over its rows
    small = replace(
        lanes.problems,
        design=as_design(X * root),
        y=y[:, None] * root,
        weights=None,
        covariates=None,
        per_response=None,
        replicates=range(count),
    )
    plain = settings._replace(scaling=Scaling(centre=False, scale=False))
    solved = directly(
        lanes_of(small, fit_intercept=False, linear=True),
        grid,
        relative,
        plain,
        resources.alone(),
    )

    entries, length = solved.entries, grid.shape[1]
    cell = entries.row // length, entries.column
    path_free = free.repeat(length, axis=0)
    np.subtract.at(path_free, entries.row, along[cell[0], :, cell[1]] * entries.coef[:, None])
    return solved._replace(
        entries=entries._replace(coef=entries.coef * gain[cell], mean=mean[cell]),
        free=path_free.reshape(count, length, -1),
        status=np.where(lanes.status == Status.OK, solved.status, lanes.status),
    )
