from functools import partial

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import ElasticNet

import screening
from screening_kernels import lasso_path, ridge_path
from tests.reference import response

ALPHAS = np.array([0.1, 0.5, 0.03])


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_lasso_inside_jit_and_vmap(rng, dtype, family):
    X = (rng.standard_normal((3, 20, 100)) + 3).astype(dtype)
    y, tol = response(rng, X, family).astype(dtype), 1e-5 if dtype == np.float32 else 1e-11
    with jax.enable_x64(dtype == np.float64):
        found = jax.device_get(
            jax.jit(jax.vmap(partial(lasso_path, alphas=ALPHAS, family=family, tol=tol)))(X, y)
        )
    expected = screening.lasso_path(X, y, ALPHAS, family=family, tol=1e-11)
    assert found.coef.dtype == dtype
    assert np.all(found.converged)
    assert_allclose(
        found.coef @ X.mT + found.intercept[..., None],
        expected.predict(X, kind="link"),
        atol=1000 * tol,
    )


def test_a_full_working_set_is_reported(rng):
    X = rng.standard_normal((20, 100))
    found = lasso_path(X, response(rng, X, "gaussian"), np.array([9, 0.01]), working_set=4)
    assert found.full.tolist() == [False, True]
    assert found.converged.tolist() == [True, False]


def test_nested_maps_with_a_shared_design(rng):
    X, Y = rng.standard_normal((20, 30)), rng.standard_normal((2, 2, 20))
    found = jax.vmap(jax.vmap(lambda y: lasso_path(X, y, ALPHAS).coef))(Y)
    assert_allclose(found[1, 0], screening.lasso_path(X, Y[1, 0], ALPHAS).dense(), atol=2e-3)


@pytest.mark.parametrize("m", [5, 100])
def test_ridge_inside_jit_and_vmap(rng, dtype, tolerance, m):
    X, y = (
        (rng.standard_normal((3, 20, m)) + 3).astype(dtype),
        rng.standard_normal((3, 20)).astype(dtype),
    )
    alphas = np.array([0, 0.1, 30])
    with jax.enable_x64(dtype == np.float64):
        found = jax.jit(jax.vmap(ridge_path, (0, 0, None)))(X, y, alphas)
    expected = screening.ridge_path(X, y, alphas)
    for ours, theirs in zip(
        found, (expected.dense(), expected.intercept, expected.loo_mse), strict=True
    ):
        assert_allclose(ours, theirs, atol=10 * tolerance)


@pytest.mark.parametrize("standardize", [True, False])
def test_units_change_no_float32_fit(rng, standardize):
    X = (rng.standard_normal((20, 30)) + 3).astype(np.float32)
    y = response(rng, X, "gaussian").astype(np.float32)
    lasso = partial(jax.jit(partial(lasso_path, standardize=standardize)), l1_ratio=1.0)
    ridge = jax.jit(partial(ridge_path, standardize=standardize))
    for x_unit, y_unit in [(1, 1e-25), (1, 1e25), (1e17, 1e-12), (1e-17, 1e12), (1e17, 1e20)]:
        penalised = 1 if standardize else x_unit
        for fit, unit in ((lasso, y_unit * penalised), (ridge, penalised**2)):
            plain = fit(X, y, ALPHAS)
            found = fit(X * x_unit, y * y_unit, ALPHAS * unit)
            assert_allclose(found.coef * (x_unit / y_unit), plain.coef, atol=3e-3)
            assert_allclose(found.intercept / y_unit, plain.intercept, atol=3e-2)
    if not standardize:
        found = lasso(50 * X, 300 * y, 1e4 * ALPHAS, l1_ratio=0.5)
        net = ElasticNet(1e4 * ALPHAS[0], l1_ratio=0.5, tol=1e-6).fit(50 * X, 300 * y)
        assert_allclose(found.coef[0], net.coef_, atol=2e-3 * np.abs(net.coef_).max())
    else:  # these coefficients are near 10⁻⁴², which float32 cannot hold
        found = lasso(X * 1e30, y * 1e-12, ALPHAS * 1e-12)
        assert np.isnan(found.coef).any()
        assert not found.converged.any()
