"""Ridge paths and their leave-one-out errors, from one decomposition."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from screening_kernels.linalg.products import AnyArray, dots, matmul
from screening_kernels.linalg.spectrum import Singular, factor_rounding, singular_of_factor
from screening_kernels.linalg.standardise import Scaling, binary_unit, rescaled, standardise

# The errors of this many penalties are held at once, for every row.
PENALTIES_AT_ONCE = 128


def singular(Z: jax.Array, fixed: jax.Array) -> Singular:
    """Of what the orthonormal `fixed` (c, n) leaves of Z (n, m)."""
    slopes = matmul(fixed, Z)
    found = singular_of_factor(Z - matmul(fixed.T, slopes), removed=jnp.linalg.norm(slopes))
    # The vectors of small values lean towards `fixed`, by the rounding of the largest.
    return found._replace(left=found.left - matmul(matmul(found.left, fixed.T), fixed))


class Unfitted(NamedTuple):
    """What least squares, at α = 0, leaves of each of n rows."""

    spare: AnyArray  # (n,): 1 less the row's leverage
    residual: AnyArray  # (q, n)
    exact: AnyArray  # (n,): whether it leaves nothing but rounding
    defined: AnyArray  # (n,): False for a row that the unpenalised columns alone fit exactly


def unfitted(left: jax.Array, fixed: jax.Array, y: jax.Array, along: jax.Array) -> Unfitted:
    """By subtraction, which any rows can do by themselves, but which a far row defeats.

    On those rows, `left` (k, n) holds the left singular vectors, `fixed` (c, n) the orthonormal
    unpenalised columns and `y` (q, n) what they leave. `along` (q, k) is y's coordinates in `left`.
    """
    resolved = jnp.sqrt(jnp.finfo(left.dtype).eps) / 10
    penalised_leverage = (left**2).sum(axis=0)
    spare = 1 - penalised_leverage - (fixed**2).sum(axis=0)
    exact = spare < resolved
    return Unfitted(spare, y - matmul(along, left), exact, ~exact | (penalised_leverage > resolved))


def unfitted_in_full(found: Singular, fixed: jax.Array, y: jax.Array) -> Unfitted:
    """The same from all the rows, without cancellation at a leverage h near 1.

    The hat matrix H is a projection, so h (1 − h) is the sum of squares of the rest of its row,
    and that row is orthogonal to the residuals.
    """
    spare, residual, _, _ = unfitted(found.left, fixed, y, matmul(y, found.left.T))
    basis = jnp.concatenate([found.left, fixed])
    # The leverages sum to at most len(basis), so this has every row that is near 1.
    rows = lax.top_k(-spare, min(len(basis) + 1, len(spare)))[1]
    others = matmul(basis[:, rows].T, basis).at[jnp.arange(len(rows)), rows].set(0)
    high = spare[rows] < 0.5
    leverage = jnp.where(high, 1 - spare[rows], 1)
    spare = spare.at[rows].set(jnp.where(high, dots(others, others) / leverage, spare[rows]))
    residual = residual.at[:, rows].set(
        jnp.where(high, -matmul(residual, others.T) / leverage, residual[:, rows])
    )
    # Rounding of the matrix affects a row's residual through that row of the pseudoinverse.
    least = factor_rounding(found.left) ** 2
    amplified = (found.left * (found.noise / found.values)[:, None]) ** 2
    exact = spare < least + amplified.sum(axis=0)
    return Unfitted(spare, residual, exact, ~exact | ((found.left**2).sum(axis=0) > least))


def loo_sums(
    left: jax.Array, values: jax.Array, along: jax.Array, alphas: jax.Array, rest: Unfitted
) -> jax.Array:
    """Sums (q, L) of squared leave-one-out errors, over the rows of `left` that have one."""
    squares = left**2

    def of_response(response: tuple[jax.Array, ...]) -> jax.Array:
        along, alphas, unexplained = response

        def at(alpha: jax.Array) -> jax.Array:
            shrink = 1 / (values + alpha)
            residual = matmul(shrink * along, left)
            diagonal = matmul(shrink, squares)
            inexact = (alpha * residual + unexplained) / (alpha * diagonal + rest.spare)
            # A row that α = 0 fits exactly has the error 0 / 0, so α is cancelled.
            error = jnp.where(rest.exact, residual / diagonal, inexact)
            return jnp.where(rest.defined, error**2, 0).sum()

        return lax.map(at, alphas, batch_size=PENALTIES_AT_ONCE)

    return lax.map(of_response, (along, alphas, rest.residual))


class RidgePath(NamedTuple):
    coef: jax.Array  # (L, m), in X's units; NaN if beyond the range of its type
    intercept: jax.Array  # (L,)
    loo_mse: jax.Array  # (L,)


def ridge_path(
    X: jax.Array,
    y: jax.Array,
    alphas: jax.Array,
    *,
    fit_intercept: bool = True,
    standardize: bool = True,
) -> RidgePath:
    """The minimisers of ‖y − Xw‖² + α‖w‖² for one dense X (n, m) and y (n,), with α from 0 up.

    The precision is that of X and y. Since that may be float32, this decomposes X itself and not its
    Gram matrix.

    Args:
        X: (n, m).
        y: (n,).
        alphas: (L,), the penalties. At 0 the fit is the least-squares one of least norm.
        fit_intercept: whether to fit an unpenalised intercept. It is static.
        standardize: whether to penalise columns scaled to unit variance. It is static.

    Returns:
        For each penalty, `coef` (L, m) in X's units, `intercept` (L,), and `loo_mse` (L,), the mean
        squared leave-one-out error.

    >>> X = jnp.array([[1.0], [-1.0], [1.0], [-1.0]])
    >>> print(f"{ridge_path(X, 3 * X[:, 0], jnp.array([4.0])).coef[0, 0]:.3f}")
    1.500
    """
    n = len(X)
    dtype = jnp.result_type(X, y, jnp.float32)
    X = jnp.asarray(X, dtype)
    y = jnp.asarray(y, dtype)
    x_unit = binary_unit(X, 0 if standardize else None)
    y_unit = binary_unit(y)
    alphas = jnp.asarray(alphas, dtype)
    if not standardize:
        # Beyond this a penalty leaves nothing of any coefficient, and its products would overflow.
        alphas = jnp.minimum(jnp.square(jnp.sqrt(alphas) / x_unit), jnp.finfo(dtype).max ** 0.75)
    scaling = Scaling(fit_intercept, standardize)
    Z = standardise(X / x_unit, jnp.full(n, 1 / n, dtype), scaling, by_column=False)
    fixed = jnp.full((1, n), fit_intercept / n**0.5, dtype)
    found = singular(Z.values, fixed)
    values = found.values**2
    mean = (y / y_unit).mean() * fit_intercept
    centred = (y / y_unit - mean)[None]
    along = matmul(centred, found.left.T)
    coef = matmul(along * found.values / (values + alphas[:, None]), found.right) * Z.gain
    rest = unfitted_in_full(found, fixed, centred)
    errors = jnp.sqrt(loo_sums(found.left, values, along, alphas[None], rest)[0] / n) * y_unit
    intercept = (mean - dots(coef, Z.mean) * fit_intercept) * y_unit
    return RidgePath(rescaled(coef, y_unit / x_unit), intercept, errors**2)


def holp(X: jax.Array, y: jax.Array) -> jax.Array:
    """The least-squares coefficients of least norm, on the standardised columns of X (n, m).

    This is the high-dimensional ordinary least-squares projection of Wang and Leng (2016).

    Args:
        X: (n, m).
        y: (n,), or (n, q) for several responses.

    Returns:
        The coefficients, (m,) or (q, m). A constant column gets 0.

    >>> holp(jnp.array([[1.0, 10.0], [-1.0, -10.0]]), jnp.array([4.0, 0.0])).round(3)
    Array([1., 1.], dtype=float32)
    """
    dtype = jnp.result_type(X, y, jnp.float32)
    n = len(X)
    X = jnp.asarray(X, dtype)
    y = jnp.asarray(y, dtype)
    Z = standardise(X / binary_unit(X, 0), jnp.full(n, 1 / n, dtype), Scaling(True, True), False)
    left, values, right, _ = singular(Z.values, jnp.full((1, n), n**-0.5, dtype))
    return matmul(matmul((y - y.mean(axis=0)).T, left.T) / values, right) * (Z.gain > 0)
