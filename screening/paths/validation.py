"""`lasso_cv`: each fold is the same response with its held-out rows as gaps, so all are one batch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from screening.errors import InputError, Status, warn_of
from screening.inputs import Missing, Problems
from screening.paths.coefficients import NewRows, Sparse
from screening.paths.families import MEAN_OF
from screening.paths.folds import assign
from screening.paths.lasso import solve
from screening.paths.measures import fold_losses
from screening.paths.request import Request, request_of
from screening.paths.results import LinearFit, Path
from screening.resources import Device, check_fits
from screening.results import Batch
from screening.tables import label
from screening_kernels.products import matmul

MEASURES = ("deviance", "auc", "error")
DEEPER_RATIOS, DEEPER_TOL = np.geomspace(1, 1e-4, 100), 1e-8
# Of the loss: for a wide X, where small penalties are costly and seldom gain, and for a tall one.
STEEP_FALL, SLIGHT_FALL = 1 / 3, 0.05


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation(Batch):
    """A path on all the rows, with each penalty's loss on rows that were held out."""

    path: Path
    measure: str
    loss: np.ndarray  # (…, L); lower is better
    loss_se: np.ndarray  # (…, L): its standard error across the folds
    best_index: Any  # (…): the penalty of least loss
    one_se_index: Any  # (…): the largest penalty within one standard error of that
    folds: np.ndarray  # (…, n), from 0
    predictions: np.ndarray  # (…, L, n): each row's mean response, from the fit that left it out

    @cached_property
    def best(self) -> LinearFit:
        return self.path.at(self.best_index)

    @cached_property
    def one_se(self) -> LinearFit:
        return self.path.at(self.one_se_index)

    def to_dict(self) -> dict[str, np.ndarray]:
        """A row for each problem and penalty."""
        columns = {"alpha": self.path.alphas, "n_nonzero": self.path.n_nonzero}
        return self.listed(
            np.ones(self.loss.shape, bool), **columns, loss=self.loss, loss_se=self.loss_se
        )

    def plot(self, ax: Any = None) -> Any:
        """Draw one problem's loss against the penalty, and return the matplotlib axes."""
        from screening.paths.plots import plot_losses

        return plot_losses(self, ax)

    def __repr__(self) -> str:
        facts = f"{self.folds.max() + 1} folds"
        if not self.batch_axes:
            facts += (
                f", least loss {self.loss[self.best_index]:.4g} at alpha {self.best.alpha:.3g} "
                f"with {len(self.best.indices):,} columns"
            )
        return self.summary(
            "squared error" if self.path.family == "gaussian" else self.measure, facts
        )


def lasso_cv(
    X: Any,
    y: Any,
    alphas: Any = None,
    *,
    folds: Any = 10,
    groups: Any = None,
    seed: int = 0,
    measure: str = "deviance",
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
) -> CrossValidation:
    """Choose the penalty of `lasso_path`, whose other arguments it shares, by cross-validation.

    Args:
        folds: how many, drawn with `seed` and stratified for classes; or each row's fold, (n,).
        groups: (n,) labels of rows that must stay in one fold.
        measure: "deviance", whose mean is the mean squared error of a Gaussian fit. For classes
            also "auc", for a loss of 1 − AUC within each fold, or "error", the share misclassified.

    Every fold is standardised on its own training rows, and fitted at the penalties of the whole.
    If a squared error still falls steeply at the last default penalty, the ratios go to 10⁻⁴ instead.

    >>> rng = np.random.default_rng(0)
    >>> X = rng.standard_normal((60, 200))
    >>> lasso_cv(X, 5 * X[:, 7] + 0.1 * rng.standard_normal(60)).one_se.indices
    array([7])
    """
    request = request_of(**locals())
    if measure not in MEASURES or (measure != "deviance" and request.family != "binomial"):
        raise InputError(
            f"measure is {measure!r}; it is 'deviance', or for family 'binomial' also 'auc' or 'error'"
        )
    problems, length = request.problems, request.grid.shape[1]
    check_fits(
        32 * problems.y.size * length, "the held-out predictions", "pass fewer responses at a time"
    )
    fold = assign(problems, folds, groups, seed, stratify=request.family == "binomial")
    held = fold[:, :, None] == np.arange(fold.max() + 1)[:, None]
    counted = ~np.isnan(problems.y) * (
        1.0 if problems.weights is None else problems.weights[:, None]
    )
    if request.family == "binomial":
        _check_classes(request, held, measure)

    weights = held * counted[:, :, None]
    found = _validated(request, measure, held, weights)
    default = alphas is None and ratios is None and family == "gaussian"
    if default and (short := _still_falling(found[2], problems)).any():
        deeper = np.where(short.reshape(-1, 1), DEEPER_RATIOS, request.grid)
        settings = request.settings._replace(tol=min(request.settings.tol, DEEPER_TOL))
        found = _validated(request._replace(grid=deeper, settings=settings), measure, held, weights)
    path, eta, loss, loss_se, trouble = found

    def strongest(allowed: np.ndarray) -> np.ndarray:
        return np.asarray(np.where(allowed, path.alphas, -1).argmax(axis=-1))

    best = strongest(loss <= np.fmin.reduce(loss, axis=-1, keepdims=True))
    status = np.where(
        path.status == Status.OK, trouble.reshape(problems.batch), path.status
    ).astype(np.int8)
    warn_of(status)
    return CrossValidation(
        status=status,
        **Batch.fields_of(problems),
        path=path,
        measure=measure,
        loss=loss,
        loss_se=loss_se,
        best_index=best,
        one_se_index=strongest(
            loss <= np.take_along_axis(loss + loss_se, best[..., None], axis=-1)
        ),
        folds=fold.reshape(*problems.batch, -1),
        predictions=MEAN_OF[request.family](eta).reshape(*path.alphas.shape, -1),
    ).settled()


def _validated(
    request: Request, measure: str, held: np.ndarray, weights: np.ndarray
) -> tuple[Path, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The path, the held-out linear predictors, the loss with its error, and the folds' worst status."""
    path = solve(request)
    eta, trouble = _held_out(request, path, held)
    losses, shares = fold_losses(
        request.family, measure, np.nan_to_num(request.problems.y), eta, weights
    )
    loss = (shares * losses).sum(axis=2)
    spread = (shares * (losses - loss[:, :, None]) ** 2).sum(axis=2)
    loss_se = np.sqrt(spread / np.maximum(np.count_nonzero(shares, axis=2) - 1, 1))
    return path, eta, loss.reshape(path.alphas.shape), loss_se.reshape(path.alphas.shape), trouble


def _still_falling(loss: np.ndarray, problems: Problems) -> np.ndarray:
    """Whether the last tenth of the default penalties gained so much that smaller ones are needed."""
    gain = STEEP_FALL if problems.rows <= problems.columns else SLIGHT_FALL
    return (loss.argmin(axis=-1) == loss.shape[-1] - 1) & (
        loss[..., -1] < (1 - gain) * loss[..., -11]
    )


def _check_classes(request: Request, held: np.ndarray, measure: str) -> None:
    """A response with only one class has a status of its own, and is not the folds' fault."""
    problems, used = request.problems, request.problems.used
    members = np.stack([(problems.y == value) & used for value in (0, 1)], axis=2)
    inside = matmul(held.astype(float), members.mT.astype(float))
    total = inside.sum(axis=2, keepdims=True)
    empty = ((inside == total) | ((inside == 0) & (measure == "auc"))) & total.all(
        axis=3, keepdims=True
    )
    if empty.any() and request.classes is not None:
        r, q, f, c = np.argwhere(empty)[0]
        side = "every row" if inside[r, q, f, c] else "no row"
        which = f" of response {label(problems.response_names, q)}" * (empty.shape[1] > 1)
        raise InputError(
            f"fold {f} holds {side} of class {label(request.classes[q], c)}{which}, which has "
            f"{total[r, q, 0, c]:.0f} in all; use fewer folds, or more rows of that class"
        )


def _held_out(request: Request, path: Path, held: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's linear predictor (R, q, L, n) from the fit without it, and the worst fit's status."""
    problems, (replicates, responses, count, n) = request.problems, held.shape
    y = np.where(held, np.nan, problems.y[:, :, None]).reshape(replicates, -1, n)
    training = replace(problems, y=y, batch=y.shape[:2], response_names=None)
    alphas = path.alphas.reshape(-1, path.alphas.shape[-1])
    grid = np.where(alphas > 0, alphas, 1).repeat(count, axis=0)
    fits = solve(request._replace(problems=training, grid=grid, relative=False, classes=None))

    eta, replicate = (
        np.zeros((*held.shape[:2], n, alphas.shape[1])),
        np.arange(replicates).repeat(responses),
    )
    assert isinstance(fits._coefficients, Sparse)
    for f in range(count):
        rows = np.flatnonzero(held[:, :, f].any(axis=(0, 1)))
        own = fits._coefficients.every(f, count).times(
            NewRows(problems.design, None, rows), replicate
        )
        own = own.reshape(*eta.shape[:2], eta.shape[3], -1) + fits.intercept[:, f::count, :, None]
        if problems.covariates is not None:
            own += matmul(fits.covariate_coef[:, f::count], problems.covariates[:, None][..., rows])
        r, q, i = cells = np.nonzero(held[:, :, f, rows])
        eta[r, q, rows[i]] = own.mT[cells]
    # A fold whose response is constant is fitted rightly by its mean.
    status = np.where(fits.status == Status.CONSTANT_RESPONSE, Status.OK, fits.status)
    return eta.mT, status.reshape(-1, count).max(axis=1)
