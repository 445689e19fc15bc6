"""How well a Poisson model fits counts that may vary more than Poisson's law allows.

Real counts mostly do, and more so where their mean is large. Poisson's deviance would then take any
column that fits the few largest counts for a true one.
"""

import math

import jax.scipy.special
import numpy as np
import scipy.special

from screening_kernels.linalg.control import while_loop
from screening_kernels.linalg.products import AnyArray

# The negative binomial's shape is sought from this, up to a multiple of the mean count. The terms of
# the likelihood grow with the shape and cancel, so float32 allows only a smaller one.
LEAST_SHAPE = 1e-3
MOST_SHAPE_PER_COUNT = 1e4
MOST_FLOAT32_SHAPE_PER_COUNT = 10.0
# The logarithm of the shape is found to within this.
RESOLUTION = 1e-3


def negative_binomial_deviance(y: AnyArray, mean: AnyArray, weights: AnyArray) -> AnyArray:
    """The mean deviance (…) of counts (…, n) under the negative binomial law that fits them best.

    It is measured from Poisson's saturated model, so it is Poisson's deviance at an infinite shape.
    The `weights` sum to 1. The arrays are NumPy's or JAX's.
    """
    xp = mean.__array_namespace__()
    special = scipy.special if xp is np else jax.scipy.special

    def average(values: AnyArray) -> AnyArray:
        return (weights * values).sum(axis=-1, keepdims=True)

    def halved(bounds: tuple[AnyArray, AnyArray]) -> tuple[AnyArray, AnyArray]:
        low, high = bounds
        middle = (low + high) / 2
        shape = xp.exp(middle)
        score = special.digamma(y + shape) - special.digamma(shape) - xp.log1p(mean / shape)
        rising = average(score + (mean - y) / (mean + shape)) > 0
        return xp.where(rising, middle, low), xp.where(rising, high, middle)

    def apart(bounds: tuple[AnyArray, AnyArray]) -> AnyArray:
        width = bounds[1] - bounds[0]
        return ((width > RESOLUTION) & xp.isfinite(width)).any()

    mean = xp.where(weights > 0, mean, 1)
    most = MOST_SHAPE_PER_COUNT if mean.dtype == np.float64 else MOST_FLOAT32_SHAPE_PER_COUNT
    high = xp.log(most * (1 + average(y))) + xp.zeros_like(mean[..., :1])
    low, high = while_loop(apart, halved, (xp.full_like(high, math.log(LEAST_SHAPE)), high))
    shape = xp.exp((low + high) / 2)
    saturated = special.xlogy(y, y) - y
    fitted = special.gammaln(y + shape) - special.gammaln(shape) + special.xlogy(y, mean / shape)
    fitted -= (y + shape) * xp.log1p(mean / shape)
    return 2 * average(saturated - fitted)[..., 0]
