"""How well a Poisson model fits counts that may vary more than Poisson's law allows.

Real counts mostly do, and more so where their mean is large. Poisson's deviance would then take any
column that fits the few largest counts for a true one.
"""

import math

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy import special

from screening_kernels.linalg.products import AnyArray

# The negative binomial's shape is sought from this, up to a multiple of the mean count.
LEAST_SHAPE = 1e-3
MOST_SHAPE_PER_COUNT = 1e4
MOST_FLOAT32_SHAPE_PER_COUNT = 10.0
BISECTIONS = 14


def negative_binomial_deviance(y: AnyArray, mean: AnyArray, weights: AnyArray) -> jax.Array:
    """The mean deviance (…) of counts (…, n) under the negative binomial law that fits them best.

    It is measured from Poisson's saturated model, so it is Poisson's deviance at an infinite shape.
    The `weights` sum to 1.
    """

    def average(values: jax.Array) -> jax.Array:
        return (weights * values).sum(axis=-1, keepdims=True)

    def halved(_: int, bounds: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        low, high = bounds
        middle = (low + high) / 2
        shape = jnp.exp(middle)
        score = special.digamma(y + shape) - special.digamma(shape) - jnp.log1p(mean / shape)
        rising = average(score + (mean - y) / (mean + shape)) > 0
        return jnp.where(rising, middle, low), jnp.where(rising, high, middle)

    mean = jnp.where(weights > 0, mean, 1)
    # The terms below grow with the shape and cancel, so float32 allows only a smaller one.
    most = MOST_SHAPE_PER_COUNT if mean.dtype == jnp.float64 else MOST_FLOAT32_SHAPE_PER_COUNT
    high = jnp.log(most * (1 + average(y)))
    low = jnp.full_like(high, math.log(LEAST_SHAPE))
    shape = jnp.exp(lax.fori_loop(0, BISECTIONS, halved, (low, high))[0])
    saturated = special.xlogy(y, y) - y
    fitted = special.gammaln(y + shape) - special.gammaln(shape) + special.xlogy(y, mean / shape)
    fitted -= (y + shape) * jnp.log1p(mean / shape)
    return 2 * average(saturated - fitted)[..., 0]
