"""`ridge_path`: one decomposition of the smaller Gram matrix serves every penalty."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from screening._core.errors import Status, warn_of
from screening._core.types import Covariates, Matrix, Missing, Numbers, Responses
from screening._data.design import as_design
from screening._data.families import checked_responses
from screening._data.problems import Problems, problems_of, too_few_rows
from screening._data.units import check_squares, response_sizes
from screening._linear.grids import penalties
from screening._linear.results import Path, common_fields
from screening._linear.ridge_coefficients import Spectral
from screening._passes.decomposition import decomposed, with_loo_mse
from screening._passes.factored import Factored
from screening._passes.grams import gram_bytes
from screening._passes.lanes import Lanes, lanes_of
from screening._runtime.resources import Resources
from screening._runtime.shards import Device
from screening._runtime.threads import kernel_settings
from screening_kernels.linalg.spectrum import Spectrum
from screening_kernels.linalg.standardise import Scaling
from screening_kernels.penalised.families import GAUSSIAN
from screening_kernels.penalised.ridge import PENALTIES_AT_ONCE

PENALTIES = 100
# The most that the rounding of the eigenvalues may be, as a share of what a coefficient divides by.
MOST_NOISE = 1e-2


def ridge_path(
    X: Matrix,
    y: Responses,
    alphas: Numbers | None = None,
    *,
    standardize: bool = True,
    fit_intercept: bool = True,
    weights: Numbers | None = None,
    covariates: Covariates | None = None,
    missing: Missing = "raise",
    memory: float | None = None,
    devices: Sequence[Device] | None = None,
    progress: bool | None = None,
) -> Path:
    """The minimisers of ‖y − Xw‖² + α‖w‖², with their exact leave-one-out errors in `loo_mse`.

    Args:
        X: (n, m), or (R, n, m) for replicates, of any kind that `scores` takes.
        y: (n,) or (n, q); with replicates (R, n) or (R, n, q).
        alphas: the penalties, (L,) or (…, L), in any order; at 0 the fit is the least-squares one of
            least norm. The default is 100 of them, from 100 down to 10⁻⁶ times the largest
            eigenvalue of the Gram matrix, or to a hundredth of its least if that is lower.
        standardize: penalise columns scaled to unit variance. Coefficients are in X's units anyway.
        covariates: columns that are never penalised.
        fit_intercept: whether to fit an unpenalised intercept.
        weights: (n,) or (R, n), not negative. Whole numbers act like repeated rows.
        missing: "raise", "allow" or "rows", as in `scores`.
        memory: bytes of working memory.
        devices: the JAX devices to use.
        progress: whether to show a bar on standard error. By default, long work does on a terminal.

    Returns:
        A model for each problem and penalty.

    Leaving a row out keeps the scaling of all the rows.
    If X is wide, the result refers to it to compute coefficients, and refuses if X has changed.

    >>> path = ridge_path([[1.0], [-1.0], [1.0], [-1.0]], [3, -3, 3, -3], [0, 4])
    >>> path.dense().round(6)
    array([[3. ],
           [1.5]])
    """
    design = as_design(X)
    resources = design._resources(memory, devices, progress)
    problems = problems_of(design, y, covariates, weights, None, missing, resources)
    checked_responses(problems, GAUSSIAN)
    check_squares(response_sizes(problems), "y")
    given_alphas = np.ones(PENALTIES) if alphas is None else alphas
    grid = penalties(given_alphas, "alphas", problems.batch, zero_allowed=True).copy()
    count, length = grid.shape
    responses = problems.y.shape[1]
    scaling = Scaling(bool(fit_intercept), bool(standardize))

    panel_size = resources.memory.panel_size(_problem_bytes(problems, length))
    panels = []
    first = 0
    # The responses of a replicate stay together, since they share its decomposition.
    for panel in problems.panels(max(panel_size, responses), responses):
        lanes = lanes_of(panel, scaling.centre, linear=True)
        panels.append(_fit_panel(lanes, first, grid, alphas is None, scaling, resources))
        first += len(lanes)
    given = np.concatenate([panel.given for panel in panels])
    loo = np.concatenate([panel.loo_mse for panel in panels])
    status = np.concatenate([panel.status for panel in panels])
    parts = [part for panel in panels for part in panel.parts]
    if (status == Status.TOO_FEW_ROWS).all():
        raise too_few_rows(problems, spare=1)
    loo[status == Status.TOO_FEW_ROWS] = np.nan

    shape = (*problems.batch, length)
    path = Path(
        **common_fields(problems, status, given),
        _coefficients=Spectral(parts, (count, length, problems.columns)),
        penalty="ridge",
        alphas=grid.reshape(shape),
        loo_mse=loo.reshape(shape),
    )._settled()
    warn_of(np.asarray(path.status))
    return path


def _problem_bytes(problems: Problems, length: int) -> int:
    _, responses, rows = problems.y.shape
    fixed = 1 + (0 if problems.covariates is None else problems.covariates.shape[1])
    shrunk = min(length, PENALTIES_AT_ONCE) * min(rows, problems.columns)
    decomposition = gram_bytes(problems.design) // responses
    return 40 * rows * (1 + fixed) + 24 * (length * (2 + fixed) + shrunk) + decomposition


class _PanelFit(NamedTuple):
    parts: list[Factored]  # one for each group of rows
    given: np.ndarray  # (P, L, 1 + covariates): the intercept, then the covariates' coefficients
    loo_mse: np.ndarray  # (P, L)
    status: np.ndarray  # (P,)


@kernel_settings()  # once, since setting them for each step would take a tenth of a small fit
def _fit_panel(
    lanes: Lanes,
    first: int,
    grid: np.ndarray,
    fill_grid: bool,
    scaling: Scaling,
    resources: Resources,
) -> _PanelFit:
    """The problems from `first` on. If `fill_grid`, their rows of `grid` get the usual penalties."""
    shape = len(lanes), grid.shape[1]
    covariates = lanes.problems.covariates
    free = np.empty((*shape, 1 + (0 if covariates is None else covariates.shape[1])))
    offset = np.empty(shape)
    loo = np.empty(shape)
    status = lanes.status.astype(int)
    parts = []
    for group in lanes.by_group(scaling, resources):
        found = decomposed(group)
        problems = first + group.lanes
        total = lanes.total_weight[lanes.group[group.lanes], None]
        if fill_grid:
            grid[problems] = _usual_penalties(found.spectrum)[:, None] * total
        # The decomposition is under weights that sum to 1.
        alphas = grid[problems] / np.where(total > 0, total, 1)
        found, errors = with_loo_mse(group, found, alphas)
        loo[group.lanes] = errors
        part = Factored(problems, found.spectrum.values, found.along, alphas, found.columns)
        parts.append(part)
        taken = part.times(np.concatenate([found.explained, found.offset[..., None]], axis=2))
        free[group.lanes] = group.free[:, :, None] - taken[..., :-1]
        offset[group.lanes] = taken[..., -1]
        if not scaling.scale:
            wide = lanes.problems.y.shape[2] <= lanes.problems.columns
            lost = _lost_to_rounding(found.spectrum, alphas, wide)
            status[group.lanes[lost & (status[group.lanes] == Status.OK)]] = Status.ILL_CONDITIONED
    given = lanes.given(free)
    given[..., 0] -= offset * scaling.centre
    return _PanelFit(parts, given, loo, status)


def _lost_to_rounding(spectrum: Spectrum, alphas: np.ndarray, wide: bool) -> np.ndarray:
    """(R, q): whether some positive penalty (R, q, L) is too small to drown the eigenvalues' noise."""
    least = 0 if wide else (spectrum.values * spectrum.kept).min(axis=1)[:, None, None]
    lost = spectrum.noise[:, None, None] > MOST_NOISE * (alphas + least)
    return (lost & (alphas > 0)).any(axis=2)


def _usual_penalties(spectrum: Spectrum) -> np.ndarray:
    """(R, L): from one that leaves nothing of any direction, to one that shrinks none."""
    largest = (spectrum.values * spectrum.kept).max(axis=1)
    least = spectrum.values.min(axis=1, where=spectrum.kept, initial=np.inf)
    last = np.minimum(1e-6 * largest, np.maximum(least / 100, 2 * spectrum.noise / MOST_NOISE))
    falls = np.divide(last, 100 * largest, np.ones_like(last), where=largest > 0)
    return 100 * largest[:, None] * falls[:, None] ** np.linspace(0, 1, PENALTIES)
