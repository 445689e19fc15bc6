"""Derivatives of ridge and HOLP, against finite differences of a direct solve in NumPy."""

from functools import cache, partial

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import hadamard

from screening_kernels import holp, ridge_factors, ridge_path

ALPHAS = np.array([0.05, 3.0])
TALL, WIDE = (8, 4), (8, 11)


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


def direct(X, y, alphas, standardize):
    """Coefficients, intercepts and leave-one-out errors, as one vector."""
    deviation = X.std(axis=0) if standardize else np.ones(X.shape[1])
    Z = (X - X.mean(axis=0)) / deviation
    inverse = np.linalg.inv(Z.T @ Z + alphas[:, None, None] * np.eye(Z.shape[1]))
    coef = inverse @ Z.T @ y / deviation
    rest = np.eye(len(y)) - 1 / len(y) - Z @ inverse @ Z.T
    errors = ((rest @ y / rest.diagonal(0, 1, 2)) ** 2).mean(axis=1)
    return np.concatenate([coef.ravel(), y.mean() - coef @ X.mean(axis=0), errors])


def flat_path(X, y, alphas, standardize):
    return jax.numpy.concatenate(
        [a.ravel() for a in ridge_path(X, y, alphas, standardize=standardize)]
    )


@cache
def jacobians(mode, standardize):
    return jax.jit(mode(partial(flat_path, standardize=standardize), (0, 1, 2)))


def differences(function, arguments, place, step=1e-5):
    def moved(by):
        return function(*(a + by if i == place else a for i, a in enumerate(arguments)))

    shape = arguments[place].shape
    steps = step * np.eye(arguments[place].size).reshape(-1, *shape)
    found = np.stack([moved(by) - moved(-by) for by in steps], axis=-1) / (2 * step)
    return found.reshape(*found.shape[:-1], *shape)


def designs(rng, shape):
    """Plain; with every eigenvalue equal; with a copied row and column; and with a row of leverage 1."""
    plain = rng.standard_normal(shape) + 2
    equal = np.resize(hadamard(8)[1:], shape[::-1]).T * 1.0
    copies = plain.copy()
    copies[1], copies[:, 1] = copies[0], copies[:, 0]
    copies[1] = copies[0]
    spiked = plain.copy()
    spiked[:, 2] = np.eye(8)[3]
    return plain, equal, copies, spiked


@pytest.mark.parametrize(
    ("shape", "mode", "standardize"), [(TALL, jax.jacfwd, False), (WIDE, jax.jacrev, True)]
)
def test_ridge_equals_finite_differences(rng, shape, mode, standardize):
    cases = [(X, rng.standard_normal(8)) for X in designs(rng, shape)]
    cases.append((cases[0][0], np.zeros(8)))  # every coefficient is 0, but not its derivative
    if not standardize:
        cases.append((cases[0][0] * (np.arange(shape[1]) > 0), cases[0][1]))
    for X, y in cases:
        for place, found in enumerate(jacobians(mode, standardize)(X, y, ALPHAS)):
            expected = differences(partial(direct, standardize=standardize), (X, y, ALPHAS), place)
            assert_allclose(found, expected, rtol=1e-4, atol=1e-5 * (1 + np.abs(expected).max()))


@pytest.mark.parametrize(
    ("shape", "mode", "standardize"), [(TALL, jax.jacfwd, False), (WIDE, jax.jacrev, True)]
)
def test_a_penalty_of_zero_is_the_limit_and_never_gives_nan(rng, shape, mode, standardize):
    y = rng.standard_normal(8)
    alphas = np.array([0, 1e-9])
    plain, *others = designs(rng, shape)
    for jacobian in jacobians(mode, standardize)(plain, y, alphas)[:2]:
        m = shape[1]
        assert_allclose(jacobian[:m], jacobian[m : 2 * m], rtol=1e-5, atol=1e-6)
        assert_allclose(jacobian[-2], jacobian[-1], rtol=1e-5, atol=1e-6)
    for X in [*others, plain * (np.arange(shape[1]) > 0), np.ones(shape)]:
        assert all(np.isfinite(a).all() for a in jacobians(mode, standardize)(X, y, alphas))


def test_holp_equals_finite_differences_under_vmap(rng):
    def direct_holp(X, Y):
        return (np.linalg.pinv((X - X.mean(axis=0)) / X.std(axis=0), rcond=1e-10) @ Y).T

    X = np.stack(designs(rng, WIDE)[:2])
    Y = rng.standard_normal((2, 8, 2))
    found = jax.jit(jax.vmap(jax.jacfwd(holp, (0, 1))))(X, Y)
    for r, place in np.ndindex(2, 2):
        assert_allclose(found[place][r], differences(direct_holp, (X[r], Y[r]), place), atol=1e-6)


def test_second_derivatives_in_the_penalty_are_right_and_those_in_x_are_refused(rng):
    X, y = rng.standard_normal(WIDE), rng.standard_normal(8)

    def error(X, alpha):
        return ridge_path(X, y, alpha[None]).loo_mse[0]

    around = direct(X, y, 2 + np.array([-1e-3, 0, 1e-3]), True)[-3:]
    found = jax.jit(jax.hessian(error, 1))(X, np.array(2.0))
    assert found == pytest.approx(around @ [1, -2, 1] / 1e-6, rel=1e-4)
    for refused in (jax.hessian(error), jax.grad(lambda X, _: ridge_factors(X, y).loo_mse.sum())):
        with pytest.raises(NotImplementedError, match="only a first one"):
            jax.eval_shape(refused, X, np.array(2.0))
