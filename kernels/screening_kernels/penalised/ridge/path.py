"""`ridge_path` and `holp`: dense coefficients that can be differentiated."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from screening_kernels.linalg.products import dots
from screening_kernels.linalg.standardise import Scaling, binary_unit, rescaled, standardise
from screening_kernels.penalised.ridge.implicit import solution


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
    Gram matrix. Every result has a derivative in X, y and the penalties, by implicit differentiation.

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
    >>> print(f"{jax.jit(ridge_path)(X, 3 * X[:, 0], jnp.array([4.0])).coef[0, 0]:.3f}")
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
        # The barrier keeps XLA from squaring the unit. Beyond the limit a penalty leaves nothing of
        # any coefficient, and its products would overflow.
        alphas = lax.optimization_barrier(alphas / x_unit) / x_unit
        alphas = jnp.minimum(alphas, jnp.finfo(dtype).max ** 0.75)
    scaling = Scaling(fit_intercept, standardize)
    Z = standardise(X / x_unit, jnp.full(n, 1 / n, dtype), scaling, by_column=False)
    fixed = jnp.full((1, n), fit_intercept / n**0.5, dtype)
    mean = (y / y_unit).mean() * fit_intercept
    found = solution(True, Z.values, fixed, (y / y_unit - mean)[None], alphas)
    coef = found.coef[0] * Z.gain
    intercept = (mean - dots(coef, Z.mean) * fit_intercept) * y_unit
    errors = lax.optimization_barrier(found.loo_sums[0] / n * y_unit) * y_unit
    return RidgePath(rescaled(coef, y_unit / x_unit), intercept, errors)


def holp(X: jax.Array, y: jax.Array) -> jax.Array:
    """The least-squares coefficients of least norm, on the standardised columns of X (n, m).

    This is the high-dimensional ordinary least-squares projection of Wang and Leng (2016). It has a
    derivative in X and y, by implicit differentiation.

    Args:
        X: (n, m).
        y: (n,), or (n, q) for several responses.

    Returns:
        The coefficients, (m,) or (q, m). A constant column gets 0.

    >>> jax.jit(holp)(jnp.array([[1.0, 10.0], [-1.0, -10.0]]), jnp.array([4.0, 0.0])).round(3)
    Array([1., 1.], dtype=float32)
    """
    dtype = jnp.result_type(X, y, jnp.float32)
    n = len(X)
    X = jnp.asarray(X, dtype)
    y = jnp.asarray(y, dtype)
    Z = standardise(X / binary_unit(X, 0), jnp.full(n, 1 / n, dtype), Scaling(True, True), False)
    centred = jnp.atleast_2d((y - y.mean(axis=0)).T)
    found = solution(
        False, Z.values, jnp.full((1, n), n**-0.5, dtype), centred, jnp.zeros(1, dtype)
    )
    return found.coef.reshape(*y.shape[1:], -1) * (Z.gain > 0)
