"""`lasso_path`: checks the call, has the driver solve it a panel at a time, and builds the result."""

import math
from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from screening.design import as_design
from screening.errors import InputError, Status, warn_of
from screening.inputs import Missing, Problems, problems_of, too_few_rows
from screening.paths.coefficients import Entries, Sparse
from screening.paths.driver import directly, is_whole
from screening.paths.families import check_family, in_range
from screening.paths.grids import penalties
from screening.paths.lanes import Lanes, lanes_of
from screening.paths.results import Path, common_fields
from screening.paths.settings import Settings
from screening.paths.tall import is_tall, through_gram
from screening.resources import Device, Resources, check_fits
from screening.sources.source import resolution_of
from screening.tables import label, numbers, order_of
from screening.threads import own_settings
from screening_kernels.losses import LOSSES
from screening_kernels.penalties import MCP, SCAD, Lasso, Shape
from screening_kernels.products import dots
from screening_kernels.standardise import Scaling

DEFAULT_RATIOS = np.geomspace(1, 0.01, 100)
# More paths than this leave too few columns in a tile of their shared pass.
MOST_PATHS_PER_PASS = 64


class Request(NamedTuple):
    """A checked call."""

    problems: Problems
    classes: np.ndarray | None
    grid: np.ndarray  # (P, L)
    relative: bool
    family: str
    penalty: str
    settings: Settings
    unpenalised: np.ndarray  # columns
    resources: Resources


def lasso_path(
    X: Any,
    y: Any,
    alphas: Any = None,
    *,
    ratios: Any = None,
    l1_ratio: float = 1.0,
    penalty: str = "lasso",
    gamma: float | None = None,
    family: str = "gaussian",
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
        alphas: the penalties, (L,) or (…, L), in any order.
        ratios: or else those as fractions of each problem's largest useful α. The default is 100
            of them, from 1 down to 0.01.
        penalty: "lasso", or "scad" or "mcp" in place of the ‖w‖₁ term, with `gamma` 3.7 or 3.
        family: "gaussian"; or "binomial" (any two classes) or "poisson", for half the mean deviance.
        penalty_factor: (m,) multipliers of each column's penalty: 0 for none, infinity to leave it out.
        tol: the bound on `gap`, the duality gap over all m columns divided by the null model's
            objective. For SCAD and MCP, the largest violation of stationarity over the largest useful α.
        standardize: penalise columns scaled to unit variance. Coefficients are in X's units anyway.
        covariates: columns that are never penalised.

    The other arguments are those of `scores`.

    >>> rng = np.random.default_rng(0)
    >>> X = rng.standard_normal((50, 200))
    >>> path = lasso_path(X, 3 * X[:, 7] - 2 * X[:, 42], ratios=[0.5, 0.001])
    >>> path.at(1).indices, path.at(1).coef.round(2)
    (array([ 7, 42]), array([ 3., -2.]))
    """
    path = solve(request_of(**locals()))
    warn_of(np.asarray(path.status))
    return path


def request_of(X: Any, y: Any, alphas: Any, **options: Any) -> Request:
    """Takes the arguments of `lasso_path`."""
    family, l1_ratio, tol = options["family"], options["l1_ratio"], options["tol"]
    check_family(family)
    if not isinstance(l1_ratio, Real) or not 0 < float(l1_ratio) <= 1:
        raise InputError(
            f"l1_ratio is {l1_ratio!r}; it must be above 0 and at most 1; for 0, use ridge_path"
        )
    if not isinstance(tol, Real) or not 0 < float(tol) < 1:
        raise InputError(f"tol is {tol!r}; pass a relative gap between 0 and 1, such as 1e-5")
    if alphas is not None and options["ratios"] is not None:
        raise InputError("alphas and ratios are both given; pass one of them")
    shape, design = _shape(options["penalty"], options["gamma"]), as_design(X)
    resources = design.resources(options["memory"], options["devices"], options["progress"])
    problems = problems_of(
        design, y, options["covariates"], options["weights"], None, options["missing"], resources
    )
    problems, classes = in_range(problems, family)
    name, given = ("ratios", options["ratios"]) if alphas is None else ("alphas", alphas)
    grid = penalties(
        DEFAULT_RATIOS if given is None else given, name, problems.batch, zero_allowed=False
    )

    factors, unpenalised = _factors(options["penalty_factor"], problems), np.empty(0, int)
    if factors is not None:
        unpenalised, factors = np.flatnonzero(factors == 0), np.where(factors == 0, np.inf, factors)
    scaling = Scaling(bool(options["fit_intercept"]), bool(options["standardize"]))
    settings = Settings(LOSSES[family], shape, float(l1_ratio), float(tol), scaling, factors)
    return Request(
        problems,
        classes,
        grid,
        alphas is None,
        family,
        options["penalty"],
        settings,
        unpenalised,
        resources,
    )


def _shape(penalty: str, gamma: float | None) -> Shape:
    if penalty not in ("lasso", "scad", "mcp"):
        raise InputError(
            f"penalty is {penalty!r}; choose from 'lasso', 'scad' and 'mcp', "
            "and set l1_ratio for an elastic net"
        )
    if penalty == "lasso":
        if gamma is not None:
            raise InputError("gamma shapes 'scad' and 'mcp', not 'lasso'; leave it out")
        return Lasso()
    shape, default, least = (SCAD, 3.7, 2) if penalty == "scad" else (MCP, 3.0, 1)
    if gamma is not None and not (isinstance(gamma, Real) and least < float(gamma) < math.inf):
        raise InputError(f"gamma is {gamma!r}; for {penalty!r} it must be above {least}")
    return shape(np.float64(gamma or default))


def _factors(given: Any, problems: Problems) -> np.ndarray | None:
    if given is None:
        return None
    table, names = numbers(given, "penalty_factor"), problems.design.names
    factors = np.array(table.values, np.float64)
    if names is not None and table.rows is not None:
        factors = factors[order_of(table.rows, names, "penalty_factor", "X")]
    if factors.shape != (problems.columns,):
        raise InputError(
            f"penalty_factor has shape {factors.shape}; "
            f"pass one for each of X's {problems.columns} columns"
        )
    if not (factors >= 0).all():
        at = int(np.argmin(factors >= 0))
        raise InputError(
            f"penalty_factor is {factors[at]:g} at column {label(names, at)}; it must be 0 or more"
        )
    return factors


def solve(request: Request) -> Path:
    problems, settings, (count, length) = request.problems, request.settings, request.grid.shape
    order = np.argsort(-request.grid, axis=1, kind="stable")
    descending = np.take_along_axis(request.grid, order, axis=1)
    covariates = 0 if problems.covariates is None else problems.covariates.shape[1]
    given, gap = np.empty((count, length, 1 + covariates)), np.empty((count, length))
    largest, status = np.empty(count), np.empty(count, int)

    rows, columns = problems.y.shape[2], problems.columns
    tall = settings.loss.quadratic and is_tall(rows, columns)
    whole = tall or is_whole(rows, columns, settings)
    each = 40 * rows * (2 + covariates + len(request.unpenalised)) + (
        0 if whole else columns // 8 + 2**18 + 400 * rows
    )
    each += 32 * columns**2 * tall
    check_fits(
        columns * (not whole), "a path's record of the columns", "screen X first, or use sis"
    )
    parts, first = [], 0
    for panel in problems.panels(
        request.resources.memory // 2 // each, count if whole else MOST_PATHS_PER_PASS
    ):
        panel = _with_columns_as_covariates(panel, request.unpenalised)
        lanes = lanes_of(panel, settings.scaling.centre, settings.loss.quadratic)
        own = slice(first, first + len(lanes))
        drive = through_gram if tall else directly
        solved = drive(lanes, descending[own], request.relative, settings, request.resources)
        free, entries = lanes.given(solved.free), solved.entries
        if settings.scaling.centre:
            offsets = np.bincount(entries.row, entries.coef * entries.mean, len(lanes) * length)
            free[..., 0] -= offsets.reshape(-1, length)
        entries = Entries.joined(
            [entries, _unpenalised_entries(lanes, free[..., 1 + covariates :], request.unpenalised)]
        )
        lane, step = np.divmod(entries.row, length)
        parts.append(entries._replace(row=(lane + first) * length + order[own][lane, step]))
        places = np.arange(own.start, own.stop)[:, None], order[own]
        given[places], gap[places] = free[..., : 1 + covariates], solved.gap
        largest[own], status[own], first = solved.largest, solved.status, own.stop
    if (status == Status.TOO_FEW_ROWS).all():
        raise too_few_rows(problems, spare=1, unpenalised=len(request.unpenalised))

    coefficients = Sparse.sorted(Entries.joined(parts), (count, length, columns))
    alphas, shape = (
        request.grid * (largest[:, None] if request.relative else 1),
        (*problems.batch, length),
    )
    return Path(
        **common_fields(problems, status, given, request.family, request.classes),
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
    with own_settings():
        values = panel.design.finite_columns(
            replicates.repeat(len(columns)), np.tile(columns, len(replicates))
        )
    values = np.asarray(values, np.float64).reshape(len(replicates), len(columns), -1)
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
