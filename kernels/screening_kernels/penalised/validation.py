"""The exported cross-validation of the lasso, whose folds are weights on the rows of one X."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from screening_kernels.linalg.products import AnyArray, dots, einsum
from screening_kernels.penalised.families import FAMILIES, Family
from screening_kernels.penalised.lasso import LassoPath, lasso_path, working_size


class LassoValidation(NamedTuple):
    """What the kernel `lasso_cv` returns, for L penalties in the order in which they were given.

    Attributes:
        path: the `LassoPath` of all the rows.
        loss: (L,), the mean deviance of the held-out rows, which is a Gaussian fit's mean squared error.
        loss_se: (L,), its standard error across the folds.
        best_index: the position of the penalty of least loss.
        one_se_index: that of the largest penalty within one standard error of the least loss.
        indices: the columns of the best model in X's order, padded with -1 to the working set's size.
        converged: (L,), whether the fits of all the rows and of every fold converged.
    """

    path: LassoPath
    loss: jax.Array
    loss_se: jax.Array
    best_index: jax.Array
    one_se_index: jax.Array
    indices: jax.Array
    converged: jax.Array


def pooled(fold_loss: AnyArray, shares: AnyArray) -> tuple[AnyArray, AnyArray]:
    """The mean (…) of the folds' losses (…, F) by their `shares` of the weight, and its standard error."""
    xp = fold_loss.__array_namespace__()
    loss = dots(fold_loss, shares)
    # In units of the largest deviation, no square leaves the range.
    deviations = fold_loss - loss[..., None]
    unit = xp.maximum(xp.abs(deviations).max(axis=-1), xp.finfo(loss.dtype).tiny)
    variance = dots((deviations / unit[..., None]) ** 2, shares)
    return loss, unit * xp.sqrt(variance / xp.maximum((shares > 0).sum(axis=-1) - 1, 1))


def chosen(alphas: AnyArray, loss: AnyArray, loss_se: AnyArray) -> tuple[AnyArray, AnyArray]:
    """The positions of the largest penalty of least loss, and of the largest within an error of that."""
    xp = loss.__array_namespace__()

    def strongest(most: AnyArray) -> AnyArray:
        return xp.asarray(xp.where(loss <= most, alphas, -1).argmax(axis=-1))

    best = strongest(xp.where(xp.isnan(loss), xp.inf, loss).min(axis=-1, keepdims=True))
    return best, strongest(xp.take_along_axis(loss + loss_se, best[..., None], axis=-1))


def lasso_cv(
    X: jax.Array,
    y: jax.Array,
    alphas: jax.Array,
    *,
    folds: int | jax.Array = 10,
    weights: jax.Array | None = None,
    l1_ratio: float = 1.0,
    tol: float = 1e-5,
    family: str | Family = "gaussian",
    working_set: int | None = None,
    fit_intercept: bool = True,
    standardize: bool = True,
) -> LassoValidation:
    """The cross-validation of `screening.lasso_cv`, for one dense problem. Every penalty is fitted.

    Each fold is standardised on its training rows alone. `loss` and `path` can be differentiated as
    those of `lasso_path` can, so a penalty can be tuned by its gradient.

    Args:
        X: (n, m), the columns.
        y: (n,), the response. A binomial one is 0 or 1.
        alphas: (L,), the positive penalties, in any order.
        folds: a static number F, for which row i is held out by fold i mod F; or (F, n), true for the
            rows that each fold holds out. Pass the second if the order of the rows has a pattern.
        weights: (n,), of the rows, not negative.
        l1_ratio: the lasso's share of an elastic net.
        tol: the bound on each fit's relative duality gap.
        family: "gaussian", "binomial", "poisson" or a `screening.Family`. A name is static.
        working_set: the most columns that are solved for at once, as in `lasso_path`. It is static.
        fit_intercept: whether to fit an unpenalised intercept. It is static.
        standardize: whether to penalise columns scaled to unit variance. It is static.

    Returns:
        A `LassoValidation`, with the `path`, each penalty's `loss`, and the best model's `indices`.

    Examples:
        >>> X = jax.random.normal(jax.random.key(0), (20, 6))
        >>> found = lasso_cv(X, 3 * X[:, 4], jnp.array([2.0, 0.1]), folds=4)
        >>> int(found.best_index), found.indices.tolist()
        (1, [4, -1, -1, -1, -1, -1])
    """
    n, m = X.shape
    dtype = jnp.result_type(X, y, jnp.float32)
    family = FAMILIES[family] if isinstance(family, str) else family
    weights = jnp.ones(n, dtype) if weights is None else jnp.asarray(weights, dtype)
    if isinstance(folds, int):
        folds = jnp.arange(folds)[:, None] == jnp.arange(n) % folds
    judged = jnp.where(folds, weights, 0)

    def fitted(training: jax.Array) -> LassoPath:
        return lasso_path(
            X,
            y,
            alphas,
            weights=training,
            l1_ratio=l1_ratio,
            tol=tol,
            family=family,
            working_set=working_set,
            fit_intercept=fit_intercept,
            standardize=standardize,
        )

    paths = jax.vmap(fitted)(jnp.concatenate([weights[None], weights - judged]))
    path = jax.tree.map(lambda array: array[0], paths)
    eta = einsum("flm,nm->lfn", paths.coef[1:], X) + paths.intercept[1:].T[..., None]
    totals = judged.sum(axis=1, keepdims=True)
    within = judged / jnp.where(totals > 0, totals, 1)
    fold_loss = 2 * family.loss(jnp.asarray(y, dtype), eta, within)
    loss, loss_se = pooled(fold_loss, totals[:, 0] / totals.sum())
    best, one_se = chosen(alphas, loss, loss_se)
    indices = jnp.flatnonzero(path.coef[best], size=working_size(n, m, working_set), fill_value=-1)
    return LassoValidation(path, loss, loss_se, best, one_se, indices, paths.converged.all(axis=0))
