"""`ridge_path`: one decomposition of the smaller Gram matrix serves every penalty."""

from collections.abc import Callable, Sequence
from functools import partial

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
from screening._passes.decomposition import ridge_fits
from screening._passes.factored import Factored
from screening._passes.grams import Standardised, gram_bytes
from screening._passes.lanes import lanes_of
from screening._runtime.resources import Resources
from screening._runtime.shards import Device
from screening._runtime.threads import kernel_settings
from screening_kernels.linalg.products import matmul
from screening_kernels.linalg.standardise import Scaling
from screening_kernels.penalised.families import GAUSSIAN
from screening_kernels.penalised.ridge.decomposition import Factors
from screening_kernels.penalised.ridge.factored import PENALTIES
from screening_kernels.penalised.ridge.leave_one_out import PENALTIES_AT_ONCE

# The arguments of `Factored.of_kernel`, with factors that may still be on the device.
_Part = tuple[np.ndarray, np.ndarray, Callable[[], Factors], Standardised]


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
    with kernel_settings():  # once, since setting them for each step would slow a small fit
        design = as_design(X)
        resources = design._resources(memory, devices, progress)
        problems = problems_of(
            design, y, covariates, weights, None, missing, resources, fill_later=True
        )
        checked_responses(problems, GAUSSIAN)
        check_squares(response_sizes(problems), "y")
        paths = _Paths(problems, alphas, Scaling(bool(fit_intercept), bool(standardize)), resources)
        count, length = paths.alphas.shape
        responses = problems.y.shape[1]
        panel_size = resources.memory.panel_size(_problem_bytes(problems, length))
        # The responses of a replicate stay together, since they share its decomposition.
        for panel in problems.panels(max(panel_size, responses), responses):
            paths.fit(panel)
    if (paths.status == Status.TOO_FEW_ROWS).all():
        raise too_few_rows(problems, spare=1)
    paths.loo_mse[paths.status == Status.TOO_FEW_ROWS] = np.nan

    shape = (*problems.batch, length)
    path = Path(
        **common_fields(problems, paths.status, paths.unpenalised),
        _coefficients=Spectral(partial(_fetched, paths.parts), (count, length, problems.columns)),
        penalty="ridge",
        alphas=paths.alphas.reshape(shape),
        loo_mse=paths.loo_mse.reshape(shape),
    )._settled()
    warn_of(np.asarray(path.status))
    return path


class _Paths:
    """The results of a call's P problems at L penalties, filled in a panel at a time."""

    def __init__(
        self, problems: Problems, alphas: Numbers | None, scaling: Scaling, resources: Resources
    ) -> None:
        self.scaling = scaling
        self.resources = resources
        self.usual = alphas is None
        given = np.ones(PENALTIES) if alphas is None else alphas
        self.alphas = penalties(given, "alphas", problems.batch, zero_allowed=True).copy()
        self.shared = (self.alphas == self.alphas[0]).all()
        # The intercept, then the covariates' coefficients.
        self.unpenalised = np.empty((*self.alphas.shape, 1 + problems.covariate_count))
        self.loo_mse = np.empty(self.alphas.shape)
        self.status = np.empty(len(self.alphas), int)
        self.parts: list[_Part] = []

    def fit(self, panel: Problems) -> None:
        lanes = lanes_of(panel, self.scaling.centre, linear=True)
        first = panel.replicates.start * lanes.shape[1]
        groups = list(lanes.by_group(self.scaling, self.resources))
        fits = ridge_fits(groups, [self._given(first + group.lanes) for group in groups])
        for group, (path, factors) in zip(groups, fits, strict=True):
            own = first + group.lanes
            if self.usual:
                self.alphas[own] = path.alphas
            # The paths are of what the intercept and the covariates leave of y.
            null = matmul(group.free, group.combinations)[:, :, None]
            means = lanes.y_mean[group.lanes, None]
            self.unpenalised[own, :, 0] = null[..., 0] + path.intercept + means
            self.unpenalised[own, :, 1:] = null[..., 1:] + path.covariate_coef
            self.loo_mse[own] = path.loo_mse
            status = lanes.status[group.lanes]
            lost = path.ill_conditioned & (status == Status.OK)
            self.status[own] = np.where(lost, Status.ILL_CONDITIONED, status)
            # The decomposition is under weights that sum to 1.
            total = np.where(group.total_weight > 0, group.total_weight, 1)[:, None, None]
            self.parts.append((own, self.alphas[own] / total, factors, group.X))

    def _given(self, own: np.ndarray) -> np.ndarray | None:
        if self.usual:
            return None
        return self.alphas[None, :1] if self.shared else self.alphas[own]


def _problem_bytes(problems: Problems, length: int) -> int:
    _, responses, rows = problems.y.shape
    fixed = 1 + (0 if problems.covariates is None else problems.covariates.shape[1])
    shrunk = min(length, PENALTIES_AT_ONCE) * min(rows, problems.columns)
    decomposition = gram_bytes(problems.design) // responses
    return 40 * rows * (1 + fixed) + 24 * (length * (2 + fixed) + shrunk) + decomposition


def _fetched(parts: list[_Part]) -> list[Factored]:
    return [Factored.of_kernel(own, alphas, factors(), X) for own, alphas, factors, X in parts]
