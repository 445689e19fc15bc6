"""`spls`: sparse partial least squares (Chun and Keleş 2010)."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np

from screening.arguments import real, whole
from screening.inputs import Missing
from screening.reduction.fold import Fold
from screening.reduction.joint import Joint, check_rank, fit_each, joints_of
from screening.reduction.results import Components
from screening.reduction.smoother import Smoother
from screening.reduction.tuning import best_of, linear_losses
from screening.resources import Device, check_fits
from screening.threads import in_parallel
from screening_kernels.spls import Partial, extend

ETAS = np.linspace(0.9, 0.1, 9)
MOST_COMPONENTS = 10


def spls(
    X: Any,
    Y: Any,
    n_components: int | None = None,
    *,
    eta: float | None = None,
    folds: Any = None,
    groups: Any = None,
    seed: int = 0,
    missing: Missing = "raise",
    memory: float | None = None,
    devices: Sequence[Device] | None = None,
    progress: bool = False,
) -> Components:
    """Partial least squares on columns that are chosen as each component is added.

    Columns are standardised, and the responses only centred. X is held whole, once for each fold.

    Args:
        n_components: chosen by cross-validation if left out, up to 10.
        eta: a column enters if its weight is over this share of the largest; 0 gives plain SIMPLS.
            It is chosen from 0.1 to 0.9 if left out.
        folds, groups, seed: as in `lasso_cv`; by default ten folds, or one for each row if fewer.

    The other arguments are those of `mave`.

    >>> X = np.random.default_rng(0).standard_normal((60, 200))
    >>> np.flatnonzero(spls(X, X[:, 3] - X[:, 8], 2, eta=0.9).support)
    array([3, 8])
    """
    joints = joints_of(X, Y, missing, memory, devices, progress)
    count = None if n_components is None else whole(n_components, "n_components")
    etas = ETAS if eta is None else np.array([real(eta, "eta", 0, 1, "[)")])
    columns, tuned = np.arange(joints[0].problems.columns), count is None or eta is None
    held = len(joints[0].present) + len(etas) * (count or MOST_COMPONENTS)
    check_fits(8 * len(columns) * held * (15 if tuned else 5), "X and its folds", "screen X first")

    def fit(joint: Joint) -> Smoother:
        joint.check((count or 1) + 2)
        everything = Fold(joint, joint.present, columns, True)
        check_rank(count, everything.rank)
        chosen, lanes, most = count, etas, count or min(MOST_COMPONENTS, everything.rank)
        if tuned:
            rows = joint.folds(min(10, joint.rows) if folds is None else folds, groups, seed)
            training = in_parallel(lambda present: Fold(joint, present, columns, True), rows)
            losses = linear_losses(training, _directions(training, etas, most))
            chosen, (lane,) = best_of(losses, count, most, patience=3)
            lanes = np.full_like(etas, etas[lane])
        *_, (alpha,) = islice(_directions([everything], lanes, most), chosen)
        return Smoother(*everything.fitted(alpha[0]), tuning={"eta": lanes[0]})

    return Components.of(joints, fit_each(fit, joints), "spls", count)


def _directions(folds: list[Fold], etas: np.ndarray, most: int) -> Iterator[list[np.ndarray]]:
    """Each fold's directions (L, k, p) in the fit with k components, for k from 1."""
    fits = [
        Partial.empty(len(etas), max(most, MOST_COMPONENTS), fold.X.right, fold.Y) for fold in folds
    ]
    for k in range(1, most + 1):
        given = [
            (fold.X.right, fold.Y, etas, fit, k) for fold, fit in zip(folds, fits, strict=True)
        ]
        fits = folds[0].joint.each(extend, given)
        yield [np.asarray(fit.weights[:, :k]) for fit in fits]
