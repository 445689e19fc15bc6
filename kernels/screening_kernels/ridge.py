"""Ridge paths and their leave-one-out errors, from one decomposition."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from screening_kernels.linalg import eigh, thin_svd
from screening_kernels.products import AnyArray, dots, matmul
from screening_kernels.standardise import Scaling, standardise


class Spectrum(NamedTuple):
    values: AnyArray  # (k,): eigenvalues, with 1 in place of those that rounding cannot tell from 0
    vectors: AnyArray  # (k, size): eigenvectors, with zeros in place of theirs
    noise: AnyArray  # the size of that rounding


def spectrum(matrix: jax.Array, trace: jax.Array) -> Spectrum:
    """Of a Gram matrix, whose `trace` was this before anything was projected out of it."""
    values, vectors = eigh(matrix)
    noise = jnp.finfo(matrix.dtype).eps * (10 * trace + len(matrix) * values[-1])
    kept = values > noise
    return Spectrum(jnp.where(kept, values, 1), vectors.T * kept[:, None], noise)


def loo_sums(
    left: jax.Array,
    values: jax.Array,
    fixed: jax.Array,
    y: jax.Array,
    along: jax.Array,
    alphas: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    """Sums (q, L) of squared leave-one-out errors over some rows, and which rows (n,) have one.

    On those rows, `left` (k, n) holds the left singular vectors, `fixed` (c, n) the orthonormal
    unpenalised columns and `y` (q, n) what they leave. `along` (q, k) is y's coordinates in `left`.
    """
    resolved = jnp.sqrt(jnp.finfo(left.dtype).eps) / 10
    reached = (left**2).sum(axis=0)
    spare = 1 - reached - (fixed**2).sum(axis=0)
    # A row that α = 0 fits exactly has the error 0 / 0, so α is cancelled. A row that the
    # unpenalised columns alone fit exactly cannot be predicted from the others at all.
    exact = spare < resolved
    defined = ~exact | (reached > resolved)

    def of_response(response: tuple[jax.Array, ...]) -> jax.Array:
        y, along, alphas = response
        shrink, alphas = 1 / (values + alphas[:, None]), alphas[:, None]
        residual, slack = matmul(shrink * along, left), matmul(shrink, left**2)
        inexact = (alphas * residual + y - matmul(along, left)) / (alphas * slack + spare)
        return jnp.where(defined, jnp.where(exact, residual / slack, inexact) ** 2, 0).sum(axis=1)

    return lax.map(of_response, (y, along, alphas)), defined


class RidgePath(NamedTuple):
    coef: jax.Array  # (L, m), in X's units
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

    `fit_intercept` and `standardize` are static. The precision is that of X and y; since that may be
    float32, this decomposes X itself and not its Gram matrix.

    >>> X = jnp.array([[1.0], [-1.0], [1.0], [-1.0]])
    >>> print(f"{ridge_path(X, 3 * X[:, 0], jnp.array([4.0])).coef[0, 0]:.3f}")
    1.500
    """
    n, dtype = len(X), jnp.result_type(X, y, jnp.float32)
    y, alphas = jnp.asarray(y, dtype), jnp.asarray(alphas, dtype)
    Z = standardise(
        X, jnp.full(n, 1 / n, dtype), Scaling(fit_intercept, standardize), by_column=False
    )
    left, singular, right = _decomposed(Z.values)
    values, mean = singular**2, y.mean() * fit_intercept
    along = matmul(left, y - mean)
    coef = matmul(along * singular / (values + alphas[:, None]), right) * Z.gain
    fixed = jnp.full((1, n), fit_intercept / n**0.5, dtype)
    sums, _ = loo_sums(left, values, fixed, (y - mean)[None], along[None], alphas[None])
    return RidgePath(coef, mean - dots(coef, Z.mean) * fit_intercept, sums[0] / n)


def holp(X: jax.Array, y: jax.Array) -> jax.Array:
    """The least-squares coefficients of least norm, on the standardised columns of X (n, m).

    They are (m,) for y (n,), and (q, m) for y (n, q). No argument is static.

    >>> holp(jnp.array([[1.0, 10.0], [-1.0, -10.0]]), jnp.array([4.0, 0.0])).round(3)
    Array([1., 1.], dtype=float32)
    """
    dtype = jnp.result_type(X, y, jnp.float32)
    Z = standardise(X, jnp.full(len(X), 1 / len(X), dtype), Scaling(True, True), by_column=False)
    left, singular, right = _decomposed(Z.values)
    y = jnp.asarray(y, dtype)
    return matmul(matmul((y - y.mean(axis=0)).T, left.T) / singular, right) * (Z.gain > 0)


def _decomposed(Z: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Singular vectors as rows. A value that is rounding becomes 1, and its left vector zeros."""
    left, singular, right = thin_svd(Z)
    kept = singular > jnp.sqrt(max(Z.shape)) * 4 * jnp.finfo(Z.dtype).eps * singular[0]
    return left.T * kept[:, None], jnp.where(kept, singular, 1), right
