"""Centres and scales columns under row weights, for the penalised fits."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from screening_kernels.linalg.products import einsum


class Scaling(NamedTuple):
    """Whether columns are centred, as they are beside an intercept, and scaled to unit variance."""

    centre: bool
    scale: bool


class Standard(NamedTuple):
    """`values` is x, less its mean if centred, times its gain; a constant cannot be scaled, and gets 0."""

    values: jax.Array
    mean: jax.Array
    gain: jax.Array


def binary_unit(x: jax.Array, axis: int | None = None) -> jax.Array:
    """A power of two near the largest |x|. Dividing by it rounds nothing, and keeps squares in range."""
    exponent = jnp.frexp(jax.lax.stop_gradient(jnp.abs(x).max(axis=axis)))[1]
    most = jnp.finfo(x.dtype).maxexp - 3
    return jnp.ldexp(jnp.ones((), x.dtype), exponent.clip(-most, most))


def rescaled(coef: jax.Array, factor: jax.Array) -> jax.Array:
    """Rows of coefficients times `factor`, with NaN for one that matters and leaves the type's range."""
    # A coefficient of 0 stays 0 under an infinite factor, and keeps its derivative under any other.
    product = coef * jnp.where((coef == 0) & jnp.isinf(factor), 0, factor)
    limits = jnp.finfo(product.dtype)
    matters = jnp.abs(coef) > 100 * limits.eps * jnp.abs(coef).max(axis=-1, keepdims=True)
    lost = jnp.isinf(product) | (matters & (jnp.abs(product) < limits.tiny))
    return jnp.where(lost, jnp.nan, product)


def standardise(x: jax.Array, weights: jax.Array, scaling: Scaling, by_column: bool) -> Standard:
    """x is (m, n) if `by_column`, or else (n, m); `weights` (n,) sum to 1 and set the precision."""
    rows = int(by_column)
    used = jnp.expand_dims(weights > 0, 1 - rows)
    wide = x.dtype == weights.dtype
    x = x.astype(weights.dtype)

    def mean(values: jax.Array) -> jax.Array:
        return jnp.expand_dims(einsum("mn,n->m" if by_column else "nm,n->m", values, weights), rows)

    # About a value of its own, a constant column is exactly zero.
    shift = jax.lax.dynamic_index_in_dim(x, jnp.argmax(weights), rows)
    d = jnp.where(used, x - shift, 0)
    middle = mean(d)
    gain = jnp.ones_like(shift)
    if scaling.scale:
        # Squares of narrower values cannot leave the range.
        unit = jnp.abs(d).max(axis=rows, keepdims=True) if wide else gain
        unit = 1 / jnp.maximum(jax.lax.stop_gradient(unit), jnp.finfo(x.dtype).tiny * 16)
        variance = mean(jnp.square(jnp.where(used, d - middle, 0) * unit))
        # The root of 0 has no derivative, so a constant column never takes it.
        gain = jnp.where(variance == 0, 0, unit / jnp.sqrt(jnp.where(variance == 0, 1, variance)))
    values = jnp.where(used, d - middle if scaling.centre else x, 0) * gain
    return Standard(values, (shift + middle).ravel(), gain.ravel())
