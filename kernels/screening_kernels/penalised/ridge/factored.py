"""`ridge_factors`: a whole ridge path but for its coefficients, which stay as factors."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from screening_kernels.linalg.products import AnyArray, matmul
from screening_kernels.linalg.row_groups import RowGroups, centred, reweighted, row_groups, whiten
from screening_kernels.linalg.standardise import Scaling
from screening_kernels.penalised.ridge.decomposition import (
    Decomposed,
    Sample,
    left_out_of_rows,
    of_column_gram,
    of_matrix,
    of_row_gram,
    to_left_vectors,
)
from screening_kernels.penalised.ridge.leave_one_out import (
    PENALTIES_AT_ONCE,
    LeftOut,
    at_each_penalty,
    left_out,
    unfitted,
)
from screening_kernels.scan.grams import Matrix, RowGram, TiledMatrix
from screening_kernels.scan.windows import GridWindow, Window

PENALTIES = 100
# The most that the rounding of the eigenvalues may be, as a share of what a coefficient divides by.
MOST_NOISE = 1e-2
TILE_CELLS = 2**24


class RidgeFactors(NamedTuple):
    """`ridge_factors` describes the fields."""

    alphas: AnyArray
    intercept: AnyArray
    covariate_coef: AnyArray
    loo_mse: AnyArray
    ill_conditioned: AnyArray
    doubted: AnyArray
    errors_doubted: AnyArray
    size: AnyArray
    factors: Any  # `Factors`, or None once they are set apart


class Problem(NamedTuple):
    """The responses and their rows, made ready for any decomposition of X."""

    sample: Sample
    total_weight: AnyArray
    null_coef: AnyArray  # (q, 1 + c): the intercept and the covariates' coefficients without X
    combinations: AnyArray  # (1 + c, 1 + c): each row of `fixed`, in those terms

    @classmethod
    def of(cls, y: jax.Array, rows: RowGroups, scaling: Scaling) -> "Problem":
        """For responses (q, n), which may hold anything on the rows of no weight."""
        shares = reweighted(rows, total=1)
        mean = jnp.zeros(len(y), y.dtype)
        y = jnp.where(shares.weights > 0, y, 0)
        if scaling.centre:
            y, mean = centred(y, shares.weights)
        white = whiten(y, shares)
        free = matmul(white, shares.basis.T)
        return cls(
            Sample(shares.weights, shares.basis, white - matmul(free, shares.basis)),
            rows.weights.sum(),
            _plus_intercept(matmul(free, shares.coefficients), mean),
            shares.coefficients,
        )

    def penalties(self, alphas: AnyArray | None, found: Decomposed) -> AnyArray:
        """(q or 1, L), for the decomposition, which is under weights that sum to 1."""
        if alphas is None:
            return _usual_penalties(found)[None]
        return alphas / (self.total_weight + (self.total_weight == 0))


def ridge_factors(
    X: jax.Array | Window,
    y: AnyArray,
    alphas: AnyArray | None = None,
    rows: RowGroups | None = None,
    *,
    fit_intercept: bool = True,
    standardize: bool = True,
    through_gram: bool = True,
    tile_cells: int = TILE_CELLS,
) -> RidgeFactors:
    """All of a ridge path but its coefficients, in memory that does not grow with X's longer side.

    This is the program that `screening.ridge_path` launches. It works in the precision of y, whatever
    X is stored as. A Gram matrix keeps only half of those digits, so y should be float64.

    Args:
        X: (n, m).
        y: (n,), or (n, q) for several responses.
        alphas: the penalties, (L,) or (q, L), from 0 up. By default, 100 that span X's spectrum.
        rows: the weights and covariates, from `row_groups` with `intercept=fit_intercept`.
        fit_intercept: whether to fit an unpenalised intercept. It is static.
        standardize: whether to penalise columns scaled to unit variance. It is static.
        through_gram: False to decompose a copy of X itself, which no far row defeats. It is static.
        tile_cells: about how many values of X are worked on at a time. It is static.

    Returns:
        For q responses, or 1 if y is (n,): `intercept` and `loo_mse` (q, L), `covariate_coef`
        (q, L, c), and the `alphas`, which are (1, L) if the responses share them. `ill_conditioned`
        (q,) says that rounding may swamp a positive penalty on unscaled columns, and `doubted` that
        a far row may have cost the Gram matrix its digits; `errors_doubted` says the same of the
        leverages. `size` is roughly that of X's values, or NaN if they are not all finite. `factors`
        holds the decomposition.

    >>> X = jnp.array([[1.0], [-1.0], [2.0], [-2.0]])
    >>> path = jax.jit(ridge_factors)(X, 3 * X[:, 0] + 7, jnp.array([0.0, 4.0]))
    >>> print(f"{path.intercept[0, 0]:.3f}", np.argmin(path.loo_mse[0].tolist()))
    7.000 0
    """
    scaling = Scaling(fit_intercept, standardize)
    y = jnp.atleast_2d(jnp.asarray(y, jnp.result_type(y, jnp.float32)).T)
    if rows is None:
        rows = row_groups(jnp.ones(y.shape[1], y.dtype), intercept=fit_intercept)
    if isinstance(X, jax.Array | np.ndarray):
        X = GridWindow(jnp.asarray(X), jnp.zeros(3, int), (1, len(X), X.shape[1]), by_column=False)
    if alphas is not None:
        alphas = jnp.atleast_2d(jnp.asarray(alphas, y.dtype))
    problem = Problem.of(y, jax.tree.map(lambda array: jnp.asarray(array, y.dtype), rows), scaling)
    tiled = TiledMatrix(X, problem.sample.weights, scaling, tile_cells)
    if through_gram:
        return through_smaller_gram(tiled, problem, alphas)
    return _of_matrix(X.read()[0], problem, alphas, scaling)


def through_smaller_gram(
    X: Matrix, problem: Problem, alphas: AnyArray | None, errors: bool = True
) -> RidgeFactors:
    """Without `errors`, a tall X is spared the read that leaves its rows out."""
    xp = X.weights.__array_namespace__()
    rows, columns = X.shape
    if rows <= columns:
        found = of_wide(X.row_gram(), problem, alphas, X.scaling)
    else:
        found = _of_tall(X, problem, alphas, errors)
    return found._replace(size=xp.where(X.is_finite(), found.size, np.nan))


def of_wide(
    gram: RowGram, problem: Problem, alphas: AnyArray | None, scaling: Scaling
) -> RidgeFactors:
    """Every row of a wide X has leverage 1, so that is no sign of a far one."""
    sample = problem.sample
    found = of_row_gram(gram, sample)
    values, along, left, *_ = found.factors
    scaled = problem.penalties(alphas, found)
    rest = unfitted(left, sample.fixed, sample.y, along)
    errors = left_out(left, values, along, scaled, rest, sample.weights)
    return without_errors(found, problem, scaled, scaling, wide=True)._replace(loo_mse=errors.mean)


def without_errors(
    found: Decomposed, problem: Problem, scaled: AnyArray, scaling: Scaling, wide: bool
) -> RidgeFactors:
    """The path at the `scaled` penalties, with None for its leave-one-out errors."""
    values, along, *_ = found.factors
    xp = values.__array_namespace__()
    taken = matmul(found.explained, problem.combinations)
    taken = _plus_intercept(taken, found.offset * scaling.centre)

    def at(some: AnyArray, along: AnyArray) -> AnyArray:
        return matmul(1 / (values + some[:, None]), along[..., None] * taken)

    unpenalised = problem.null_coef[:, None] - at_each_penalty(at, scaled, along)
    least = 0 if wide else (values * found.kept).min()
    lost = (found.noise > MOST_NOISE * (scaled + least)) & (scaled > 0) & (not scaling.scale)
    return RidgeFactors(
        alphas=scaled * problem.total_weight,
        intercept=unpenalised[..., 0],
        covariate_coef=unpenalised[..., 1:],
        loo_mse=None,
        ill_conditioned=xp.broadcast_to(lost.any(axis=1), len(along)),
        doubted=found.doubted,
        errors_doubted=xp.array(False),
        size=found.size,
        factors=found.factors,
    )


def with_errors(path: RidgeFactors, errors: LeftOut) -> RidgeFactors:
    """For a tall X, in which a leverage near 1 may be that of a far row."""
    return path._replace(loo_mse=errors.mean, errors_doubted=errors.doubtful > 0)


def _of_tall(X: Matrix, problem: Problem, alphas: AnyArray | None, errors: bool) -> RidgeFactors:
    sample = problem.sample
    gram = X.column_gram(sample.y.__array_namespace__().concatenate([sample.fixed, sample.y]))
    found = of_column_gram(gram, sample)
    scaled = problem.penalties(alphas, found)
    path = without_errors(found, problem, scaled, X.scaling, wide=False)
    if not errors:
        return path
    to_left = to_left_vectors(found)

    def terms(z: AnyArray, *rows: AnyArray) -> LeftOut:
        return left_out_of_rows(matmul(to_left, z.T), Sample(*rows), found, scaled)

    beside = min(scaled.shape[1], PENALTIES_AT_ONCE)
    return with_errors(path, X.over_rows(terms, gram.scales, sample, beside))


def _of_matrix(
    x: jax.Array, problem: Problem, alphas: jax.Array | None, scaling: Scaling
) -> RidgeFactors:
    found, left, rest = of_matrix(x, problem.sample, scaling)
    scaled = problem.penalties(alphas, found)
    values, along, *_ = found.factors
    errors = left_out(left, values, along, scaled, rest, problem.sample.weights)
    path = without_errors(found, problem, scaled, scaling, wide=x.shape[0] <= x.shape[1])
    return path._replace(loo_mse=errors.mean)


def _plus_intercept(coef: AnyArray, intercepts: AnyArray) -> AnyArray:
    """Rows of unpenalised coefficients, with something added to the first of each."""
    return coef + intercepts[:, None] * (np.arange(coef.shape[1]) == 0)


def _usual_penalties(found: Decomposed) -> AnyArray:
    """(L,): from one that leaves nothing of any direction, to one that shrinks none."""
    values = found.factors.values
    xp = values.__array_namespace__()
    largest = (values * found.kept).max()
    least = values.min(where=found.kept, initial=xp.inf)
    last = xp.minimum(1e-6 * largest, xp.maximum(least / 100, 2 * found.noise / MOST_NOISE))
    fall = xp.where(largest > 0, last / (100 * largest + (largest == 0)), 1)
    return 100 * largest * fall ** (xp.arange(PENALTIES, dtype=values.dtype) / (PENALTIES - 1))
