import mpmath
import numpy as np
import pandas as pd
import pytest
from scipy import special

import screening
from screening import (
    InputError,
    least_squares,
    misspecification,
    p_efficiency,
    ridge_sign_probability,
    sign_probability,
)

SHAPES = [(6, 15), (15, 6), (7, 7)]


def positive(rng, size, kind):
    if kind == "diagonal":
        return rng.uniform(0.3, 3, size)
    root = rng.standard_normal((size, 2 * size))
    return root @ root.T / size


def whole(matrix):
    return np.diag(matrix) if matrix.ndim == 1 else matrix


def explicit(C, X, theta, W, S, sigma=1.0):
    a = C.T @ S @ theta
    return special.ndtr(a @ X @ theta / (sigma * np.sqrt(a @ W @ a)))


def generalised(X, A):
    root = np.linalg.inv(np.linalg.cholesky(A))
    return np.linalg.pinv(root @ X, rcond=1e-11) @ root


@pytest.mark.parametrize("kind", ["diagonal", "full"])
@pytest.mark.parametrize("shape", SHAPES)
def test_every_estimator_matches_its_explicit_matrix(rng, shape, kind):
    n, m = shape
    Xs, theta = rng.standard_normal((3, n, m)), rng.standard_normal(m) / 3
    Xs[1, :, -1], Xs[1, -1] = Xs[1, :, 0], 0
    given = {"noise_cov": positive(rng, n, kind), "metric": positive(rng, m, kind), "sigma": 2.0}
    A, C = positive(rng, n, kind), rng.standard_normal((m, n))
    W, S = whole(given["noise_cov"]), whole(given["metric"])
    cases = [
        ({}, lambda X: np.linalg.solve(S, np.linalg.solve(W, X).T)),
        ({"assumed_cov": A}, lambda X: np.linalg.solve(S, np.linalg.solve(whole(A), X).T)),
        ({"estimator": "ols"}, lambda X: np.linalg.pinv(X, rcond=1e-11)),
        ({"estimator": "blue"}, lambda X: generalised(X, W)),
        ({"estimator": "blue", "assumed_cov": A}, lambda X: generalised(X, whole(A))),
        ({"estimator": C}, lambda X: C),
    ]
    for options, matrix in cases:
        expected = [explicit(matrix(X), X, theta, W, S, 2.0) for X in Xs]
        assert sign_probability(Xs, theta, **given, **options) == pytest.approx(expected, abs=1e-9)
        one = sign_probability(Xs[0], theta, **given, **options)
        assert np.shape(one) == () and one == pytest.approx(expected[0], abs=1e-9)

    alphas = [3.0, 0.01, 100.0]
    for assumed in (None, A):
        inverse = np.eye(n) if assumed is None else np.linalg.inv(whole(A))
        expected = [
            [
                explicit(
                    np.linalg.solve(X.T @ inverse @ X + a * np.eye(m), X.T @ inverse),
                    X,
                    theta,
                    W,
                    S,
                    2.0,
                )
                for a in alphas
            ]
            for X in Xs
        ]
        found = ridge_sign_probability(Xs, theta, alphas, assumed_cov=assumed, memory=1, **given)
        np.testing.assert_allclose(found, expected, atol=1e-9)


@pytest.mark.parametrize("seed", range(20))
def test_no_linear_estimator_beats_the_optimal_one(seed):
    rng = np.random.default_rng(seed)
    n, m = rng.integers(2, 12, 2)
    X, theta, W, S = (
        rng.standard_normal((n, m)),
        rng.standard_normal(m) / 2,
        positive(rng, n, "full"),
        positive(rng, m, "full"),
    )
    best = np.linalg.solve(S, np.linalg.solve(W, X).T)
    C = best + np.geomspace(1e-3, 1e3, 200)[:, None, None] * rng.standard_normal((200, m, n))
    Xs, given = np.broadcast_to(X, (200, n, m)), {"noise_cov": W, "metric": S}
    failure = sign_probability(Xs, theta, estimator=C, wrong=True, **given)
    least = sign_probability(X, theta, wrong=True, **given)
    assert (failure > least).all()
    np.testing.assert_allclose(p_efficiency(Xs, theta, estimator=C, **given), least / failure)
    assert p_efficiency(X, theta, estimator=7 * best, **given) == pytest.approx(1)


def test_closed_forms_agree_with_simulated_estimates(rng):
    X, theta = rng.standard_normal((8, 5)), rng.standard_normal(5) / 4
    W, A, S = positive(rng, 8, "full"), positive(rng, 8, "full"), positive(rng, 5, "full")
    Y = (X @ theta)[:, None] + 1.5 * np.linalg.cholesky(W) @ rng.standard_normal((8, 100_000))
    given, wrongly = {"noise_cov": W, "sigma": 1.5}, least_squares(X, Y, noise_cov=A)
    for options, estimates in [
        ({}, screening.direction(X, Y, noise_cov=W, metric=S)),
        ({"estimator": "ols"}, least_squares(X, Y)),
        ({"estimator": "blue", "assumed_cov": A}, wrongly),
    ]:
        exact = sign_probability(X, theta, metric=S, **given, **options)
        assert np.mean(estimates @ S @ theta > 0) == pytest.approx(exact, abs=0.006)
    found, residuals = misspecification(X, assumed_cov=A, **given), Y - X @ wrongly.T
    np.testing.assert_allclose(wrongly.var(axis=0), found.variance, rtol=0.02)
    sums = (residuals * np.linalg.solve(A, residuals)).sum(axis=0)
    assert sums.mean() == pytest.approx(found.residual_sum, rel=0.02)


@pytest.mark.parametrize("alpha", [0.4, 0.1, 1e-3, 1e-7])
def test_the_papers_examples_far_into_the_tail(alpha):
    X, W, a = [[0.5, 0.25], [1, 1]], [alpha, 1 - alpha], mpmath.mpf(alpha)
    best, blue = mpmath.ncdf(-1 / (4 * a**0.5)), mpmath.ncdf(-2 / (9 + 55 * a) ** 0.5)
    found = sign_probability(X, [1, -1], noise_cov=W, wrong=True, log=True)
    assert found == pytest.approx(float(mpmath.log(best)), rel=1e-10)
    found = p_efficiency(X, [1, -1], estimator="blue", noise_cov=W, log=True)
    assert found == pytest.approx(float(mpmath.log(best / blue)), rel=1e-8)

    x = 0.5
    wrong = misspecification([[x], [1]], noise_cov=W, assumed_cov=W[::-1])
    assert wrong.variance == pytest.approx(
        (x**2 * alpha**3 + (1 - alpha) ** 3) / (x**2 * alpha + 1 - alpha) ** 2
    )
    assert wrong.residual_sum == pytest.approx(
        (x**2 * (1 - alpha) + alpha) / (x**2 * alpha - alpha + 1)
    )
    assert p_efficiency([[x], [1]], [1e3], estimator="blue", noise_cov=W) == 1


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("kind", ["diagonal", "full"])
def test_least_squares_and_its_variance(rng, shape, kind):
    n, m = shape
    X, Y = rng.standard_normal((2, n, m)), rng.standard_normal((2, n, 3))
    X[1, -1] = X[1, 0]
    A, W = positive(rng, n, kind), positive(rng, n, kind)
    C = np.array([generalised(x, whole(A)) for x in X])
    np.testing.assert_allclose(least_squares(X, Y, noise_cov=A), (C @ Y).mT, atol=1e-9)
    found = misspecification(X, noise_cov=W, assumed_cov=A)
    np.testing.assert_allclose(found.variance, (C @ whole(W) @ C.mT).diagonal(0, 1, 2), rtol=1e-8)
    rest = np.linalg.solve(whole(A), (np.eye(n) - X @ C) @ whole(W))
    np.testing.assert_allclose(found.residual_sum, rest.trace(0, 1, 2), atol=1e-9)

    Y[1, 2, 1], kept = np.nan, np.arange(n) != 2
    expected = generalised(X[1, kept], whole(A)[np.ix_(kept, kept)]) @ Y[1, kept, 1]
    np.testing.assert_allclose(
        least_squares(X, Y, noise_cov=A, missing="allow")[1, 1], expected, atol=1e-9
    )


@pytest.mark.parametrize("shape", [(10, 3000), (3000, 10)])
def test_a_condition_of_a_billion_keeps_its_digits(rng, shape):
    left, right = (np.linalg.qr(rng.standard_normal((size, 10)))[0] for size in shape)
    singular = np.geomspace(1, 1e-9, 10)
    X, theta = left * singular @ right.T, right.sum(axis=1)
    expected = special.ndtr(10 / np.linalg.norm(1 / singular) / 1e-8)
    found = sign_probability(X, theta, estimator="ols", sigma=1e-8, memory=2**18)
    assert found == pytest.approx(expected, abs=1e-6)
    np.testing.assert_allclose(least_squares(X, X @ theta), theta, atol=1e-5)


def test_float32_rounding_is_not_taken_for_rank(rng):
    X, theta = rng.standard_normal((12, 300)), rng.standard_normal(300) / 8
    X -= X.mean(axis=0)
    found = [
        sign_probability(X.astype(t), theta, estimator="ols", noise_cov=np.arange(1, 13))
        for t in "fd"
    ]
    assert found[0] == pytest.approx(found[1], abs=1e-5)


def test_a_million_columns(rng):
    X, theta = rng.integers(-1, 2, (10, 10**6), np.int8), np.zeros(10**6)
    theta[[5, -1]] = 0.3
    mean = X[:, [5, -1]].sum(axis=1) * 0.3
    found = ridge_sign_probability(X, theta, [1e30], metric=np.ones(10**6))
    assert found == pytest.approx([special.ndtr(np.linalg.norm(mean))])


def test_labels_and_degenerate_directions(rng):
    X = pd.DataFrame(rng.standard_normal((4, 3)), list("wxyz"), list("abc"))
    theta, C = pd.Series([0.1, 0.5, -0.3], list("abc")), X.T + 0.3
    expected = sign_probability(X.to_numpy(), theta.to_numpy(), estimator=C.to_numpy())
    assert sign_probability(X, theta[::-1], estimator=C.iloc[::-1, ::-1]) == pytest.approx(expected)
    assert sign_probability(X, theta * 0) == 0
    assert p_efficiency(X, theta * 0, estimator="ols") == 1
    assert sign_probability(X * 0, theta, estimator="blue") == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"theta": [1, 2]}, r"theta has shape \(2,\)"),
        ({"theta": [1, np.nan, 2]}, "column 1"),
        ({"estimator": "ridge"}, "choose from"),
        ({"estimator": np.ones((2, 3))}, r"must be \(3, 2\)"),
        ({"estimator": "ols", "assumed_cov": [1, 2]}, "assumed_cov is for"),
        ({"sigma": 0}, "sigma is 0"),
        ({"noise_cov": [1, -1]}, "not positive definite"),
        ({"X": [[1, 2, 3], [4, 5, np.nan]]}, "row 1, column 2"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(InputError, match=message):
        sign_probability(**{"X": np.ones((2, 3)), "theta": [1, 0, 0]} | options)
