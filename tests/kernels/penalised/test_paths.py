from functools import partial
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import ElasticNet

import screening
from screening_kernels import lasso_cv, lasso_path, ridge_path
from tests.reference import kkt_violation, response

ALPHAS = np.array([0.1, 0.5, 0.03])


@pytest.mark.parametrize(
    ("family", "dtype"),
    [("gaussian", np.float32), ("binomial", np.float32), ("poisson", np.float64)],
)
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


@pytest.mark.parametrize(("family", "standardize"), [("gaussian", True), ("binomial", False)])
def test_derivatives_are_those_of_finite_differences(rng, family, standardize):
    X = rng.standard_normal((20, 30)) * rng.uniform(1, 2, 30) + 3
    X[:, 9] = 1
    y = 0.05 + 0.9 * response(rng, X, family)
    point = {"X": X, "y": y, "alphas": ALPHAS, "weights": rng.uniform(1, 2, 20)}
    if family == "binomial":
        point["l1_ratio"] = np.float64(0.7)
    direction = {name: rng.standard_normal(np.shape(value)) for name, value in point.items()}
    direction["X"][:, 9] = 0
    new = rng.standard_normal((30, 2))

    def predicted(point):
        path = lasso_path(**point, family=family, standardize=standardize, tol=1e-13)
        return path.coef @ new + path.intercept[:, None]

    @jax.jit
    def both_modes(point, direction):
        value, forward = jax.linearize(predicted, point)
        (backward,) = jax.linear_transpose(forward, point)(jax.numpy.ones_like(value))
        return value, forward(direction), backward

    with jax.enable_x64():
        for name in point:
            only = {key: value * (key == name) for key, value in direction.items()}
            _, forward, backward = jax.device_get(both_modes(point, only))
            above, below = (
                np.asarray(both_modes(point | {name: point[name] + step * only[name]}, only)[0])
                for step in (1e-5, -1e-5)
            )
            assert np.abs(forward).max() > 0.01
            assert_allclose(forward, (above - below) / 2e-5, rtol=1e-4, atol=1e-5)
            assert_allclose((backward[name] * only[name]).sum(), forward.sum())


def test_cross_validation_is_the_public_functions_and_has_a_gradient(rng):
    X = rng.standard_normal((20, 30))
    y, weights = response(rng, X, "gaussian"), rng.uniform(1, 2, 20)

    @jax.jit
    @partial(jax.grad, has_aux=True)
    def validated(alphas):
        found = lasso_cv(X, y, alphas, folds=3, weights=weights, tol=1e-12)
        return found.loss.sum(), found

    def public(alphas):
        return screening.lasso_cv(X, y, alphas, folds=np.arange(20) % 3, weights=weights, tol=1e-12)

    with jax.enable_x64():
        slopes, found = jax.device_get(validated(ALPHAS))
    expected = public(ALPHAS)
    assert found.converged.all()
    assert_allclose([found.loss, found.loss_se], [expected.loss, expected.loss_se])
    assert (found.best_index, found.one_se_index) == (expected.best_index, expected.one_se_index)
    assert found.indices[found.indices >= 0].tolist() == expected.best.indices.tolist()
    assert_allclose(
        slopes, (public(ALPHAS + 1e-6).loss - public(ALPHAS - 1e-6).loss) / 2e-6, rtol=1e-5
    )


def test_a_wide_x_is_read_in_passes(rng):
    X = (rng.standard_normal((20, 9000)) + 100).astype(np.float32)
    y = response(rng, X, "gaussian").astype(np.float32)
    found = jax.device_get(jax.jit(lasso_path)(X, y, ALPHAS))
    assert found.converged.all()
    path = SimpleNamespace(family="gaussian", alphas=ALPHAS, dense=lambda: found.coef)
    path.intercept = (y - found.coef @ X.T.astype(float)).mean(axis=1)
    assert kkt_violation(path, X, y).max() < 1e-3


def test_nested_maps_with_a_shared_design(rng):
    X, Y = rng.standard_normal((20, 30)), rng.standard_normal((2, 2, 20))
    found = jax.jit(jax.vmap(jax.vmap(lambda y: lasso_path(X, y, ALPHAS).coef)))(Y)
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
