"""`spls` on a wide X, which it reads in passes."""

import importlib
import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from sklearn.cross_decomposition import PLSRegression

from screening import InputError, spls


@pytest.fixture
def in_passes(monkeypatch):
    """Calls `spls` by the route of a wide X, however few its columns."""

    def call(*arguments, **options):
        with monkeypatch.context() as patch:
            patch.setattr(importlib.import_module("screening._reduction.spls"), "POOL", 0)
            return spls(*arguments, **options)

    return call


def draw(rng):
    X = rng.standard_normal((80, 120))
    return X, X[:, :4] @ rng.standard_normal((4, 3)) + 0.3 * rng.standard_normal((80, 3))


def assert_same(found, expected):
    assert (found.tuning, found.n_components) == (expected.tuning, expected.n_components)
    np.testing.assert_array_equal(found.support, expected.support)
    for name in ("coef", "intercept", "weights"):
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name), rtol=1e-5)


def test_it_equals_rs(shared, in_passes):
    r, data = shared("reference/spls_eyedata_eta0.7_K3"), shared("data/eyedata")
    fit = in_passes(data["X"], data["y"], 3, eta=0.7)
    np.testing.assert_allclose(fit.coef, r["coef"].ravel(), atol=1e-9)


def test_it_tunes_as_decomposed_folds_do_beside_awkward_columns(rng, in_passes):
    X, Y = draw(rng)
    X[:, 0] *= 1e200
    X[:, 1] += 1e7
    X[:, 9], X[:, 10], X[0, 11], Y[5, 1] = 7, np.arange(80) == 4, 1e9, np.nan
    Y[:, 2] *= 10
    options = {"folds": 3, "missing": "allow"}
    assert_same(in_passes(X, Y, memory=20_000, **options), spls(X, Y, **options))


def test_a_gpus_route_and_a_sparse_matrix_give_the_same(rng, in_passes, request):
    X, Y = draw(rng)
    X *= np.abs(X) > 0.5
    expected = in_passes(X, Y, 2, folds=2)
    assert_same(in_passes(sparse.csr_array(X), Y, 2, folds=2), expected)
    request.getfixturevalue("gpu_route")
    assert_same(in_passes(X, Y, 2, folds=2), expected)


def test_without_a_threshold_it_is_pls_even_on_collinear_columns(rng, in_passes):
    factors = rng.standard_normal((80, 16))
    X = factors * np.geomspace(1, 1e-4, 16) @ rng.standard_normal((16, 120))
    y = factors.sum(axis=1) + 0.1 * rng.standard_normal(80)
    fit = in_passes(X, y, 14, eta=0)
    np.testing.assert_allclose(fit.predict(X), PLSRegression(14).fit(X, y).predict(X), atol=1e-5)
    np.testing.assert_allclose(np.cov(fit.transform(X).T, bias=True), np.eye(14), atol=1e-7)


def test_components_run_out_with_the_response_or_with_the_rank(rng, in_passes):
    X, Y = draw(rng)
    exact = in_passes(X, X[:, 3] - X[:, 8], 5, eta=0.9)
    assert exact.n_components == 2 and np.flatnonzero(exact.support).tolist() == [3, 8]
    for flawed, message in [
        (X[:, :2].repeat(60, axis=1), "rank 2"),
        (0 * X, "every column"),
        (np.where(X[2, 7] == X, np.nan, X), "row 2, column 7"),
    ]:
        with pytest.raises(InputError, match=message):
            in_passes(flawed, Y[:, 0], 3, eta=0.5)


def test_ten_folds_take_less_memory_than_one_copy_of_x(rng):
    X = rng.standard_normal((200, 12_000))
    tracemalloc.start()
    try:
        fit = spls(X, X[:, 0] - X[:, 1], 1, memory=2**22)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < X.nbytes and np.flatnonzero(fit.support).tolist() == [0, 1]
