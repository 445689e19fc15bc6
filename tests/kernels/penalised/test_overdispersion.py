import numpy as np
import pytest
from scipy import optimize, stats

from screening_kernels.penalised.overdispersion import negative_binomial_deviance


@pytest.mark.parametrize("scale", [0.5, 20, 1e6])
@pytest.mark.parametrize("shape", [0.3, 10])
def test_the_deviance_is_that_of_scipys_best_negative_binomial(rng, scale, shape):
    mean = scale * rng.lognormal(size=300)
    y = rng.poisson(mean * rng.gamma(shape, 1 / shape, 300))

    def deviance(log_shape):
        fitted = stats.nbinom.logpmf(y, np.exp(log_shape), 1 / (1 + mean / np.exp(log_shape)))
        return 2 * np.mean(stats.poisson.logpmf(y, y) - fitted)

    expected = optimize.minimize_scalar(deviance, bounds=(-5, 10)).fun
    found = negative_binomial_deviance(y, mean, np.full(300, 1 / 300))
    assert found == pytest.approx(expected, abs=1e-5)
