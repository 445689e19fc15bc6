"""`lasso_path`: has the driver solve a call a panel at a time, and builds the result."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from screening._core.errors import Status, warn_of
from screening._core.types import Covariates, Matrix, Missing, Numbers, Responses
from screening._data.problems import Problems, too_few_rows
from screening._data.units import check_coefficients, response_units
from screening._linear.coefficients import Entries, Sparse
from screening._linear.driver import directly, is_whole
from screening._linear.request import Request, request_of, settings_of
from screening._linear.results import Path, common_fields
from screening._linear.tall import is_tall, through_gram
from screening._passes.lanes import Lanes, lanes_of
from screening._runtime.memory import check_fits
from screening._runtime.shards import Device
from screening_kernels.linalg.products import dots, resolution_of
from screening_kernels.penalised.families import Family
from screening_kernels.penalised.penalties import Penalty

# More paths than this leave too few columns in a tile of their shared pass.
MOST_PATHS_PER_PASS = 64


def lasso_path(
    X: Matrix,
    y: Responses,
    alphas: Numbers | None = None,
    *,
    ratios: Numbers | None = None,
    l1_ratio: float = 1.0,
    penalty: str | Penalty = "lasso",
    gamma: float | None = None,
    family: str | Family = "gaussian",
    penalty_factor: Numbers | None = None,
    tol: float = 1e-5,
    standardize: bool = True,
    fit_intercept: bool = True,
    weights: Numbers | None = None,
    covariates: Covariates | None = None,
    missing: Missing = "raise",
    memory: float | None = None,
    devices: Sequence[Device] | None = None,
    progress: bool | None = None,
) -> Path:
    """The minimisers of ‖y − Xw‖² / 2n + α r ‖w‖₁ + α (1 − r) ‖w‖² / 2, with r = `l1_ratio`.

    Args:
        X: (n, m), or (R, n, m) for replicates, of any kind that `scores` takes.
        y: (n,) or (n, q); with replicates (R, n) or (R, n, q).
        alphas: the penalties, (L,) or (…, L), in any order.
        ratios: or else those as fractions of each problem's largest useful α. The default is 100
            of them, from 1 down to 0.01.
        l1_ratio: r, above 0 and at most 1.
        penalty: "lasso"; or "scad", "mcp" or a `Penalty`, in place of the ‖w‖₁ term.
        gamma: the concavity of SCAD or MCP, by default 3.7 or 3.
        family: "gaussian"; or "binomial" (any two classes), "poisson" or a `Family`, for half the mean
            deviance in place of the first term.
        penalty_factor: (m,) multipliers of each column's penalty: 0 for none, infinity to leave it out.
        tol: the bound on `gap`, the duality gap over all m columns divided by the null model's
            objective. For a concave penalty it is the largest violation of stationarity over the largest
            useful α. Whatever `tol` is, it must also be within 1% of the fit's objective, or of α.
        standardize: penalise columns scaled to unit variance. Coefficients are in X's units anyway.
        fit_intercept: whether to fit an unpenalised intercept.
        weights: (n,) or (R, n), not negative. Whole numbers act like repeated rows.
        covariates: (n,), (n, c) or (R, n, c), columns that are never penalised.
        missing: "raise", "allow" or "rows", as in `scores`.
        memory: bytes of working memory.
        devices: the JAX devices to use.
        progress: whether to show a bar on standard error. By default, long work does on a terminal.

    Returns:
        A `Path`, which has a model for each problem and penalty, and the `gap` of each.

    Examples:
        >>> rng = np.random.default_rng(0)
        >>> X = rng.standard_normal((50, 200))
        >>> path = lasso_path(X, 3 * X[:, 7] - 2 * X[:, 42], ratios=[0.5, 0.001])
        >>> path.at(1).indices, path.at(1).coef.round(2)
        (array([ 7, 42]), array([ 3., -2.]))
    """
    settings = settings_of(family, penalty, gamma, l1_ratio, tol, fit_intercept, standardize)
    request = request_of(
        X,
        y,
        settings,
        alphas,
        ratios,
        penalty_factor,
        weights,
        covariates,
        missing,
        memory,
        devices,
        progress,
    )
    path = solve(request)
    warn_of(np.asarray(path.status))
    return path


class PanelPaths(NamedTuple):
    """The paths of a panel's P problems, in the caller's units and order of penalties."""

    entries: Entries  # whose rows are numbered over the whole call
    given: np.ndarray  # (P, L, 1 + c): the intercept and the covariates' coefficients
    gap: np.ndarray  # (P, L)
    alpha_max: np.ndarray  # (P,)
    status: np.ndarray  # (P,)


def solve(request: Request) -> Path:
    """The paths of a checked call. It warns of nothing."""
    problems = request.problems
    settings = request.settings
    count, length = request.grid.shape
    rows = problems.y.shape[2]
    tall = settings.family.least_squares and is_tall(rows, problems.columns)
    panels = []
    first = 0
    for panel in _panels(request, tall):
        panels.append(_solve_panel(request, panel, first, tall))
        first += len(panels[-1].status)
    entries = Entries.joined([panel.entries for panel in panels])
    given, gap, alpha_max, status = (
        np.concatenate(field) for field in zip(*(panel[1:] for panel in panels), strict=True)
    )
    if (status == Status.TOO_FEW_ROWS).all():
        raise too_few_rows(problems, spare=1, unpenalised=len(request.unpenalised))

    coefficients = Sparse.sorted(entries, (count, length, problems.columns))
    alphas = request.grid * (alpha_max[:, None] if request.relative else 1)
    shape = (*problems.batch, length)
    return Path(
        **common_fields(problems, status, given, settings.family, request.classes),
        _coefficients=coefficients,
        penalty=settings.penalty.name,
        alphas=alphas.reshape(shape),
        gap=gap.reshape(shape),
        converged=(gap <= settings.tol).reshape(shape),
        n_nonzero=coefficients.counts().reshape(shape),
    )._settled()


def _panels(request: Request, tall: bool) -> Iterator[Problems]:
    """As many problems at a time as memory allows."""
    problems = request.problems
    count, length = request.grid.shape
    rows = problems.y.shape[2]
    columns = problems.columns
    covariates = 0 if problems.covariates is None else problems.covariates.shape[1]
    problem_bytes = 40 * rows * (2 + covariates + len(request.unpenalised)) + 64 * length
    most_responses = count
    if tall:
        problem_bytes += 32 * columns**2
    elif not is_whole(rows, columns, request.settings):
        check_fits(columns, "a path's record of the columns", "screen X first, or use sis")
        problem_bytes += columns // 8 + 2**18 + 400 * rows
        most_responses = MOST_PATHS_PER_PASS
    return problems.panels(request.resources.memory.panel_size(problem_bytes), most_responses)


def _solve_panel(request: Request, panel: Problems, first: int, tall: bool) -> PanelPaths:
    """For a panel whose problems start at number `first` of the call."""
    settings = request.settings
    count = panel.y[..., 0].size
    grid = request.grid[first : first + count]
    length = grid.shape[1]
    order = np.argsort(-grid, axis=1, kind="stable")
    given_count = 1 + (0 if panel.covariates is None else panel.covariates.shape[1])

    panel = _with_columns_as_covariates(panel, request.unpenalised)
    # In a unit near its size, no response leaves the range of the solver's float32 steps.
    unit = response_units(panel) if settings.family.least_squares else np.ones(count)
    panel = replace(panel, y=panel.y / unit.reshape(*panel.y.shape[:2], 1))
    lanes = lanes_of(panel, settings.scaling.centre, settings.family.least_squares)
    descending = np.take_along_axis(grid, order, axis=1) / (
        1 if request.relative else unit[:, None]
    )
    drive = through_gram if tall else directly
    solved = drive(
        lanes, descending, request.relative, settings._replace(y_unit=unit), request.resources
    )

    free = lanes.given(solved.free)
    entries = solved.entries
    if settings.scaling.centre:  # the solver's intercept is that of centred columns
        offsets = np.bincount(entries.row, entries.coef * entries.mean, count * length)
        free[..., 0] -= offsets.reshape(count, length)
    unpenalised = _unpenalised_entries(lanes, free[..., given_count:], request.unpenalised)
    entries = Entries.joined([entries, unpenalised])
    lane, step = np.divmod(entries.row, length)
    with np.errstate(over="ignore"):
        coef = entries.coef * unit[lane]
    check_coefficients(np.abs(coef))

    as_given = np.arange(count)[:, None], np.argsort(order, axis=1)
    return PanelPaths(
        entries=entries._replace(row=(first + lane) * length + order[lane, step], coef=coef),
        given=free[..., :given_count][as_given] * unit[:, None, None],
        gap=solved.gap[as_given],
        alpha_max=solved.alpha_max * unit,
        status=solved.status,
    )


def _with_columns_as_covariates(panel: Problems, columns: np.ndarray) -> Problems:
    """The panel with these columns of X after its covariates."""
    if not len(columns):
        return panel
    replicates = np.array(panel.replicates)
    values = panel.design._padded_columns(replicates, np.tile(columns, (len(replicates), 1)))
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
    lane, step, k = np.nonzero(coef)
    return Entries(
        row=lane * coef.shape[1] + step,
        column=columns[k],
        coef=coef[lane, step, k],
        mean=means[lane, k],
        size=np.full(len(k), np.inf),  # so that they are the first to enter
    )
