import itertools

import jax
import numpy as np
import pytest
from scipy import linalg

import screening
from screening import InputError, models

KEY = jax.random.key(1)


@pytest.mark.parametrize("rho", [-0.2, 0, 0.7, 1])
def test_equicorrelated_columns(rho):
    X = np.asarray(models.equicorrelated(KEY, 100_000, 6, rho))
    np.testing.assert_allclose(X.T @ X / len(X), rho + (1 - rho) * np.eye(6), atol=0.02)


@pytest.mark.parametrize(("m", "rho"), [(1, 0.5), (33, -0.9), (2500, 0.999), (70, 0)])
def test_ar1_is_the_recursion(m, rho):
    expected = np.array(jax.random.normal(KEY, (3, m)), float)
    for j in range(1, m):
        expected[:, j] = rho * expected[:, j - 1] + (1 - rho**2) ** 0.5 * expected[:, j]
    np.testing.assert_allclose(models.ar1(KEY, 3, m, rho), expected, atol=1e-4)


def test_random_balance_takes_every_balanced_order_equally_often():
    X = np.asarray(models.random_balance(KEY, 6, 40_000))
    counts = np.unique(X, axis=1, return_counts=True)[1]
    assert not X.sum(axis=0).any() and len(counts) == 20 and np.ptp(counts) < 300
    assert set(np.asarray(models.random_balance(KEY, 5, 99)).sum(axis=0)) == {-1, 1}


@pytest.mark.parametrize(
    "draw",
    [
        lambda key, rho: models.ar1(key, 3, 70, rho),
        lambda key, rho: models.equicorrelated(key, 3, 70, rho),
        lambda key, rho: models.random_balance(key, 5, 99),
        lambda key, rho: models.gillard_zhigljavsky()(key)[1],
        lambda key, rho: models.ahmed_mohammad(2, 3, 150, test_rows=0)(key)[1],
    ],
)
def test_strict_promotion_changes_no_draw(draw):
    expected = jax.jit(draw)(KEY, 0.5)
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        np.testing.assert_array_equal(jax.jit(draw)(KEY, 0.5), expected)


def test_the_papers_models():
    model = models.gillard_zhigljavsky(n=50_000, m=5, rho=0.4, beta=2, sigma=0.5)
    X, y = screening.redraw(model, 0)
    assert (y - X @ model.theta).std() == pytest.approx(0.5, rel=0.02)
    for case, variance in ((1, 0.1 / 3), (2, 0.25)):
        model = models.ahmed_mohammad(case, n=20_000, m=152, rho=0.7, r=0.9, test_rows=7)
        X, Y, X_test, _ = screening.redraw(model, 0)
        u = X @ model.basis
        error = Y - (u if case == 1 else u / (0.5 + (u + 1.5) ** 2))
        np.testing.assert_allclose(
            np.cov(error.T) / variance, linalg.toeplitz([1, 0.9, 0.81]), atol=0.04
        )
        np.testing.assert_allclose(np.cov(X[:, 148:].T)[1], [0.7, 1, 0, 0], atol=0.04)
        assert X[:, 150].std() == pytest.approx(0.1, rel=0.02) and X_test.shape == (7, 152)


def test_ties_take_the_worst_of_all_orders(rng):
    for scores in rng.integers(-2, 3, (30, 5)):
        orders = [
            o
            for o in itertools.permutations(range(5))
            if (np.diff(np.abs(scores)[list(o)]) <= 0).all()
        ]
        size = max(max(o.index(0), o.index(3)) + 1 for o in orders)
        for truth in ([0, 3], np.array([1.0, 0, 0, -2, 0]), np.array([1, 0, 0, 1, 0], bool)):
            assert models.minimum_model_size(scores, truth) == size
            assert models.coverage(scores, truth, 3) == (size <= 3 and scores[0] * scores[3] != 0)
            assert models.false_discoveries(scores, truth, 3) == max(
                len({*o[:3]} - {0, 3}) for o in orders
            )
    assert np.isnan(models.coverage([1, np.nan], [0]))
    with pytest.raises(InputError, match="as floats"):
        models.coverage([1, 2, 3], [1, 1, 0])


def test_results_and_batches_are_measured_like_arrays(rng):
    X = rng.standard_normal((2, 60, 30))
    Y = X[..., [4, 9]] * 3
    truth = np.array([[4], [9]])
    assert models.coverage(screening.screen(X, Y, 1), truth).tolist() == [[1, 0], [0, 1]]
    fit = screening.lasso_path(X, Y, ratios=[0.5]).at(0)
    assert models.false_discoveries(fit, truth).tolist() == [[0, 1], [1, 0]]


def test_angles_and_distances(rng):
    found = models.angle([[1, 1e-9], [-1e200, 0], [0, 0], [0, 3], [1, 1]], [1, 0])
    np.testing.assert_allclose(found, [1e-9, np.pi, np.pi / 2, np.pi / 2, np.pi / 4])
    A, B = rng.standard_normal((4, 9, 2)), rng.standard_normal((9, 3))
    expected = np.linalg.norm(A @ np.linalg.pinv(A) - B @ np.linalg.pinv(B), axis=(1, 2))
    np.testing.assert_allclose(models.subspace_distance(A, B), expected)
    assert models.subspace_distance(B @ rng.standard_normal((3, 5)), B) < 1e-12
    assert models.subspace_distance(0 * B, B) == pytest.approx(3**0.5)


def test_the_usual_slips_are_named():
    for call in (lambda: models.ar1(0, 5, 5), lambda: models.gillard_zhigljavsky()(0)):
        with pytest.raises(InputError, match=r"jax\.random\.key"):
            call()
    with pytest.raises(InputError, match="with the brackets"):
        screening.simulate(models.gillard_zhigljavsky, dict, replicates=2)


def test_a_path_is_measured_at_each_penalty(rng):
    X = rng.standard_normal((40, 20))
    y = 3 * X[:, 0] + X[:, 1]
    path = screening.lasso_path(X, y, ratios=[0.9, 0.05])
    assert models.coverage(path, [0, 1]).tolist() == [0, 1]
    with pytest.raises(InputError, match="is a CrossValidation; pass the part"):
        models.coverage(screening.lasso_cv(X, y, [0.5], folds=2), [0, 1])
