"""`ridge_path`: one decomposition of the smaller Gram matrix serves every penalty."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from screening._core.errors import Status, warn_of
from screening._core.types import Missing
from screening._data.design import as_design
from screening._data.families import checked_responses
from screening._data.problems import problems_of, too_few_rows
from screening._data.units import check_squares, response_sizes
from screening._linear.grids import penalties
from screening._linear.results import Path, common_fields
from screening._linear.ridge_coefficients import Spectral
from screening._passes.decomposition import decomposed, with_loo_mse
from screening._passes.factored import Factored
from screening._passes.grams import gram_bytes
from screening._passes.lanes import lanes_of
from screening._runtime.shards import Device
from screening_kernels.linalg.spectrum import Spectrum
from screening_kernels.linalg.standardise import Scaling
from screening_kernels.penalised.families import GAUSSIAN
from screening_kernels.penalised.ridge import PENALTIES_AT_ONCE

PENALTIES = 100
# The most that the rounding of the eigenvalues may be, as a share of what a coefficient divides by.
MOST_NOISE = 1e-2


def ridge_path(
    X: Any,
    y: Any,
    alphas: Any = None,
    *,
    standardize: bool = True,
    fit_intercept: bool = True,
    weights: Any = None,
    covariates: Any = None,
    missing: Missing = "raise",
    memory: float | None = None,
    devices: Sequence[Device] | None = None,
    progress: bool = False,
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
        progress: whether to show a bar on standard error.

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
    resources = design.resources(memory, devices, progress)
    problems = problems_of(design, y, covariates, weights, None, missing, resources)
    checked_responses(problems, GAUSSIAN)
    check_squares(response_sizes(problems), "y")
    given_alphas = np.ones(PENALTIES) if alphas is None else alphas
    grid = penalties(given_alphas, "alphas", problems.batch, zero_allowed=True).copy()
    (count, length), (_, responses, rows) = grid.shape, problems.y.shape
    scaling, wide = Scaling(bool(fit_intercept), bool(standardize)), rows <= problems.columns

    fixed = 1 + (0 if problems.covariates is None else problems.covariates.shape[1])
    given, loo, status = (
        np.empty((count, length, fixed)),
        np.empty((count, length)),
        np.empty(count, int),
    )
    parts, first = [], 0
    each = (
        40 * rows * (1 + fixed)
        + 24 * (length * (2 + fixed) + min(length, PENALTIES_AT_ONCE) * min(rows, problems.columns))
        + gram_bytes(problems.design) // responses
    )
    # The responses of a replicate stay together, since they share its decomposition.
    for panel in problems.panels(max(resources.memory.panel_size(each), responses), responses):
        lanes = lanes_of(panel, scaling.centre, linear=True)
        own = slice(first, first + len(lanes))
        free, offset = np.empty((len(lanes), length, fixed)), np.empty((len(lanes), length))
        status[own] = lanes.status
        for group in lanes.by_group(scaling, resources):
            found, at = decomposed(group), first + group.lanes
            total = lanes.total_weight[lanes.group[group.lanes], None]
            if alphas is None:
                grid[at] = _usual_penalties(found.spectrum)[:, None] * total
            scaled = grid[at] / np.where(total > 0, total, 1)
            found, loo[at] = with_loo_mse(group, found, scaled)
            values = found.spectrum.values
            kept = found.spectrum.vectors.any(axis=2)
            part = Factored(at, values, found.along, scaled, found.columns)
            ends = part.times(np.concatenate([found.explained, found.offset[..., None]], axis=2))
            free[group.lanes], offset[group.lanes] = (
                group.free[:, :, None] - ends[..., :-1],
                ends[..., -1],
            )
            if not scaling.scale:
                least = np.where(kept, values, 0).min(axis=1) if not wide else np.zeros(len(values))
                lost = (scaled > 0) & (
                    found.spectrum.noise[:, None, None]
                    > MOST_NOISE * (scaled + least[:, None, None])
                )
                status[at] = np.where(
                    (status[at] == Status.OK) & lost.any(axis=2), Status.ILL_CONDITIONED, status[at]
                )
            parts.append(part)
        given[own], first = lanes.given(free), own.stop
        given[own, :, 0] -= offset * scaling.centre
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


def _usual_penalties(spectrum: Spectrum) -> np.ndarray:
    """(R, L): from one that leaves nothing of any direction, to one that shrinks none."""
    kept = spectrum.vectors.any(axis=2)
    largest, least = (
        (spectrum.values * kept).max(axis=1),
        spectrum.values.min(axis=1, where=kept, initial=np.inf),
    )
    last = np.minimum(1e-6 * largest, np.maximum(least / 100, 2 * spectrum.noise / MOST_NOISE))
    falls = np.divide(last, 100 * largest, np.ones_like(last), where=largest > 0)
    return 100 * largest[:, None] * falls[:, None] ** np.linspace(0, 1, PENALTIES)
