"""`lasso_path`: has the driver solve a call a panel at a time, and builds the result."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from screening._core.errors import Status, warn_of
from screening._core.types import Missing
from screening._data.problems import Problems, too_few_rows
from screening._data.units import check_coefficients, response_units
from screening._linear.coefficients import Entries, Sparse
from screening._linear.driver import directly, is_whole
from screening._linear.request import Request, request_of
from screening._linear.results import Path, common_fields
from screening._linear.tall import is_tall, through_gram
from screening._passes.lanes import Lanes, lanes_of
from screening._runtime.memory import check_fits
from screening._runtime.shards import Device
from screening_kernels.linalg.products import dots, resolution_of
from screening_kernels.penalised.families import Family

# More paths than this leave too few columns in a tile of their shared pass.
MOST_PATHS_PER_PASS = 64


def lasso_path(
    X: Any,
    y: Any,
    alphas: Any = None,
    *,
    ratios: Any = None,
    l1_ratio: float = 1.0,
    penalty: str = "lasso",
    gamma: float | None = None,
    family: str | Family = "gaussian",
    penalty_factor: Any = None,
    tol: float = 1e-5,
    standardize: bool = True,
    fit_intercept: bool = True,
    weights: Any = None,
    covariates: Any = None,
    missing: Missing = "raise",
    memory: float | None = None,
    devices: Sequence[Device] | None = None,
    progress: bool = False,
) -> Path:
    """The minimisers of ‖y − Xw‖² / 2n + α r ‖w‖₁ + α (1 − r) ‖w‖² / 2, with r = `l1_ratio`.

    Args:
        X: (n, m), or (R, n, m) for replicates, of any kind that `scores` takes.
        y: (n,) or (n, q); with replicates (R, n) or (R, n, q).
        alphas: the penalties, (L,) or (…, L), in any order.
        ratios: or else those as fractions of each problem's largest useful α. The default is 100
            of them, from 1 down to 0.01.
        l1_ratio: r, above 0 and at most 1.
        penalty: "lasso", or "scad" or "mcp" in place of the ‖w‖₁ term.
        gamma: the concavity of SCAD or MCP, by default 3.7 or 3.
        family: "gaussian"; or "binomial" (any two classes) or "poisson", for half the mean deviance.
        penalty_factor: (m,) multipliers of each column's penalty: 0 for none, infinity to leave it out.
        tol: the bound on `gap`, the duality gap over all m columns divided by the null model's
            objective. For SCAD and MCP, the largest violation of stationarity over the largest useful α.
            Whatever `tol` is, the gap must also be within 1% of the fit's own objective, or of α.
        standardize: penalise columns scaled to unit variance. Coefficients are in X's units anyway.
        covariates: columns that are never penalised.
        fit_intercept: whether to fit an unpenalised intercept.
        weights: (n,) or (R, n), not negative. Whole numbers act like repeated rows.
        missing: "raise", "allow" or "rows", as in `scores`.
        memory: bytes of working memory.
        devices: the JAX devices to use.
        progress: whether to show a bar on standard error.

    Returns:
        A model for each problem and penalty, with its `gap`.

    >>> rng = np.random.default_rng(0)
    >>> X = rng.standard_normal((50, 200))
    >>> path = lasso_path(X, 3 * X[:, 7] - 2 * X[:, 42], ratios=[0.5, 0.001])
    >>> path.at(1).indices, path.at(1).coef.round(2)
    (array([ 7, 42]), array([ 3., -2.]))
    """
    path = solve(request_of(**locals()))
    warn_of(np.asarray(path.status))
    return path


def solve(request: Request) -> Path:
    problems, settings, (count, length) = request.problems, request.settings, request.grid.shape
    order = np.argsort(-request.grid, axis=1, kind="stable")
    descending = np.take_along_axis(request.grid, order, axis=1)
    covariates = 0 if problems.covariates is None else problems.covariates.shape[1]
    given, gap = np.empty((count, length, 1 + covariates)), np.empty((count, length))
    largest, status = np.empty(count), np.empty(count, int)

    rows, columns = problems.y.shape[2], problems.columns
    tall = settings.family.least_squares and is_tall(rows, columns)
    whole = tall or is_whole(rows, columns, settings)
    each = 40 * rows * (2 + covariates + len(request.unpenalised)) + (
        0 if whole else columns // 8 + 2**18 + 400 * rows
    )
    each += 32 * columns**2 * tall + 64 * length
    check_fits(
        columns * (not whole), "a path's record of the columns", "screen X first, or use sis"
    )
    parts, first = [], 0
    for panel in problems.panels(
        request.resources.memory.panel_size(each), count if whole else MOST_PATHS_PER_PASS
    ):
        panel = _with_columns_as_covariates(panel, request.unpenalised)
        # In units of its own size, no response leaves the range of the solver's float32 steps.
        unit = (
            response_units(panel)
            if settings.family.least_squares
            else np.ones(panel.y[..., 0].size)
        )
        panel = replace(panel, y=panel.y / unit.reshape(*panel.y.shape[:2], 1))
        lanes = lanes_of(panel, settings.scaling.centre, settings.family.least_squares)
        own = slice(first, first + len(lanes))
        drive = through_gram if tall else directly
        grid = descending[own] / (1 if request.relative else unit[:, None])
        rescaled = settings._replace(y_unit=unit)
        solved = drive(lanes, grid, request.relative, rescaled, request.resources)
        free, entries = lanes.given(solved.free), solved.entries
        if settings.scaling.centre:
            offsets = np.bincount(entries.row, entries.coef * entries.mean, len(lanes) * length)
            free[..., 0] -= offsets.reshape(-1, length)
        entries = Entries.joined(
            [entries, _unpenalised_entries(lanes, free[..., 1 + covariates :], request.unpenalised)]
        )
        lane, step = np.divmod(entries.row, length)
        with np.errstate(over="ignore"):
            coef = entries.coef * unit[lane]
        check_coefficients(np.abs(coef))
        row = (lane + first) * length + order[own][lane, step]
        parts.append(entries._replace(row=row, coef=coef))
        places = np.arange(own.start, own.stop)[:, None], order[own]
        given[places] = free[..., : 1 + covariates] * unit[:, None, None]
        gap[places] = solved.gap
        largest[own] = solved.largest * unit
        status[own] = solved.status
        first = own.stop
    if (status == Status.TOO_FEW_ROWS).all():
        raise too_few_rows(problems, spare=1, unpenalised=len(request.unpenalised))

    coefficients = Sparse.sorted(Entries.joined(parts), (count, length, columns))
    alphas, shape = (
        request.grid * (largest[:, None] if request.relative else 1),
        (*problems.batch, length),
    )
    return Path(
        **common_fields(problems, status, given, settings.family, request.classes),
        _coefficients=coefficients,
        penalty=request.penalty,
        alphas=alphas.reshape(shape),
        gap=gap.reshape(shape),
        converged=(gap <= settings.tol).reshape(shape),
        n_nonzero=coefficients.counts().reshape(shape),
    ).settled()


def _with_columns_as_covariates(panel: Problems, columns: np.ndarray) -> Problems:
    if not len(columns):
        return panel
    replicates = np.array(panel.replicates)
    values = panel.design.padded_columns(replicates, np.tile(columns, (len(replicates), 1)))
    if panel.covariates is not None:
        given = np.broadcast_to(panel.covariates, (len(replicates), *panel.covariates.shape[1:]))
        values = np.concatenate([given, values], axis=1)
    return replace(
        panel,
        covariates=values,
        resolution=max(panel.resolution, resolution_of(panel.design.dtype)),
    )


def _unpenalised_entries(lanes: Lanes, coef: np.ndarray, columns: np.ndarray) -> Entries:
    """The coefficients (P, L, k) of the columns that were fitted as covariates."""
    covariates = lanes.problems.covariates
    if covariates is None or not len(columns):
        return Entries.joined([])
    values = covariates[np.arange(len(lanes)) // lanes.shape[1], -len(columns) :]
    means = dots(values, lanes.weights[lanes.group, None])
    lane, step, k = cell = np.nonzero(coef)
    return Entries(
        lane * coef.shape[1] + step, columns[k], coef[cell], means[lane, k], np.full(len(k), np.inf)
    )
