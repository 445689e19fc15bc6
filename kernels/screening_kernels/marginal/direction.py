"""`direction`: Xᵀ y, the estimate of the direction of steepest ascent."""

import jax
import jax.numpy as jnp

from screening_kernels.linalg.products import AnyArray, precision_of


def direction(X: AnyArray, y: AnyArray) -> jax.Array:
    """Xᵀ y on X as given, summed in the precision of y, with no copy of X in that precision.

    This is the program that `screening.direction` launches for a few responses. With a float64 y, a
    column's offset costs a float32 X no digits. For noise of covariance W, pass W⁻¹ y.

    Args:
        X: (n, m).
        y: (n,), or (n, q) for a few responses.

    Returns:
        (m,) or (q, m), in the precision of X.

    >>> jax.jit(direction)(jnp.array([[1.0, -1, 1], [1, 1, -1]]), jnp.array([3.0, 1]))
    Array([ 4., -2.,  2.], dtype=float32)
    """
    X = jnp.asarray(X)
    y = jnp.asarray(y, jnp.result_type(X, y, jnp.float32))
    # XLA fuses the conversion into a sum, where for a matrix product it would write it out.
    products = y.T[..., None] * jnp.expand_dims(X, range(y.ndim - 1)).astype(y.dtype)
    return products.sum(axis=-2).astype(precision_of(X.dtype))
