"""How well a Poisson model fits counts that may vary more than Poisson's law allows.

Real counts mostly do, and more so where their mean is large. Poisson's deviance would then take any
column that fits the few largest counts for a true one.
"""

import numpy as np
from scipy import special

# The negative binomial's shape is sought from this, up to a multiple of the mean count.
LEAST_SHAPE = 1e-3
MOST_SHAPE_PER_COUNT = 1e4
BISECTIONS = 18


def negative_binomial_deviance(y: np.ndarray, mean: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The mean deviance (…) of counts (…, n) under the negative binomial law that fits them best.

    It is measured from Poisson's saturated model, so it is Poisson's deviance at an infinite shape.
    The `weights` sum to 1.
    """

    def average(values: np.ndarray) -> np.ndarray:
        return (weights * values).sum(axis=-1, keepdims=True)

    mean = np.where(weights > 0, mean, 1)
    high = np.log(MOST_SHAPE_PER_COUNT * (1 + average(y)))
    low = np.full(high.shape, np.log(LEAST_SHAPE))
    for _ in range(BISECTIONS):
        middle = (low + high) / 2
        shape = np.exp(middle)
        score = special.digamma(y + shape) - special.digamma(shape) - np.log1p(mean / shape)
        rising = average(score + (mean - y) / (mean + shape)) > 0
        low = np.where(rising, middle, low)
        high = np.where(rising, high, middle)
    saturated = special.xlogy(y, y) - y
    fitted = special.gammaln(y + shape) - special.gammaln(shape) + special.xlogy(y, mean / shape)
    fitted -= (y + shape) * np.log1p(mean / shape)
    return 2 * average(saturated - fitted)[..., 0]
